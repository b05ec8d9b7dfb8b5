//! What one reconciliation spares the next.

use std::collections::HashSet;

use crate::model::RunKey;

#[derive(Default)]
pub struct Memory {
    /// Running jobs of other sources, by row, id and start.
    pub(super) foreign: HashSet<[i64; 3]>,
    /// Jobs without a source, which history does not know either.
    pub(super) unknown_to_history: HashSet<RunKey>,
}
