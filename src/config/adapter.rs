//! Reads the `config.json` of cc-slurm-adapter, so that a site can switch without rewriting it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;
use serde_json::{Map, Value};

use crate::{
    cockpit::{self},
    config::{Token, toml_file::Config},
};

fn set(config: &mut Config, key: &str, value: &Value) -> Result<bool> {
    let text = || value.as_str().map(str::trim).context("it must be a string");
    let seconds = || {
        value
            .as_i64()
            .map(|seconds| Duration::from_secs(seconds.clamp(1, 604_800) as u64))
            .context("it must be a whole number")
    };
    let pattern =
        |text: &str| Regex::new(text).with_context(|| format!("{text:?} is no regular expression"));
    match key.trim().to_lowercase().as_str() {
        "ccresturl" | "ccrestjwt" | "ignorehosts" | "gpupciaddrs"
            if value.is_null() || value == "" => {}
        "ccresturl" => config.url = Some(cockpit::base_url(text()?)?),
        "ccrestjwt" => config.token = Some(Token::inline(text()?)?),
        "ccpollinterval" => config.settings.reconcile_interval = seconds()?,
        // The adapter has accounting to fall back on. We have to look before MinJobAge is over.
        "slurmpollinterval" => config.interval = seconds()?.min(Duration::from_secs(60)),
        "ignorehosts" => config.settings.ignore.host_pattern = Some(pattern(text()?)?),
        "gpupciaddrs" => {
            for (hosts, ids) in value.as_object().context("it must be an object")? {
                let ids = serde_json::from_value(ids.clone())
                    .with_context(|| format!("{hosts:?} must have a list of strings"))?;
                config.settings.gpu_patterns.push((pattern(hosts)?, ids));
            }
        }
        "ccrestsubmitjobs" if value == false => {
            bail!("slurm-sync sends jobs by REST only, not by NATS")
        }
        "ccrestsubmitjobs" => {}
        _ => return Ok(false),
    }
    Ok(true)
}

/// The configuration, and the keys that mean nothing to us.
pub fn parse(content: &str) -> Result<(Config, Vec<String>)> {
    let (mut config, mut unused) = (Config::default(), Vec::new());
    for (key, value) in serde_json::from_str::<Map<String, Value>>(content)? {
        if !set(&mut config, &key, &value).with_context(|| key.clone())? {
            unused.push(key);
        }
    }
    Ok((config, unused))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::Hardware;

    #[test]
    fn reads_it_as_it_is() {
        let (config, unused) = parse(
            r#"{"CCRESTURL": "https://cc.test", "ccRestJwt": "a.b.c", "slurmPollInterval": 0, "natsServer": "",
                "ignoreHosts": "^vis\\d", "gpuPciAddrs": {"^g0[12]$": ["A", "B"]}, "pidFilePath": "/run/x"}"#,
        )
        .unwrap();
        assert_eq!(unused, ["natsServer", "pidFilePath"]);
        assert_eq!(
            (config.url.unwrap(), config.token.unwrap().read().unwrap()),
            ("https://cc.test".into(), "a.b.c".into())
        );
        assert_eq!(
            (
                config.interval.as_secs(),
                ["vis1", "g01"].map(|host| config.settings.ignore.covers_host(host))
            ),
            (1, [true, false])
        );
        let hardware = Hardware::new(&config.settings).unwrap();
        assert_eq!(
            [("g02", "1"), ("g02", "2"), ("g03", "0")]
                .map(|(host, gpu)| hardware.gpu_id(host, gpu)),
            [Some("B"), None, None]
        );
    }

    #[test]
    fn names_the_key_that_is_wrong() {
        for (content, message) in [
            (
                r#"{"ignoreHosts": "("}"#,
                "ignoreHosts: \"(\" is no regular",
            ),
            (r#"{"ccRestSubmitJobs": false}"#, "not by NATS"),
        ] {
            assert!(format!("{:#}", parse(content).unwrap_err()).contains(message));
        }
    }
}
