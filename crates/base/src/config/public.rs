//! The settings that `ccsync link` and `explain` need, without a secret, for users who may not read the adapter's file.

use std::path::Path;

use super::{Settings, clusters::Clusters};
use crate::sys::files;

/// The unit of slurm-sync makes its directory.
pub const PATH: &str = "/run/ccsync/for-users.toml";

/// Where there is no such directory, users have only the service's own file.
pub fn write(settings: &Settings) {
    let mut table = toml::Table::new();
    let mut set = |key: &str, value: Option<String>| {
        table.extend(value.map(|value| (key.into(), value.into())))
    };
    set("url", settings.url.clone());
    set("token_file", Some("/dev/null".into()));
    set("cluster", settings.cluster.clone());
    set(
        "clusters",
        (settings.slurm.clusters == Clusters::All).then(|| "all".into()),
    );
    set("state_dir", Some(settings.state_dir.display().to_string()));
    let _ = files::replace(Path::new(PATH), table.to_string().as_bytes(), 0o644);
}
