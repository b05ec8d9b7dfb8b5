//! The parts of a job that only some jobs, and some of Slurm's outputs, have.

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
    Tres,
    AskedTres,
    HeldGres,
    GresPerJob,
    GresPerNode,
    GresPerTask,
}

/// Those that a site can put into `metaData` or tags, by their name there and in the configuration.
pub const SITE_FIELDS: [(&str, Field); 8] = [
    ("qos", Field::Qos),
    ("wckey", Field::Wckey),
    ("reservation", Field::Reservation),
    ("features", Field::Features),
    ("comment", Field::Comment),
    ("container", Field::Container),
    ("work_dir", Field::WorkDir),
    ("command", Field::Command),
];
