//! What can be wasted.

use base::model::{Share, Shares};
use strum::{EnumMessage, EnumString, VariantArray};

/// The first of its spellings is the one that the help shows.
#[derive(Clone, Copy, PartialEq, Eq, EnumMessage, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Resource {
    #[strum(serialize = "gpu", serialize = "gpus")]
    Gpu,
    #[strum(
        serialize = "cpu",
        serialize = "cpus",
        serialize = "core",
        serialize = "cores"
    )]
    Cpu,
    #[strum(serialize = "memory", serialize = "mem")]
    Memory,
}

impl Resource {
    pub fn of(self, shares: Shares) -> Share {
        match self {
            Self::Gpu => shares.gpu,
            Self::Cpu => shares.cpu,
            Self::Memory => shares.memory,
        }
    }

    /// Memory is in GB-hours. `None` if no run has a figure.
    pub fn idle_hours(self, shares: Shares) -> Option<f64> {
        let share = self.of(shares);
        let unit = if self == Self::Memory { 1024.0 } else { 1.0 };
        (share.measured > 0.0).then(|| share.idle / 3600.0 / unit)
    }

    /// Where two waste the same of this resource, the others decide.
    pub(super) fn rank(self, shares: Shares) -> [f64; 4] {
        [self, Self::Gpu, Self::Cpu, Self::Memory].map(|resource| resource.of(shares).idle)
    }
}

pub fn hours_in_words(hours: Option<f64>) -> String {
    match hours {
        None => "-".into(),
        Some(hours) if hours < 1.0 => format!("{hours:.3}"),
        Some(hours) => format!("{hours:.1}"),
    }
}
