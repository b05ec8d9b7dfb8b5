//! Reads the `config.json` of cc-slurm-adapter, so that a site can switch without rewriting it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{
    Settings,
    clusters::Clusters,
    schema::{self, Form},
    value::Value,
};
use crate::sys::text;

/// Returns the keys that mean nothing to us.
pub fn read(settings: &mut Settings, content: &str) -> Result<Vec<String>> {
    let mut unused = Vec::new();
    settings.slurm.clusters = Clusters::All;
    settings.slurm.is_from_the_adapter = true;
    for (key, value) in
        text::parse_json::<BTreeMap<String, Value>>(content).context("it is not valid JSON")?
    {
        match schema::find(Form::Adapter, key.trim()) {
            Some(setting) => setting
                .set(Form::Adapter, settings, &value, None)
                .context(key)?,
            None => unused.push(key),
        }
    }
    ensure!(
        settings.nats.is_on() || !settings.nats.is_the_only_way,
        "ccRestSubmitJobs is false and natsServer is not set, so no job could be sent"
    );
    Ok(unused)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(content: &str) -> Result<(Settings, Vec<String>)> {
        let mut settings = crate::config::file::defaults();
        let unused = read(&mut settings, content)?;
        Ok((settings, unused))
    }

    #[test]
    fn reads_it_as_it_is() {
        let (config, unused) = parse(
            r#"{"CCRESTURL": "https://cc.test", "ccRestJwt": "a.b.c", "slurmPollInterval": 0, "natsServer": "",
                "ignoreHosts": "^vis\\d", "gpuPciAddrs": {"^g0[12]$": ["A", "B"]}, "pidFilePath": "/run/x"}"#,
        )
        .unwrap();
        assert_eq!(unused, ["pidFilePath"]);
        assert_eq!(
            (
                config.url.clone().unwrap(),
                config.token().unwrap().read().unwrap()
            ),
            ("https://cc.test".into(), "a.b.c".into())
        );
        assert_eq!(
            (
                config.slurm.poll_interval().as_secs(),
                ["vis1", "g01"].map(|host| config.ignore.covers_host(host))
            ),
            (1, [true, false])
        );
        let (hosts, ids) = &config.gpu_patterns[0];
        assert_eq!(
            ["g02", "g03"].map(|host| hosts.is_match(host)),
            [true, false]
        );
        assert_eq!(ids, &["A", "B"]);
    }

    #[test]
    fn names_the_key_that_is_wrong() {
        for (content, message) in [
            (
                r#"{"ignoreHosts": "("}"#,
                "ignoreHosts: \"(\" is not a regular",
            ),
            (r#"{"ignoreHosts": ["a", "b"]}"#, "it must be a string"),
            (r#"{"ccRestSubmitJobs": false}"#, "natsServer is not set"),
        ] {
            assert!(format!("{:#}", parse(content).unwrap_err()).contains(message));
        }
    }
}
