//! A scheduler that says what a test tells it to.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use base::model::{Binding, Fact, Machine, WrittenId};
use ledger::{Ledger, scheduler::*};

pub type Facts = Result<Vec<Fact>>;

#[derive(Clone, Default)]
pub struct Scripted {
    pub name: Option<&'static str>,
    /// One for each turn of the intake.
    pub steps: Arc<Mutex<VecDeque<Facts>>>,
    pub last_words: Vec<Fact>,
    pub on_nodes: Vec<(&'static str, i64)>,
    pub created: i64,
    pub history: Vec<Fact>,
    pub history_state: Option<HistoryState>,
    pub is_down: bool,
}

impl Scripted {
    fn history(&self, is_wanted: impl Fn(&&Fact) -> bool) -> Facts {
        Ok(self.history.iter().filter(is_wanted).cloned().collect())
    }
}

impl Runs for Scripted {
    fn source(&self) -> Result<String> {
        Ok(self.name.unwrap_or("ap").into())
    }

    fn queue(&self) -> Result<Queue> {
        if self.is_down {
            return Err(anyhow::anyhow!("down").into());
        }
        let on_nodes = self.on_nodes.iter();
        Ok(Queue {
            on_nodes: on_nodes.map(|&(job, at)| (job.into(), Some(at))).collect(),
            created: self.created,
            heals_itself: false,
        })
    }

    fn unrecorded(&self, _: &Ledger, _: ServiceState) -> Facts {
        Ok(Vec::new())
    }

    fn history_state(&self) -> Result<HistoryState> {
        Ok(self
            .history_state
            .clone()
            .unwrap_or(HistoryState::WholeSince(0)))
    }

    fn ended_between(&self, _: &Binding, from: i64, until: i64) -> Facts {
        self.history(|fact| matches!(fact.end(), Some(end) if (from..until).contains(&end.time)))
    }

    fn runs_of(&self, _: &Binding, jobs: &BTreeSet<String>, _: i64) -> Facts {
        self.history(|fact| jobs.contains(&fact.key().job))
    }
}

impl Scheduler for Scripted {
    fn look_for(&self, _: &Binding, _: WrittenId) -> Result<Vec<Sighting>> {
        Ok(Vec::new())
    }

    fn intake(&self, _: &Ledger) -> Result<Box<dyn Intake>> {
        Ok(Box::new(self.clone()))
    }

    fn check_history(&self) -> Result<()> {
        Ok(())
    }

    fn machines(&self) -> Result<Vec<Machine>> {
        Ok(Vec::new())
    }

    fn suspended_jobs(&self) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    fn mail_domain(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn gpu_addresses(&self) -> Result<Option<GpuIds>> {
        Ok(None)
    }

    fn has_server(&self) -> bool {
        false
    }

    fn cluster_on_server(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn check_numbering(&self) -> Result<()> {
        Ok(())
    }

    fn advice_if_stopped(&self) -> &'static str {
        "start it"
    }

    fn checks(&self, _: bool) -> Box<dyn Checks + '_> {
        unreachable!("the service makes no checks")
    }
}

impl Intake for Scripted {
    fn take_in(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        let step = self.steps.lock().unwrap().pop_front();
        Ok(recorder.record(&step.unwrap_or(Ok(Vec::new()))?)?)
    }

    fn wait(&mut self, _: &dyn Fn() -> bool) {
        thread::sleep(Duration::from_millis(2));
    }

    fn finish(&mut self, recorder: &mut RunRecorder) -> Result<()> {
        Ok(recorder.record(&self.last_words)?)
    }
}
