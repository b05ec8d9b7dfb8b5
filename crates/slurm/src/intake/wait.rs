//! For how long the end of a lost run is awaited from accounting.

/// The seconds for which accounting's word is awaited, before a guess stands. slurmdbd hears of an end a
/// little later than slurmctld.
pub const PATIENCE_IF_IT_ANSWERS: i64 = 60;
pub const PATIENCE_IF_IT_IS_DOWN: i64 = 3600;

/// For accounting to tell how the lost runs have ended.
#[derive(Clone, Copy)]
pub struct Wait {
    pub patience: i64,
    pub since: i64,
}

impl Wait {
    pub const OVER: Self = Self {
        patience: PATIENCE_IF_IT_ANSWERS,
        since: 0,
    };
}
