//! What the targets in `fuzz/` call. Besides not panicking, each parser must keep to its limits.

use crate::{
    htcondor::ad::value::Value,
    model::{IndexSet, MAX_INDEX, hostlist, hostlist::MAX_HOSTS},
    slurm::{parse::gres, record::RecordRules, source::Saved},
};

pub fn hostlist(text: &str) {
    let hosts = hostlist::expand(text).unwrap_or_default();
    assert!(hosts.len() as u64 <= MAX_HOSTS);
    let first = &hosts[..hosts.len().min(100)];
    assert_eq!(hostlist::expand(&first.join(",")).unwrap(), first);
}

pub fn cpu_ids(text: &str) {
    assert!(IndexSet::parse(text).unwrap_or_default().count() <= MAX_INDEX + 1);
}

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

pub fn classad(text: &str) {
    if let Some(Value::Text(value)) = Value::parse(text) {
        assert!(value.len() < text.len());
    }
}
