//! Finds the scheduler and the settings of the service on this machine.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    rc::Rc,
};

use base::{
    config::{
        Settings, file,
        knobs::{self, Knobs},
        public,
        schema::URL_KNOB,
    },
    exit::{Abort, Exit, Result},
    model::{Binding, Origin, Source, WrittenId},
    sys::{command::Tools, state_dir, text::excerpt, time, users},
};
use htcondor::{Schedd, tools::config_val};
use ledger::{
    Ledger,
    scheduler::{self, Scheduler, ServiceState, Sighting},
};
use service::status;
use slurm::{Cluster, tools::controller};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "condor")]
    Htcondor,
    Slurm,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Finding the settings")]
pub struct Arguments {
    /// The scheduler, on a machine that is set up for both
    #[arg(long, global = true, ignore_case = true)]
    scheduler: Option<Kind>,
    /// Slurm only: the configuration of slurm-sync [default: /etc/ccsync/slurm-sync.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// HTCondor only: for a further schedd on this machine, the name after its -local-name
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "config")]
    local_name: Option<String>,
    /// Slurm only: cover only this one of the clusters that slurm-sync serves
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Use this state directory instead of the configured one
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("both HTCondor and Slurm are set up here: choose one with --scheduler")]
    Ambiguous,
    #[error("{0:#}")]
    Unreadable(anyhow::Error),
}

impl From<NotFound> for Abort {
    fn from(error: NotFound) -> Self {
        match error {
            NotFound::Ambiguous => Exit::Usage.saying(error),
            NotFound::Unreadable(_) => Exit::Config.saying(error),
        }
    }
}

/// What the default file of `slurm-sync` shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SlurmFile {
    Missing,
    /// As the package installs it.
    WithoutServer,
    /// It names a server, or somebody has broken it in the attempt.
    InUse,
}

impl SlurmFile {
    fn look() -> Self {
        if !Path::new(file::DEFAULT_PATH).exists() {
            return Self::Missing;
        }
        match file::load(None) {
            Ok(Settings { url: None, .. }) => Self::WithoutServer,
            _ => Self::InUse,
        }
    }
}

/// `None` for one that has not been used.
fn kind_of_state_dir(directory: &Path) -> Option<Kind> {
    if directory.join(state_dir::SPOOL).exists() {
        return Some(Kind::Htcondor);
    }
    if directory.join(state_dir::CLUSTERS).exists() {
        return Some(Kind::Slurm);
    }
    let origin = users::with_files_of(state_dir::user_of(directory), || {
        Ok(Ledger::open(directory)
            .ok()
            .flatten()
            .and_then(|ledger| ledger.origin().ok()?))
    });
    Some(match origin.ok()?? {
        Origin::Condor { .. } => Kind::Htcondor,
        Origin::Slurm => Kind::Slurm,
    })
}

impl Arguments {
    /// Whether these are the settings that the installed service has.
    pub fn are_the_usual(&self) -> bool {
        self.config.is_none() && self.state_dir.is_none()
    }

    /// With the file that the service has left for users, if they may not read its own, or cannot know where that is.
    pub fn for_any_user(&self) -> Self {
        let own_file = self
            .config
            .as_deref()
            .unwrap_or(Path::new(file::DEFAULT_PATH));
        let is_denied =
            File::open(own_file).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let is_not_in_use = self.config.is_none() && SlurmFile::look() != SlurmFile::InUse;
        let public_file = Path::new(public::PATH);
        let is_for_slurm = self.scheduler != Some(Kind::Htcondor) && self.local_name.is_none();
        let mut arguments = self.clone();
        if is_for_slurm
            && (is_denied || is_not_in_use)
            && public_file.exists()
            && users::effective_uid() != users::ROOT
        {
            arguments.config = Some(public_file.into());
        }
        arguments
    }

    /// On a machine with HTCondor. The package installs a configuration for both, so what counts
    /// is which one names a server.
    fn choose(&self, knobs: &Knobs) -> std::result::Result<Kind, NotFound> {
        if let Some(kind) = self.state_dir.as_deref().and_then(kind_of_state_dir) {
            return Ok(kind);
        }
        let is_set = |knob| knobs::value_of(knobs, knob).is_some();
        let has_slurm = || controller::client_release(&Tools::default()).is_ok();
        match (is_set(URL_KNOB), SlurmFile::look()) {
            (true, SlurmFile::InUse) => Err(NotFound::Ambiguous),
            (false, SlurmFile::InUse) => Ok(Kind::Slurm),
            (false, SlurmFile::WithoutServer) if !is_set("PLUGINS") && has_slurm() => {
                Ok(Kind::Slurm)
            }
            _ => Ok(Kind::Htcondor),
        }
    }

    fn htcondor_site(&self, knobs: Knobs) -> Site {
        let mut reading = knobs::read(&knobs);
        self.apply_to(&mut reading.settings);
        Site {
            settings: reading.settings.clone(),
            scheduler: Rc::new(Schedd::new(knobs, reading)),
        }
    }

    fn slurm_site(&self) -> std::result::Result<Site, NotFound> {
        let mut settings = file::load(self.config.as_deref()).map_err(NotFound::Unreadable)?;
        self.apply_to(&mut settings);
        Ok(Site {
            scheduler: Rc::new(Cluster::new(&settings)),
            settings,
        })
    }

    /// With the flags that have led to the settings.
    fn invocation(&self) -> String {
        let path = |path: &PathBuf| path.display().to_string();
        let flags = [
            (
                "scheduler",
                self.scheduler
                    .map(|kind| format!("{kind:?}").to_lowercase()),
            ),
            ("config", self.config.as_ref().map(path)),
            ("local-name", self.local_name.clone()),
            ("state-dir", self.state_dir.as_ref().map(path)),
        ];
        let mut words = String::from("ccsync");
        for (flag, value) in flags {
            words.extend(value.map(|value| {
                format!(" --{flag} {}", shlex::try_quote(&value).unwrap_or_default())
            }));
        }
        words
    }

    fn apply_to(&self, settings: &mut Settings) {
        settings.invocation = self.invocation();
        if let Some(directory) = &self.state_dir {
            settings.state_dir = directory.clone();
        }
    }
}

#[derive(Clone)]
pub struct Site {
    pub settings: Settings,
    pub scheduler: Rc<dyn Scheduler>,
}

impl Site {
    /// For a caller that leaves the state directory alone.
    pub fn read(arguments: &Arguments) -> std::result::Result<Self, NotFound> {
        let ask_htcondor = || {
            config_val::read(&Tools::default(), arguments.local_name.as_deref())
                .map_err(NotFound::Unreadable)
        };
        match arguments.scheduler {
            Some(Kind::Htcondor) => Ok(arguments.htcondor_site(ask_htcondor()?)),
            Some(Kind::Slurm) => arguments.slurm_site(),
            None if arguments.local_name.is_some() => Ok(arguments.htcondor_site(ask_htcondor()?)),
            None if arguments.config.is_some() => arguments.slurm_site(),
            None => match ask_htcondor() {
                Ok(knobs) if arguments.choose(&knobs)? == Kind::Htcondor => {
                    Ok(arguments.htcondor_site(knobs))
                }
                _ => arguments.slurm_site(),
            },
        }
    }

    /// Completes `settings.server()`, which may take a question to the scheduler.
    pub fn with_server(mut self) -> scheduler::Result<Self> {
        self.settings.cluster = self.scheduler.cluster_on_server()?;
        Ok(self)
    }

    /// For a command that can do without the server. A login node has no token, and the scheduler may be down.
    pub fn with_cluster_name(mut self) -> Self {
        self.settings.cluster = match self.scheduler.cluster_on_server() {
            Ok(name) => name,
            Err(_) => self
                .settings
                .cluster
                .take()
                .or_else(|| self.scheduler.source().ok()),
        };
        self
    }

    /// What the scheduler alone knows of a job.
    pub fn look_for(&self, id: WrittenId) -> scheduler::Result<Vec<Sighting>> {
        let mut binding = Binding::default();
        binding.rename(Source::Told(self.scheduler.source()?), time::now());
        self.scheduler.look_for(&binding, id)
    }

    /// Fails if another scheduler answers than the ledger's. A user who cannot see the ledger is not held to it.
    pub fn own_scheduler(&self) -> Result<&dyn Scheduler> {
        if let Ok(Some(ledger)) = Ledger::open(&self.settings.state_dir) {
            let source = Source::Told(self.scheduler.source()?);
            ledger
                .binding()?
                .admit(source, time::now())
                .map_err(|other| Exit::Config.saying(other))?;
        }
        Ok(&*self.scheduler)
    }

    /// For `--cluster` where there is only one.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let is_it = |own: &str| own.eq_ignore_ascii_case(name.trim());
        if self.settings.cluster.as_deref().is_some_and(is_it) || is_it(&self.scheduler.source()?) {
            return Ok(());
        }
        Err(Exit::Usage.saying(format!(
            "{} is not the cluster that slurm-sync serves",
            excerpt(name)
        )))
    }

    pub fn service_state(&self) -> ServiceState {
        if state_dir::is_locked(&self.settings.state_dir) {
            ServiceState::Running
        } else {
            ServiceState::Stopped
        }
    }

    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::open(&self.settings.state_dir)?
            .ok_or_else(|| Exit::NoInput.saying(status::no_ledger(&self.settings)))
    }
}
