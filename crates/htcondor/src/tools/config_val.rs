//! A schedd's knobs, as a command outside the schedd finds them.

use anyhow::Result;
use base::{
    config::knobs::{Knobs, OF_HTCONDOR},
    sys::command::Tools,
};

/// All knobs whose name starts with `CCSYNC_`, known to us or not, and those of HTCondor that we use.
/// `local_name` is the one that a further schedd on this machine is started with.
pub fn read(tools: &Tools, local_name: Option<&str>) -> Result<Knobs> {
    let pattern = format!(
        r"^([^.]+\.)?(CCSYNC_.*|PLUGINS|PLUGIN_DIR|{})$",
        OF_HTCONDOR.join("|")
    );
    let mut arguments = vec!["-subsystem", "SCHEDD"];
    if let Some(name) = local_name {
        arguments.extend(["-local-name", name]);
    }
    arguments.extend(["-dump", "-expand", &pattern]);
    Ok(parse(
        &tools.run("condor_config_val", &arguments)?,
        local_name,
    ))
}

/// A knob for this schedd wins over one for all schedds, and that over the general one.
fn parse(dump: &str, local_name: Option<&str>) -> Knobs {
    let mut knobs = Knobs::new();
    for wanted in ["", "SCHEDD"].into_iter().chain(local_name) {
        for (name, value) in dump
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once('='))
        {
            let (prefix, knob) = name.split_once('.').unwrap_or(("", name));

            if prefix.trim().eq_ignore_ascii_case(wanted) {
                knobs.insert(knob.trim().to_uppercase(), value.trim().to_owned());
            }
        }
    }
    knobs
}

/// `PLUGINS` as a daemon without a value of its own has it.
pub fn general_plugins(tools: &Tools) -> String {
    tools
        .run("condor_config_val", &["PLUGINS"])
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn prefers_the_schedds_own_value() {
        let knobs = super::parse(
            "# a = b\nschedd.Ccsync_Url = x=1\nCCSYNC_URL = y\n\nLOG = \ntwo.LOG = z\n",
            None,
        );
        assert_eq!(
            Vec::from_iter(knobs),
            [
                ("CCSYNC_URL".into(), "x=1".into()),
                ("LOG".into(), String::new())
            ]
        );
    }

    #[test]
    fn prefers_the_value_for_its_local_name() {
        let knobs = super::parse(
            "two.LOG = a\nSCHEDD.LOG = b\nLOG = c\nthree.BIN = d",
            Some("TWO"),
        );
        assert_eq!(Vec::from_iter(knobs), [("LOG".into(), "a".into())]);
    }
}
