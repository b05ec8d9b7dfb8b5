//! What the targets in `fuzz/` call. Besides not panicking, each parser must keep to its limits.

use crate::model::{
    IndexSet, MAX_INDEX,
    hostlist::{self, MAX_HOSTS},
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
