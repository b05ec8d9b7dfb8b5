//! The flags with which `jobs`, `resend` and `forget` choose runs.

use clap::builder::PossibleValuesParser;

use crate::{
    cli::exit::{Exit, OrExit, Result},
    ledger::{Entry, Ledger, Selection},
    model::{Gaps, Outcome},
    sys::time,
};

#[derive(Default, PartialEq, clap::Args)]
pub struct Filter {
    /// Only this user's runs
    #[arg(long)]
    user: Option<String>,
    /// Only runs in this state; may be repeated
    #[arg(long, ignore_case = true, value_parser = states())]
    state: Vec<String>,
    /// Only runs that were running at or after this time: a date, a date and time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Only runs that started before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Only runs that are pending, refused or in conflict
    #[arg(long)]
    undelivered: bool,
    /// Only runs that the server has refused
    #[arg(long)]
    refused: bool,
    /// Only runs that were sent without some CPU or GPU ids
    #[arg(long)]
    incomplete: bool,
    /// Only this job, by the scheduler's id (12.3; 12 for a whole cluster or array) or by ClusterCockpit's
    #[arg(long)]
    id: Option<String>,
}

fn states() -> PossibleValuesParser {
    PossibleValuesParser::new(
        ["running"]
            .into_iter()
            .chain(Outcome::ALL.map(Outcome::name)),
    )
}

/// Whether `id` is the run's in ClusterCockpit, or names its job, cluster or array.
pub fn has_id(entry: &Entry, id: &str) -> bool {
    let job = &entry.run.key.job;
    let id = id.trim();
    let numbers = [Some(entry.id), entry.run.array_id];
    job == id
        || job.split('.').next() == Some(id)
        || id.parse().is_ok_and(|id| numbers.contains(&Some(id)))
}

impl Filter {
    pub fn takes_everything(&self) -> bool {
        *self == Self::default()
    }

    fn wants(&self, entry: &Entry) -> bool {
        let is_in_state = |state: &String| state.eq_ignore_ascii_case(entry.state());
        self.user
            .as_ref()
            .is_none_or(|user| *user == entry.run.user)
            && (self.state.is_empty() || self.state.iter().any(is_in_state))
            && self
                .since
                .zip(entry.end)
                .is_none_or(|(since, end)| end.time >= since)
            && self.until.is_none_or(|until| entry.run.key.start < until)
            && self.id.as_ref().is_none_or(|id| has_id(entry, id))
            && (!self.incomplete || entry.progress.stored.gaps != Gaps::default())
    }

    pub fn check(&self) -> Result<()> {
        match (self.since, self.until) {
            (Some(since), Some(until)) => time::check_period(since, until).or_exit(Exit::Usage),
            _ => Ok(()),
        }
    }

    pub fn each(&self, ledger: &Ledger, mut visit: impl FnMut(Entry)) -> Result<()> {
        let selection = match self.since {
            _ if self.refused => Selection::Refused,
            _ if self.undelivered => Selection::Undelivered,
            Some(time) => Selection::Since(time),
            None => Selection::All,
        };
        Ok(ledger.each(selection, |entry| {
            if self.wants(&entry) {
                visit(entry);
            }
        })?)
    }
}
