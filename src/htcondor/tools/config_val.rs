//! The schedd's knobs, as a command outside the schedd finds them.

use anyhow::Result;

use crate::{
    config::knobs::{Knobs, PLACES},
    sys::command::Tools,
};

/// All knobs whose name starts with `CCSYNC_`, known to us or not, and those of HTCondor that we use.
pub fn read(tools: &Tools) -> Result<Knobs> {
    matching(
        tools,
        &format!("CCSYNC_.*|PLUGINS|JOB_EPOCH_HISTORY|{}", PLACES.join("|")),
    )
}

pub fn is_set(tools: &Tools, knob: &str) -> Result<bool> {
    Ok(matching(tools, knob)?
        .get(knob)
        .is_some_and(|value| !value.is_empty()))
}

fn matching(tools: &Tools, names: &str) -> Result<Knobs> {
    let pattern = &format!(r"^(SCHEDD\.)?({names})$");
    Ok(parse(&tools.run(
        "condor_config_val",
        &["-subsystem", "SCHEDD", "-dump", "-expand", pattern],
    )?))
}

fn parse(dump: &str) -> Knobs {
    let assignments = dump
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once('='));
    let mut assignments: Vec<(String, &str)> = assignments
        .map(|(name, value)| (name.trim().to_uppercase(), value.trim()))
        .collect();
    // A knob for the schedd wins over the general one.
    assignments.sort_by_key(|(name, _)| name.starts_with("SCHEDD."));
    assignments
        .iter()
        .map(|(name, value)| {
            (
                name.trim_start_matches("SCHEDD.").to_owned(),
                (*value).to_owned(),
            )
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn prefers_the_schedds_own_value() {
        let knobs = super::parse("# a = b\nschedd.Ccsync_Url = x=1\nCCSYNC_URL = y\n\nLOG = \n");
        assert_eq!(
            Vec::from_iter(knobs),
            [
                ("CCSYNC_URL".into(), "x=1".into()),
                ("LOG".into(), String::new())
            ]
        );
    }
}
