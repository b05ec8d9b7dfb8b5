//! What the server has from a ledger of ours that is lost, or that was restored from an older copy.

use std::{collections::HashSet, ops::Range};

use base::model::{Fact, RunKey};
use cockpit::{Api, Claim, Outline, ServerJob, Transport, Walk};
use ledger::{Cursor, Effect, Ledger, NextToAsk, Switch};

use super::{Plan, Reconciler, Repair, plan::Beginning};
use crate::Result;

/// Of the server's latest jobs. If none of so many is ours, this is a first start.
const MOST_JOBS_SEARCHED: usize = 20_000;

impl Reconciler<'_> {
    fn key_if_ours(&self, job: &ServerJob, plan: &Plan) -> Option<RunKey> {
        match job.claim(&plan.binding, self.settings.origin) {
            Claim::Ours(key) => Some(key),
            _ => None,
        }
    }

    fn was_sent_from_another_ledger(&self, key: &RunKey) -> Result<bool> {
        let known: Option<Outline> = self.ledger.outline_of(key)?;
        Ok(match known {
            Some(run) => run.delivery.copy().cluster.is_none() || run.delivery.copy().is_inherited,
            None => !self.ledger.has_pruned(key)? && !self.ledger.is_forgotten(key)?,
        })
    }

    /// With the state directory, all that tells of an earlier ledger is lost, apart from its records.
    pub(super) fn look_for_an_earlier_ledger(
        &self,
        api: &mut Api<impl Transport>,
        plan: &mut Plan,
    ) -> Result<()> {
        if self.ledger.switch(Switch::MayFollowALostLedger)? != Some(true)
            || plan.binding.source().is_none()
        {
            return Ok(());
        }
        let began = self.ledger.cursor(Cursor::HistoryFloor)?.unwrap_or(1);
        let mut walk = Walk::new(api.cluster(), 1..=began);
        let mut searched = 0;
        while searched < MOST_JOBS_SEARCHED
            && let Some(jobs) = walk.next_page(api)?
        {
            searched += jobs.len();
            for key in jobs.iter().filter_map(|job| self.key_if_ours(job, plan)) {
                if self.was_sent_from_another_ledger(&key)? {
                    plan.beginning = Some(Beginning::AfterALoss {
                        since: key.start - Ledger::REFILL,
                    });
                    return Ok(());
                }
            }
        }
        plan.beginning = Some(Beginning::First);
        Ok(())
    }

    /// The runs of blind times that the history does not reach, or lacks.
    pub(super) fn take_records_back(
        &self,
        api: &mut Api<impl Transport>,
        now: i64,
        plan: &mut Plan,
    ) -> Result<()> {
        if let Some(from) = plan.take_back_from.filter(|&from| from <= now) {
            self.take_back(from..now, api, plan)?;
            plan.take_back_from = Some(i64::MAX);
        }
        for position in 0..plan.blind_times.len() {
            let time = plan.blind_times[position].clone();
            if time.next == NextToAsk::Server {
                self.take_back(time.period, api, plan)?;
                plan.blind_times[position].next = NextToAsk::Nobody;
            }
        }
        Ok(())
    }

    fn take_back(
        &self,
        period: Range<i64>,
        api: &mut Api<impl Transport>,
        plan: &mut Plan,
    ) -> Result<()> {
        let mut planned: HashSet<RunKey> =
            plan.repairs.iter().map(|(key, _)| key.clone()).collect();
        let mut walk = Walk::new(api.cluster(), period.start.max(1)..=period.end);
        while let Some(jobs) = walk.next_page(api)? {
            for job in jobs.iter().filter(|job| !job.is_running()) {
                let Some(key) = self.key_if_ours(job, plan) else {
                    continue;
                };
                let fact =
                    Fact::ran(job.to_run(key.clone()), job.ending(), true).with(job.to_epilogue());
                let (effect, _) = self.ledger.preview(self.settings, &fact)?;
                if effect == Effect::Adds
                    && !self.ledger.has_pruned(&key)?
                    && planned.insert(key.clone())
                {
                    plan.repairs.push((key, Repair::TakenBack));
                    plan.facts.push(fact);
                }
            }
        }
        Ok(())
    }
}
