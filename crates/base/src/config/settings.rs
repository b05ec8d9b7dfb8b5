//! What a site can choose, whatever it was read from.

use std::{path::PathBuf, time::Duration};

use log::LevelFilter;
use regex_lite::Regex;

use super::{
    Holder, NatsSettings, NoticeSettings, Token,
    clusters::{Clusters, Sections},
};
use crate::{
    model::{
        Field, Ignore, JobName, Masks, Node, Origin, Redaction, Scripts, hostlist::short_name,
    },
    sys::{command::Tools, state_dir::Fingerprint},
};

pub const SHORTEST_WASTE: i64 = 300;

#[derive(Clone, Debug)]
pub struct Settings {
    pub origin: Origin,
    pub state_dir: PathBuf,

    /// Without it, runs are recorded and wait.
    pub url: Option<String>,
    pub token_file: Option<PathBuf>,
    pub inline_token: Option<Token>,
    /// The token that reads the series of running jobs.
    pub watch_token_file: Option<PathBuf>,
    /// The token that the nodes get. It only writes metrics.
    pub collector_token_file: Option<PathBuf>,
    /// The cluster's name in ClusterCockpit.
    pub cluster: Option<String>,
    /// Runs are recorded, and nothing is sent or published.
    pub is_read_only: bool,
    pub tls: TlsFiles,
    pub timeout: Duration,
    pub parallel_requests: usize,
    pub nats: NatsSettings,
    pub gpu_map: Option<PathBuf>,
    /// GPU ids by index, for the hosts that match. The first match counts, and the map comes first.
    pub gpu_patterns: Vec<(Regex, Vec<String>)>,
    pub topology: Option<PathBuf>,
    pub host_names: HostNames,
    pub job_name: JobName,
    /// For HTCondor, the command with its arguments.
    pub sends_scripts: bool,
    pub masks: Masks,
    pub tag_runs: bool,
    /// After this time a stop goes out though no listing has shown its job. Without it, none does.
    pub chosen_commit_wait: Option<Duration>,
    pub default_project: String,
    pub ignore: Ignore,

    pub keep_days: u32,
    /// In seconds. A shorter run wastes nothing that counts.
    pub shortest_waste: i64,
    /// Zero switches it off.
    pub reconcile_interval: Duration,
    pub chosen_node_state_interval: Option<Duration>,
    pub metrics_file: Option<PathBuf>,
    pub log_level: LevelFilter,
    pub notices: NoticeSettings,
    pub tools: Tools,

    pub htcondor: HtcondorSettings,
    pub slurm: SlurmSettings,
    /// How a command that a message advises begins, so that it finds these settings.
    pub invocation: String,
    /// It tells whether a service has other settings.
    pub fingerprint: Fingerprint,
    /// The one that they were read from, for Slurm.
    pub file: PathBuf,
    /// Those in the adapter's file that mean nothing to us.
    pub unused_keys: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct HtcondorSettings {
    pub partition: String,
    pub project_attribute: Option<String>,
    /// Machine resources, beside `GPUs`, that are GPUs.
    pub gpu_resources: Vec<String>,
    pub machine_attributes: MachineAttributes,

    pub metadata_attributes: Vec<String>,
    pub tag_attributes: Vec<String>,
    pub log: Option<PathBuf>,
    pub program: Option<PathBuf>,
    pub queue_log: PathBuf,
}

/// What the schedd copies from the slot into a job's ad at each match, and keeps the owner from changing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MachineAttributes {
    pub cpu_ids: bool,
    pub gpu_addresses: bool,
}

#[derive(Clone, Debug)]
pub struct SlurmSettings {
    pub clusters: Clusters,
    pub sections: Sections,
    /// The one among `clusters` that these settings are for.
    pub this_cluster: Option<String>,
    pub chosen_poll_interval: Option<Duration>,
    pub is_from_the_adapter: bool,
    pub details: Details,
    /// The GRES, beside `gpu`, that are GPUs.
    pub gpu_gres: Vec<String>,
    /// In bytes.
    pub script_limit: usize,
    pub asks_for_steps: bool,
    pub metadata_fields: Vec<Field>,
    pub tag_fields: Vec<Field>,
}

impl SlurmSettings {
    pub fn poll_interval(&self) -> Duration {
        self.chosen_poll_interval.unwrap_or(Duration::from_secs(5))
    }
}

/// How the scheduler's host names are spelled in ClusterCockpit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostNames {
    Short,
    #[default]
    Whole,
    /// Slurm's `NodeHostname`.
    OfTheOs,
}

impl HostNames {
    pub fn spell(self, host: &str) -> &str {
        match self {
            Self::Short => short_name(host),
            Self::Whole | Self::OfTheOs => host,
        }
    }

    pub fn of(self, node: &Node) -> &str {
        match (self, &node.hostname) {
            (Self::OfTheOs, Some(hostname)) => hostname,
            _ => self.spell(&node.host),
        }
    }
}

/// The form in which Slurm is asked for a run's details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Details {
    /// JSON where Slurm has it.
    Auto,
    Text,
}

/// PEM files, for the server and the broker alike.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    /// Without it, the key is in the certificate's file.
    pub client_key: Option<PathBuf>,
}

/// All that it takes to send a request.
#[derive(Clone, Debug)]
pub struct Server {
    /// As `base_url` gives it.
    pub url: String,
    pub cluster: String,
    pub token: Token,
    pub tls: TlsFiles,
    pub timeout: Duration,
    pub parallel_requests: usize,
    pub nats: NatsSettings,
}

impl Settings {
    /// The defaults.
    pub fn new(origin: Origin, state_dir: PathBuf) -> Self {
        Self {
            origin,
            state_dir,
            url: None,
            token_file: None,
            inline_token: None,
            watch_token_file: None,
            collector_token_file: None,
            cluster: None,
            is_read_only: false,
            tls: TlsFiles::default(),
            parallel_requests: 8,
            nats: NatsSettings::default(),
            // Above the 20 s in which the server must write its answer.
            timeout: Duration::from_secs(30),
            gpu_map: None,
            gpu_patterns: Vec::new(),
            topology: None,
            // Slurm's node names are the site's own choice, dots and all.
            host_names: match origin {
                Origin::Condor { .. } => HostNames::Short,
                Origin::Slurm => HostNames::Whole,
            },
            job_name: JobName::default(),
            sends_scripts: true,
            masks: Masks::default(),
            tag_runs: false,
            chosen_commit_wait: None,
            invocation: "ccsync".into(),
            default_project: String::new(),
            ignore: Ignore::default(),
            keep_days: 30,
            shortest_waste: SHORTEST_WASTE,
            reconcile_interval: Duration::from_secs(900),
            chosen_node_state_interval: None,
            metrics_file: None,
            log_level: LevelFilter::Info,
            notices: NoticeSettings::default(),
            tools: Tools::default(),
            htcondor: HtcondorSettings {
                partition: "main".into(),
                project_attribute: None,
                gpu_resources: Vec::new(),
                machine_attributes: MachineAttributes::default(),

                metadata_attributes: Vec::new(),
                tag_attributes: Vec::new(),
                log: None,
                program: None,
                queue_log: "/var/spool/condor/job_queue.log".into(),
            },
            slurm: SlurmSettings {
                clusters: Clusters::Own,
                sections: Sections::default(),
                this_cluster: None,
                chosen_poll_interval: None,
                is_from_the_adapter: false,
                details: Details::Auto,
                gpu_gres: Vec::new(),
                script_limit: 64 << 10,
                asks_for_steps: true,
                metadata_fields: Vec::new(),
                tag_fields: Vec::new(),
            },
            fingerprint: Fingerprint::new(),
            file: PathBuf::new(),
            unused_keys: Vec::new(),
        }
    }

    /// A program says them once.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let keys = self.unused_keys.iter();
        keys.map(|key| format!("{}: the key {key} is not used", self.file.display()))
    }

    pub fn token(&self) -> Option<Token> {
        match &self.token_file {
            Some(path) => Some(Token::File(path.clone())),
            None => self.inline_token.clone(),
        }
    }

    pub fn token_of(&self, holder: Holder) -> Option<Token> {
        match holder {
            Holder::Bridge => self.token(),
            Holder::Watch => self.watch_token_file.clone().map(Token::File),
            Holder::Collectors => self.collector_token_file.clone().map(Token::File),
        }
    }

    /// What is taken out of a run before it reaches the ledger.
    pub fn redaction_for_the_ledger(&self) -> Redaction {
        Redaction::new(&self.masks, Scripts::Kept)
    }

    /// `None` unless the URL, the cluster and the token are all known.
    pub fn server(&self) -> Option<Server> {
        Some(Server {
            url: self.url.clone()?,
            cluster: self.cluster.clone()?,
            token: self.token()?,
            tls: self.tls.clone(),
            parallel_requests: self.parallel_requests,
            nats: self.nats.clone(),
            timeout: self.timeout,
        })
    }

    /// Whether the scheduler says which CPUs each run has.
    pub fn expects_cpu_ids(&self) -> bool {
        self.origin == Origin::Slurm || self.htcondor.machine_attributes.cpu_ids
    }

    /// The time within which the server should list a start.
    pub fn commit_wait(&self) -> Duration {
        self.chosen_commit_wait.unwrap_or(Duration::from_secs(300))
    }

    /// Zero switches the reports off.
    pub fn node_state_interval(&self) -> Duration {
        // A pool's schedds all see the same nodes, so only the first reports on them.
        let default = match self.origin.submit_id() {
            None | Some(0) => Duration::from_secs(60),
            Some(_) => Duration::ZERO,
        };
        self.chosen_node_state_interval.unwrap_or(default)
    }
}
