//! How `cluster.json` and the collector name GPUs.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuNaming {
    Addresses,
    /// Only where the site has them so.
    Indices,
}

pub fn gpu_ids_of(cluster: &Value) -> GpuNaming {
    let mut subclusters = cluster["subClusters"].as_array().into_iter().flatten();
    let has_indices = |subcluster: &Value| {
        subcluster["topology"]["accelerators"][0]["id"]
            .as_str()
            .is_some_and(|id| id.parse::<u32>().is_ok())
    };
    if subclusters.any(has_indices) {
        GpuNaming::Indices
    } else {
        GpuNaming::Addresses
    }
}
