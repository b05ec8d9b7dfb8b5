//! Jobs' scripts. Each takes a command, so threads fetch them beside the polls.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use base::{
    config::Settings,
    model::{Lack, Masks, Run, meta},
    sys::{command::Tools, text::cut},
};
use ledger::scheduler::RunRecorder;

use crate::{
    Slurm,
    script_request::{Owner, ScriptRequest, Scripts},
    tools::accounting,
};

/// One that hangs leaves another.
const WORKERS: usize = 2;
const TIME_FOR_A_COMMAND: Duration = Duration::from_secs(15);
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(200);

fn owner_of(run: &Run) -> Owner {
    run.array_id
        .map_or(run.key.job.clone(), |id| id.to_string())
}

/// Lets each held run go whose script has come, will not come, or is overdue.
pub fn add_to_held_runs(
    slurm: &mut impl Slurm,
    recorder: &mut RunRecorder,
    patience: Duration,
) -> ledger::Result<()> {
    let all_held = recorder.held(Lack::Script)?;
    let mut owners = HashSet::new();
    let runs = all_held.iter().map(|held| &held.entry.run);
    let firsts = runs.filter(|run| owners.insert(owner_of(run)));
    let requests = firsts.map(|run| ScriptRequest {
        owner: owner_of(run),
        job: run.key.job.clone(),
    });
    let scripts = slurm.scripts(requests.collect(), patience);
    let mut ready = Vec::new();
    for mut held in recorder.held(Lack::Script)? {
        let run = &mut held.entry.run;
        let script = scripts.get(&owner_of(run));
        if let Some(Some(script)) = script {
            run.meta.push((meta::JOB_SCRIPT.into(), script.clone()));
        }
        if script.is_some() || held.is_overdue {
            ready.push(held.entry);
        }
    }
    recorder.release(Lack::Script, &ready)
}

#[derive(Default)]
struct Board {
    /// The newest is taken first, so that a slow controller still serves some runs in time.
    requests: Vec<ScriptRequest>,
    under_way: HashSet<Owner>,
    fetched: Scripts,
    workers: usize,
    /// A user who may read no scripts must not pay for the pauses with each job.
    has_failed: bool,
}

#[derive(Clone)]
pub struct Workers {
    tools: Tools,
    limit: usize,
    masks: Masks,
    board: Arc<Mutex<Board>>,
    news: Arc<Condvar>,
}

impl Workers {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tools: settings.tools.within(TIME_FOR_A_COMMAND),
            limit: settings.slurm.script_limit,
            masks: settings.masks.clone(),
            board: Arc::default(),
            news: Arc::default(),
        }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fetch(&self, mut requests: Vec<ScriptRequest>, patience: Duration) -> Scripts {
        let mut board = self.board();
        requests.retain(|ScriptRequest { owner, .. }| {
            !board.under_way.contains(owner) && !board.fetched.contains_key(owner)
        });
        board.requests = requests;
        for _ in board.workers..WORKERS.min(board.workers + board.requests.len()) {
            let worker = self.clone();
            let thread = thread::Builder::new().name("scripts".into());
            board.workers += usize::from(thread.spawn(move || worker.work()).is_ok());
        }
        let is_busy = |board: &mut Board| board.workers > 0;
        let waited = self.news.wait_timeout_while(board, patience, is_busy);
        let (mut board, _) = waited.unwrap_or_else(PoisonError::into_inner);
        mem::take(&mut board.fetched)
    }

    fn work(&self) {
        let mut board = self.board();
        while let Some(ScriptRequest { owner, job }) = board.requests.pop() {
            board.under_way.insert(owner.clone());
            let tries = if board.has_failed { 1 } else { TRIES };
            drop(board);
            let script = self.ask_the_controller(&job, tries);
            let script = script.or_else(|| accounting::script(&self.tools, &job));
            // The cut could take away what shows that the last line has a secret.
            let script = script.map(|script| cut(&self.masks.apply(&script), self.limit).into());
            board = self.board();
            board.has_failed = script.is_none();
            board.under_way.remove(&owner);
            board.fetched.insert(owner, script);
        }
        board.workers -= 1;
        self.news.notify_all();
    }

    /// The command exits 0 and prints nothing if it fails, as it does if we may not read the script.
    fn ask_the_controller(&self, job: &str, tries: u32) -> Option<String> {
        let arguments = ["write", "batch_script", job, "-"];
        (0..tries).find_map(|failures| {
            thread::sleep(PAUSE * failures);
            let script = self.tools.run("scontrol", &arguments).ok();
            script.filter(|script| !script.is_empty())
        })
    }
}
