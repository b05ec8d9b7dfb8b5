//! How many messages the controller still has to pass on to slurmdbd, from `sdiag`.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use base::sys::{command::Tools, text::counted};
use ledger::scheduler::HistoryState;

/// A busy controller has some messages waiting at many a moment.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(700);

fn length_in(output: &str) -> Result<usize> {
    let length = output
        .lines()
        .find_map(|line| line.trim().strip_prefix("DBD Agent queue size:"));
    let length = length.and_then(|text| text.trim().parse().ok());
    length.context("sdiag shows no DBD Agent queue size")
}

/// After an outage, slurmdbd answers some time before it has heard of all runs.
pub fn state_of_accounting(tools: &Tools) -> HistoryState {
    let mut waiting = 0;
    for look in 0..LOOKS {
        if look > 0 {
            thread::sleep(BETWEEN_LOOKS);
        }
        waiting = match tools
            .run("sdiag", &[] as &[&str])
            .and_then(|output| length_in(&output))
        {
            Ok(0) => return HistoryState::WholeSince(i64::MIN),
            Ok(length) => length,
            Err(cause) => {
                return HistoryState::Behind(format!(
                    "ccsync cannot tell whether slurmdbd has caught up: {cause:#}"
                ));
            }
        };
    }
    let messages = counted(waiting, "message");
    HistoryState::Behind(format!(
        "slurmctld has not passed {messages} on to slurmdbd yet"
    ))
}
