//! Points HTCondor's commands at one schedd. By themselves they answer for the machine's first
//! schedd, or for the one that `SCHEDD_HOST` names.

use std::path::PathBuf;

use base::{
    config::knobs::{self, Knobs},
    sys::{command::Tools, files},
};
use jobads::ad::value::Value;

const MAX_AD: u64 = 16 << 20;
const HISTORIES: [&str; 2] = ["HISTORY", "JOB_EPOCH_HISTORY"];

pub struct LocalSchedd {
    tools: Tools,
    /// The knobs of those that are switched on, each with its file.
    histories: Vec<(&'static str, PathBuf)>,
    /// In its spool, the schedd keeps an ad with its name and address.
    ad_file: Option<PathBuf>,
}

impl LocalSchedd {
    pub fn new(knobs: &Knobs, tools: &Tools) -> Self {
        let mut tools = tools.clone();
        let mut histories = Vec::new();
        for knob in HISTORIES {
            if let Some(file) = knobs::value_of(knobs, knob) {
                tools.set_variable(&format!("_CONDOR_{knob}"), file);
                histories.push((knob, file.into()));
            }
        }
        let ad_file = knobs::value_of(knobs, "SCHEDD_DAEMON_AD_FILE");
        // condor_q looks for the address in these two files, and then asks the collector for the name.
        tools.set_variable("_CONDOR_SCHEDD_DAEMON_AD_FILE", ad_file.unwrap_or_default());
        tools.set_variable("_CONDOR_SCHEDD_ADDRESS_FILE", "");
        tools.set_variable("_CONDOR_SCHEDD_NAME", knobs::schedd_name(knobs));
        tools.set_variable("_CONDOR_SCHEDD_HOST", "");
        Self {
            tools,
            histories,
            ad_file: ad_file.map(PathBuf::from),
        }
    }

    pub fn has_history(&self, knob: &str) -> bool {
        self.histories.iter().any(|(name, _)| *name == knob)
    }

    /// HTCondor renames a full history by adding the time, and deletes the oldest of those files.
    pub fn has_rotated(&self, knob: &str) -> bool {
        let Some((_, file)) = self.histories.iter().find(|(name, _)| *name == knob) else {
            return false;
        };
        let start_of_rotated = format!("{}.2", file.display());
        let siblings = file
            .parent()
            .and_then(|directory| directory.read_dir().ok());
        let mut siblings = siblings.into_iter().flatten().flatten();
        siblings.any(|sibling| {
            sibling
                .path()
                .to_string_lossy()
                .starts_with(&start_of_rotated)
        })
    }

    /// As it has last told the pool.
    pub fn advertised_name(&self) -> Option<String> {
        let ad = files::read_text(self.ad_file.as_ref()?, MAX_AD).ok()?;
        let name = ad.lines().find_map(|line| line.strip_prefix("Name = "))?;
        Some(Value::parse(name)?.into_text())
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }
}
