//! The parts of a Slurm job that only some jobs, and some of Slurm's outputs, have.

use strum::IntoStaticStr;

/// The names are those of the configuration, and of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Field {
    ArrayTask,
    HetJob,
    Dependency,
    Qos,
    Wckey,
    Reservation,
    Features,
    Comment,
    Container,
    WorkDir,
    Command,
    Group,
    StdOut,
    StdErr,
    Tres,
    AskedTres,
    HeldGres,
    GresPerJob,
    GresPerNode,
    GresPerSocket,
    GresPerTask,
}

impl Field {
    /// Those that a site can put into `metaData` or tags.
    pub const FOR_SITES: [Self; 8] = [
        Self::Qos,
        Self::Wckey,
        Self::Reservation,
        Self::Features,
        Self::Comment,
        Self::Container,
        Self::WorkDir,
        Self::Command,
    ];
}
