//! What a record lacks that it should have had.

use strum::{IntoStaticStr, VariantArray};

/// The ledger stores the numbers, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Gap {
    GpuNotInMap = 0,
    GpusNotTold = 1,
    NoTopology = 2,
    TopologyDiffers = 3,
    CpusNotTold = 4,
    #[strum(serialize = "ending_not_added")]
    EpilogueRefused = 5,
    NoDetails = 6,
    GpuMapContradicted = 7,
    NoMetrics = 8,
    NoGpuMetrics = 9,
    #[strum(serialize = "tags_not_added")]
    TagsRefused = 10,
}

impl Gap {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoDetails => {
                "without project, name and GPUs, because the scheduler did not tell them"
            }
            Self::GpuMapContradicted => {
                "without GPU ids, because the GPU map and the slot give different PCI addresses"
            }
            Self::TagsRefused => "without their tags, because the server did not take them",
            Self::NoMetrics => "and got an archive without any metric",
            Self::NoGpuMetrics => "and got an archive without GPU metrics",
            Self::GpuNotInMap => "without GPU ids, because the GPU map lacks them",
            Self::GpusNotTold => "without GPU ids, because the scheduler did not tell them",
            Self::NoTopology => {
                "without CPU ids, because no subcluster in cluster.json has the host"
            }
            Self::TopologyDiffers => {
                "without CPU ids, because cluster.json has other sockets, cores or threads than the node"
            }
            Self::CpusNotTold => "without CPU ids, because the scheduler did not tell them",
            Self::EpilogueRefused => {
                "without exit code and reason, because the server did not take them"
            }
        }
    }

    /// What to do before a resend, where the ledger has the ids. `ccsync` is how a command begins.
    pub fn remedy(self, ccsync: &str) -> Option<String> {
        match self {
            Self::GpuNotInMap | Self::GpuMapContradicted => Some(format!(
                "write the GPU map with {ccsync} gpu-map --output FILE, and name the file in gpu_map (CCSYNC_GPU_MAP)"
            )),
            Self::NoTopology | Self::TopologyDiffers => {
                Some(format!("fix the problems that {ccsync} check lists"))
            }
            _ => None,
        }
    }

    pub fn can_be_fixed(self) -> bool {
        matches!(
            self,
            Self::GpuNotInMap | Self::GpuMapContradicted | Self::NoTopology | Self::TopologyDiffers
        )
    }

    /// The record is whole, and the server had no data for it.
    pub fn is_of_the_archive(self) -> bool {
        matches!(self, Self::NoMetrics | Self::NoGpuMetrics)
    }

    pub fn concerns_gpus(self) -> bool {
        matches!(
            self,
            Self::GpuNotInMap | Self::GpusNotTold | Self::GpuMapContradicted
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Gaps(pub u32);

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        self.0 |= 1 << gap as u32;
    }

    pub fn has(self, gap: Gap) -> bool {
        self.0 & 1 << gap as u32 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Gap> {
        Gap::VARIANTS
            .iter()
            .copied()
            .filter(move |gap| self.has(*gap))
    }
}

impl FromIterator<Gap> for Gaps {
    fn from_iter<I: IntoIterator<Item = Gap>>(all: I) -> Self {
        let mut gaps = Self::default();
        for gap in all {
            gaps.add(gap);
        }
        gaps
    }
}
