//! The site's own knobs that would win over those with which a starter is told to pin its job.

use std::time::Duration;

use base::sys::command::Tools;

/// The slot attribute that names such a knob, for `ccsync check`.
pub const OVERRIDDEN_BY: &str = "CpuIdsOverriddenBy";

const ENFORCE: &str = "ENFORCE_CPU_AFFINITY";
const LIST: &str = "STARTD_ASSIGNED_AFFINITY";
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Ours have the prefix `STARTER.`, so only a knob for starters or for one type of slot can win.
fn overrides_ours(name: &str, value: &str) -> bool {
    let Some((scope, knob)) = name.split_once('.') else {
        return false;
    };
    let type_number = scope.strip_prefix("SLOT_TYPE_");
    let is_for_starters =
        scope == "STARTER" || type_number.is_some_and(|number| number.parse::<u32>().is_ok());
    let differs = knob == LIST || (knob == ENFORCE && !value.eq_ignore_ascii_case("true"));
    is_for_starters && differs
}

fn first_in(dump: &str) -> Option<String> {
    let knobs = dump.lines().filter_map(|line| line.split_once('='));
    let mut knobs = knobs.map(|(name, value)| (name.trim().to_uppercase(), value.trim()));
    let (name, _) = knobs.find(|(name, value)| overrides_ours(name, value))?;
    Some(name)
}

/// The name of the first such knob. A tool reads the configuration without running `ccsync-affinity` again.
pub fn find() -> Option<String> {
    let pattern = format!("{ENFORCE}|{LIST}");
    let tools = Tools::default().within(TIME_LIMIT);
    first_in(
        &tools
            .run("condor_config_val", &["-dump", "-expand", &pattern])
            .ok()?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_only_knobs_that_a_starter_would_prefer() {
        for (line, is_found) in [
            ("ENFORCE_CPU_AFFINITY = false", false),
            ("SCHEDD.ENFORCE_CPU_AFFINITY = false", false),
            ("STARTER.ENFORCE_CPU_AFFINITY = True", false),
            ("starter.Enforce_Cpu_Affinity = false", true),
            ("SLOT_TYPE_2.ENFORCE_CPU_AFFINITY =", true),
            ("SLOT_TYPE_2.STARTD_ASSIGNED_AFFINITY = 0,1", true),
        ] {
            assert_eq!(first_in(line).is_some(), is_found, "{line}");
        }
    }
}
