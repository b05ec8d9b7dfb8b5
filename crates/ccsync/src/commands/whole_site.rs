//! `--site`: the records of every source, from the server in place of a ledger.

use std::{collections::VecDeque, ops::Range};

use base::{
    exit::{Exit, Result},
    sys::{
        text::counted,
        time::{self, DAY},
    },
};
use cockpit::{Api, Connection, ServerJob, Walk};
use indicatif::ProgressBar;
use reports::usage::Reader;

use super::{our_records::unavailable, progress, site::Site};

/// The server finds jobs only by their start. Those that reach into a period are looked for this long before it.
const LOOK_BACK: i64 = 92 * DAY;
pub const ALL_CLUSTERS: &str = "all";

#[derive(Clone, Default, clap::Args)]
pub struct Flag {
    /// Read ClusterCockpit instead of the ledger, to cover every schedd of the cluster; name a cluster, or all [default: this machine's]
    #[arg(id = "site", long = "site", value_name = "CLUSTER", num_args = 0..=1, default_missing_value = "")]
    pub cluster: Option<String>,
}

struct OfCluster {
    name: String,
    walk: Walk,
    /// How far before the period the walks have begun.
    look_back: i64,
    /// In seconds, of the jobs that were seen.
    longest: i64,
}

/// Each job that ran in a period, cluster by cluster. It ends after an error.
pub struct Records {
    api: Api<Connection>,
    pub url: String,
    period: Range<i64>,
    clusters: VecDeque<OfCluster>,
    page: VecDeque<ServerJob>,
    bar: ProgressBar,
    now: i64,
}

impl Records {
    /// `cluster` is empty for the machine's own.
    pub fn open(site: &Site, cluster: &str, period: Range<i64>) -> Result<Self> {
        let mut settings = site.settings.clone();
        match cluster {
            "" => settings = site.clone().with_server()?.settings,
            name => settings.cluster = Some(name.into()),
        }
        let server = settings.server().ok_or_else(|| {
            Exit::Config
                .saying("--site needs the server's URL and the bridge's token; run ccsync check")
        })?;
        let mut api = Api::connect(&server);
        let mut names = api.cluster_names().map_err(unavailable)?;
        if names.contains(&server.cluster) {
            names = vec![server.cluster.clone()];
        } else if cluster != ALL_CLUSTERS {
            return Err(Exit::Usage.saying(format!(
                "the server has no cluster {}, only {}",
                server.cluster,
                names.join(", ")
            )));
        }
        let now = time::now();
        let period = period.start..period.end.min(now + 1);
        let mut clusters = VecDeque::new();
        for name in names {
            let running = api.running_jobs(&name).map_err(unavailable)?;
            let longest = running
                .iter()
                .map(|job| now - job.start_time)
                .max()
                .unwrap_or(0);
            // ClusterCockpit takes 0 for no limit.
            let walk = Walk::new(
                &name,
                (period.start - LOOK_BACK).max(1)..=(period.end - 1).max(1),
            );
            clusters.push_back(OfCluster {
                name,
                walk,
                look_back: LOOK_BACK,
                longest,
            });
        }
        Ok(Self {
            api,
            url: server.url,
            period,
            clusters,
            page: VecDeque::new(),
            bar: progress::bar_in_percent(),
            now,
        })
    }

    fn show_progress(&self, start: i64) {
        if self.bar.length().is_none() {
            self.bar.set_length((self.period.end - start).max(1) as u64);
        }
        let left = (self.period.end - start).max(0) as u64;
        self.bar
            .set_position(self.bar.length().unwrap_or(0).saturating_sub(left));
    }

    /// Returns whether there can be more.
    fn fetch(&mut self) -> Result<bool> {
        let Some(cluster) = self.clusters.front_mut() else {
            return Ok(false);
        };
        if let Some(mut jobs) = cluster.walk.next_page(&mut self.api).map_err(unavailable)? {
            jobs.sort_by_key(|job| (job.start_time, job.row));
            let end_of = |job: &ServerJob| job.ending().map_or(self.now, |end| end.time);
            for job in &jobs {
                cluster.longest = cluster.longest.max(end_of(job) - job.start_time);
            }
            if let Some(job) = jobs.first() {
                self.show_progress(job.start_time);
            }
            jobs.retain(|job| end_of(job) >= self.period.start && !job.is_no_run());
            self.page = jobs.into();
            return Ok(true);
        }
        let (name, jobs) = (&cluster.name, counted(cluster.walk.unreadable(), "job"));
        if cluster.walk.has_given_up() {
            return Err(Exit::Unavailable.saying(format!("the server cannot list at least {jobs} of cluster {name}, because their files are missing from its archive; choose a later period")));
        }
        if cluster.walk.unreadable() > 0 {
            log::warn!(
                "this leaves out {jobs} of cluster {name} that the server cannot list, because of missing files in its archive; its log names them"
            );
        }
        let searched_from = self.period.start - cluster.look_back;
        if 2 * cluster.longest > cluster.look_back && searched_from > 1 {
            cluster.look_back = 2 * cluster.longest;
            cluster.walk = Walk::new(
                name,
                (self.period.start - cluster.look_back).max(1)..=searched_from - 1,
            );
        } else {
            self.clusters.pop_front();
            self.bar.unset_length();
        }
        Ok(true)
    }

    pub fn read_into(self, reader: &mut Reader) -> Result<()> {
        let url = self.url.clone();
        for job in self {
            reader.add_record(&job?, &url);
        }
        Ok(())
    }
}

impl Iterator for Records {
    type Item = Result<ServerJob>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.page.is_empty() {
            match self.fetch() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => {
                    self.clusters.clear();
                    return Some(Err(error));
                }
            }
        }
        self.page.pop_front().map(Ok)
    }
}
