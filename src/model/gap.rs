//! What a record lacks that it should have had.

/// The ledger stores the numbers, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    GpuNotInMap = 0,
    GpusNotTold = 1,
    NoTopology = 2,
    TopologyDiffers = 3,
    CpusNotTold = 4,
    EpilogueRefused = 5,
    NoDetails = 6,
}

impl Gap {
    pub const ALL: [Self; 7] = [
        Self::GpuNotInMap,
        Self::GpusNotTold,
        Self::NoTopology,
        Self::TopologyDiffers,
        Self::CpusNotTold,
        Self::EpilogueRefused,
        Self::NoDetails,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::GpuNotInMap => "gpu_not_in_map",
            Self::GpusNotTold => "gpus_not_told",
            Self::NoTopology => "no_topology",
            Self::TopologyDiffers => "topology_differs",
            Self::CpusNotTold => "cpus_not_told",
            Self::EpilogueRefused => "ending_not_added",
            Self::NoDetails => "no_details",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoDetails => {
                "without project, name and GPUs, because the scheduler did not tell them"
            }
            Self::GpuNotInMap => "without GPU ids, because the GPU map lacks them",
            Self::GpusNotTold => "without GPU ids, because the scheduler did not tell them",
            Self::NoTopology => "without CPU ids, because no topology has the host",
            Self::TopologyDiffers => "without CPU ids, because the topology does not fit the node",
            Self::CpusNotTold => "without CPU ids, because the scheduler did not tell them",
            Self::EpilogueRefused => {
                "without exit code and reason, because the server did not take them"
            }
        }
    }

    /// Whether the ledger has the ids, so that a mended file and a resend complete the record.
    pub fn can_be_mended(self) -> bool {
        matches!(
            self,
            Self::GpuNotInMap | Self::NoTopology | Self::TopologyDiffers
        )
    }

    pub fn concerns_gpus(self) -> bool {
        matches!(self, Self::GpuNotInMap | Self::GpusNotTold)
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
        Gap::ALL.into_iter().filter(move |gap| self.has(*gap))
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
