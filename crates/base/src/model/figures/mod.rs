//! What a run has used of what it was given. This is the one place that computes figures, for the reports,
//! `explain` and the job's info tab. A figure that is not known is `None`, never 0.

mod consumption;
mod evidence;
mod share;
#[cfg(test)]
mod tests;
mod words;

pub use self::{
    consumption::{Consumption, Efficiency},
    evidence::{Figure, Kind, Load, NEXT_TO_NOTHING, SeriesLoads, Witness},
    share::{Share, Shares},
};
