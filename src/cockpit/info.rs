//! The text on the info tab of a job's page.

use crate::{ledger::Entry, model::meta};

fn heading(entry: &Entry, source: &str) -> String {
    let mut lines = format!(
        "JobId={}\nRun={}\nAccessPoint={source}",
        entry.run.key.job, entry.number
    );
    if let Ok(time) = jiff::Timestamp::from_second(entry.run.submitted) {
        lines += &format!("\nSubmitTime={time}");
    }
    lines
}

pub fn text(entry: &Entry, source: &str) -> String {
    let mut text = entry
        .run
        .meta(meta::SLURM_INFO)
        .unwrap_or_default()
        .to_owned();
    if entry.origin.needs_an_info_heading() {
        text = format!("{}\n{text}", heading(entry, source))
            .trim_end()
            .to_owned();
        if let Some(command) = entry.run.meta(meta::JOB_SCRIPT) {
            text += &format!("\nCommand={command}");
        }
    }
    text + &entry.epilogue.lines(entry.end)
}
