//! How `cluster.json` and the collector name GPUs.

use serde_json::Value;

use super::probe::Gpu;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuNaming {
    Addresses,
    /// Only where the site has them so.
    Indices,
}

impl GpuNaming {
    /// As the site's `cluster.json` has them, or else as its collector sends them.
    pub fn of_site(cluster: &Value, collector: &Value) -> Self {
        let subclusters = cluster["subClusters"].as_array().into_iter().flatten();
        let ids = Vec::from_iter(
            subclusters.filter_map(|one| one["topology"]["accelerators"][0]["id"].as_str()),
        );
        let sends_indices = |name: &str| {
            let settings = &collector["collectors"][name];
            settings.is_object() && settings["use_pci_info_as_type_id"] != true
        };
        let has_indices = if ids.is_empty() {
            sends_indices("nvidia") || sends_indices("rocm_smi")
        } else {
            ids.iter().any(|id| id.parse::<u32>().is_ok())
        };
        if has_indices {
            Self::Indices
        } else {
            Self::Addresses
        }
    }

    pub fn id_of(self, gpu: &Gpu) -> String {
        match self {
            Self::Addresses => gpu.address.clone(),
            Self::Indices => gpu.index.to_string(),
        }
    }
}
