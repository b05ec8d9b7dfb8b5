//! The text on the info tab of a job's page, which has one `Label=value` entry after another.

/// The label of the entry with the job's command and its arguments.
pub const COMMAND: &str = "Command";

pub const HINT: &str = "Hint";
/// What the figures were computed from, as JSON. It is the last entry, where no owner can put one.
pub const EVIDENCE: &str = "Evidence";
/// The entries that identify a Slurm job. They come before any that the job's owner can write.
pub const IDENTIFYING: [&str; 5] = ["JobId", "Restarts", "SubmitTime", "ArrayTaskId", "HetJobId"];

/// `None` for a line that continues the entry above it.
pub fn label_of(entry: &str) -> Option<&str> {
    let (label, _) = entry.split_once('=')?;
    let is_a_word = label.chars().all(|c| c.is_ascii_alphanumeric());
    let is_capitalised = label.starts_with(|c: char| c.is_ascii_uppercase());
    (is_a_word && is_capitalised).then_some(label)
}

/// An entry can have several lines, because an argument can hold a line break.
pub fn entries(info: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in info.split('\n') {
        match entries.last_mut() {
            Some(entry) if label_of(line).is_none() => {
                entry.push('\n');
                entry.push_str(line);
            }
            _ => entries.push(line.to_owned()),
        }
    }
    entries
}

/// The labels of the entries that a run's ending adds. They come last.
const OF_THE_ENDING: [&str; 12] = [
    "ExitCode",
    "ExitSignal",
    "Reason",
    "PeakMemoryMB",
    "CpuEfficiency",
    "MemoryEfficiency",
    "GpuEfficiency",
    "GpuMemoryMB",
    "GpuModel",
    "TimeEfficiency",
    HINT,
    EVIDENCE,
];

/// The text without the entries of the ending, and those entries.
pub fn split_off_ending(info: &str) -> (&str, Vec<&str>) {
    let mut start = info;
    let mut ending = Vec::new();
    while let Some((rest, last)) = start.rsplit_once('\n')
        && label_of(last).is_some_and(|label| OF_THE_ENDING.contains(&label))
    {
        ending.insert(0, last);
        start = rest;
    }
    (start, ending)
}

fn position_of_command(entries: &[String]) -> Option<usize> {
    entries
        .iter()
        .position(|entry| label_of(entry) == Some(COMMAND))
}

/// `info` with the command that `source` has.
pub fn with_command_of(info: &str, source: &str) -> String {
    let mut of_source = entries(source);
    let Some(place) = position_of_command(&of_source) else {
        return info.to_owned();
    };
    let command = of_source.swap_remove(place);
    let mut all = entries(info);
    match position_of_command(&all) {
        Some(old_place) => all[old_place] = command,
        None => all.insert(place.min(all.len()), command),
    }
    all.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_without_a_label_belongs_to_the_entry_above() {
        assert_eq!(
            entries("JobId=1\nCommand=a 'b\n--c=d'\nWorkDir=/"),
            ["JobId=1", "Command=a 'b\n--c=d'", "WorkDir=/"]
        );
    }

    #[test]
    fn a_command_takes_the_place_that_it_has_in_its_source() {
        let source = "JobId=1\nCommand=a b";
        for info in ["JobId=1\nExitCode=0", "JobId=1\nCommand=a\nExitCode=0"] {
            assert_eq!(
                with_command_of(info, source),
                "JobId=1\nCommand=a b\nExitCode=0"
            );
        }
    }
}
