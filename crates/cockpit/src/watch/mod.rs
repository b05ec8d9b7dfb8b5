//! Which running jobs leave cards or cores idle. `window` asks for the last hour of all nodes, and `verdict` judges each job.

mod verdict;
mod window;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use base::config::{Holder, Server, Settings};

pub use self::verdict::{Card, Verdict, WatchedJob};
use self::window::{Nodes, Window};
use crate::{Api, Connection, Dialect, Failure, ServerJob, hardware::topology::Topology};

const JOBS_FETCHED_TOGETHER: usize = 100;

/// What only the scheduler knows of the jobs that must not be judged.
#[derive(Default)]
pub struct Unjudged {
    /// By the scheduler's id.
    pub suspended: HashSet<String>,
    pub hosts_with_divided_gpus: HashSet<String>,
}

pub struct Watcher {
    /// With the bridge's token, which the routes for jobs need.
    jobs: Api<Connection>,
    /// With the watch token.
    series: Api<Connection>,
}

/// For a site without the watch token.
pub fn how_to_switch_on() -> String {
    format!(
        "finding idle jobs needs the watch token, which reads running jobs' metrics: {}; then name that file in watch_token_file or CCSYNC_WATCH_TOKEN_FILE",
        Holder::Watch.how_to_make_a_token()
    )
}

/// The cards that more than one running job holds, by host and id.
fn cards_held_twice(jobs: &[ServerJob]) -> HashSet<(String, String)> {
    let mut holders: HashMap<(&str, &str), u32> = HashMap::new();
    for node in jobs.iter().flat_map(|job| &job.content.resources) {
        for card in &node.accelerators {
            *holders.entry((&node.hostname, card)).or_default() += 1;
        }
    }
    holders.retain(|_, count| *count > 1);
    holders
        .into_keys()
        .map(|(host, card)| (host.into(), card.into()))
        .collect()
}

impl Watcher {
    /// `None` without a server, or without the watch token.
    pub fn connect(settings: &Settings) -> Option<Self> {
        let server = settings.server()?;
        let token = settings.token_of(Holder::Watch)?;
        Some(Self {
            jobs: Api::connect(&server),
            series: Api::connect(&Server { token, ..server }),
        })
    }

    /// Older servers cannot give a window of each card.
    pub fn is_supported(&mut self) -> Result<bool, Failure> {
        Ok(self.jobs.dialect()? == Dialect::From15)
    }

    fn topology(&mut self, now: i64) -> Result<Arc<Topology>, Failure> {
        if !self.is_supported()? {
            return Err(Failure::Refused(
                "finding idle jobs needs ClusterCockpit 1.5 or later".into(),
            ));
        }
        self.jobs.topology(now)
    }

    /// Judges every running job of the cluster by the last `seconds`.
    pub fn look(
        &mut self,
        seconds: i64,
        unjudged: &Unjudged,
        now: i64,
    ) -> Result<Vec<WatchedJob>, Failure> {
        let cluster = self.jobs.cluster().to_owned();
        let jobs = self.jobs.running_jobs(&cluster)?;
        self.judge(jobs, Nodes::All, seconds, unjudged, now)
    }

    /// The same for one job.
    pub fn look_at(
        &mut self,
        job: &ServerJob,
        seconds: i64,
        unjudged: &Unjudged,
        now: i64,
    ) -> Result<Option<WatchedJob>, Failure> {
        let nodes = match &job.content.resources[..] {
            [only] => Nodes::Like(&only.hostname),
            _ => Nodes::All,
        };
        Ok(self
            .judge(vec![job.clone()], nodes, seconds, unjudged, now)?
            .pop())
    }

    fn judge(
        &mut self,
        jobs: Vec<ServerJob>,
        nodes: Nodes,
        seconds: i64,
        unjudged: &Unjudged,
        now: i64,
    ) -> Result<Vec<WatchedJob>, Failure> {
        let topology = self.topology(now)?;
        let mut window = Window::new(&topology, seconds, now);
        window.fetch_for(&mut self.series, &jobs, nodes)?;
        let shared_cards = cards_held_twice(&jobs);
        let mut watched = Vec::from_iter(
            jobs.into_iter()
                .map(|job| WatchedJob::new(job, &window, &shared_cards)),
        );

        // Only the metadata tell whose a job is and what it shares. With its script, they are too large to list for all.
        let mut doubtful = Vec::from_iter(
            watched
                .iter_mut()
                .filter(|one| one.verdict.needs_attention()),
        );
        for some in doubtful.chunks_mut(JOBS_FETCHED_TOGETHER) {
            let whole_jobs = self.jobs.jobs_at(some.iter().map(|one| one.job.row));
            for (one, whole) in some.iter_mut().zip(whole_jobs) {
                match whole {
                    Ok(whole) => one.reconsider(whole, unjudged),
                    Err(outage @ Failure::Outage(..)) => return Err(outage),
                    Err(_) => one.verdict = Verdict::Unreadable,
                }
            }
        }
        watched.retain(|one| one.job.is_running() && !one.job.is_no_run());
        Ok(watched)
    }

    /// From 0 to 1, by host and id, for the cards that were measured in the last `seconds`.
    pub fn recent_gpu_loads(
        &mut self,
        hosts: &[&str],
        seconds: i64,
        now: i64,
    ) -> Result<HashMap<(String, String), f64>, Failure> {
        let topology = self.topology(now)?;
        let mut window = Window::new(&topology, seconds, now);
        window.fetch_cards(&mut self.series, hosts, Nodes::All)?;
        Ok(window.gpu_loads())
    }
}
