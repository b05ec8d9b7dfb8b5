//! What a report can sum by.

use strum::{EnumMessage, EnumString, VariantArray};

/// The first of its spellings is the one that the help shows.
#[derive(Clone, Copy, PartialEq, Eq, EnumMessage, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Group {
    User,
    #[strum(serialize = "project", serialize = "account")]
    Project,
    Partition,
    Cluster,
    State,
    Month,
    Day,
    #[strum(serialize = "host", serialize = "node")]
    Host,
    #[strum(serialize = "gpu-model", serialize = "gpu_model")]
    GpuModel,
    Qos,
    Size,
}

impl Group {
    /// In CSV and JSON.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::GpuModel => "gpuModel",
            one_word => one_word.get_serializations()[0],
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::User => "USER",
            Self::Project => "PROJECT",
            Self::Partition => "PARTITION",
            Self::Cluster => "CLUSTER",
            Self::State => "STATE",
            Self::Month => "MONTH",
            Self::Day => "DAY",
            Self::Host => "HOST",
            Self::GpuModel => "GPU MODEL",
            Self::Qos => "QOS",
            Self::Size => "SIZE",
        }
    }
}
