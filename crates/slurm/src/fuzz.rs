//! What the targets in `fuzz/` call. Besides not panicking, each parser must keep to its limits.

use base::model::{MAX_INDEX, hostlist::MAX_HOSTS};

use crate::{parse::gres, record::RecordRules, source::Saved};

pub fn gres(text: &str) {
    assert!(gres::parse(text).unwrap_or_default().indices.count() <= MAX_INDEX + 1);
}

pub fn records(text: &str) {
    for job in Saved::parse(text.as_bytes(), &jiff::tz::TimeZone::UTC)
        .into_iter()
        .flat_map(|saved| saved.jobs)
    {
        assert!(
            job.run(&RecordRules::default())
                .map_or(0, |run| run.nodes.len()) as u64
                <= MAX_HOSTS
        );
    }
}
