//! What a run can wait for in the ledger, before it is sent.

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Lack {
    Details,
    Script,
    Arguments,
    Slots,
    Usage,
}

impl Lack {
    /// The ledger stores it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// It follows "ccsync waits for the scheduler to tell".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Details => "its project, cores and GPUs",
            Self::Script => "its script",
            Self::Arguments => "its arguments",
            Self::Slots => "the CPUs and GPUs of its slots",
            Self::Usage => "what its steps have used",
        }
    }

    /// The seconds after which a run goes out without it.
    pub fn patience(self) -> i64 {
        match self {
            Self::Details => 600,
            // By then Slurm has forgotten a job that has ended.
            Self::Script => 300,
            Self::Arguments | Self::Slots => 20,
            Self::Usage => 60,
        }
    }
}
