//! The parts of a job that only some jobs, and some of Slurm's outputs, have.

use crate::config::SiteField;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl From<SiteField> for Field {
    fn from(field: SiteField) -> Self {
        match field {
            SiteField::Qos => Self::Qos,
            SiteField::Wckey => Self::Wckey,
            SiteField::Reservation => Self::Reservation,
            SiteField::Features => Self::Features,
            SiteField::Comment => Self::Comment,
            SiteField::Container => Self::Container,
            SiteField::WorkDir => Self::WorkDir,
            SiteField::Command => Self::Command,
        }
    }
}
