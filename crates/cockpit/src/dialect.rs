//! The ways in which servers differ in taking a job.

/// 1.3 and 1.4 take the same requests from us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Before15,
    From15,
}

/// How the server takes starts and stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Rest,
    Nats,
}
