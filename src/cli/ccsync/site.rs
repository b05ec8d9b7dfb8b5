//! Finds the settings of the service on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::{
    cli::exit::{Exit, OrExit},
    config::{
        Token,
        knobs::{
            Knobs, {self},
        },
        settings::Settings,
    },
    htcondor::{pool::Pool, tools::config_val},
    ledger::Ledger,
    scheduler::Scheduler,
    slurm::{
        cluster::Cluster,
        tools::controller::{
            Controller, {self},
        },
    },
    sys::{command::Tools, state_dir},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "condor")]
    Htcondor,
    Slurm,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Finding the settings")]
pub struct Arguments {
    /// The scheduler, on a machine that is set up for both
    #[arg(long, global = true, ignore_case = true)]
    scheduler: Option<Kind>,
    /// The configuration of slurm-sync [default: /etc/ccsync/slurm-sync.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this state directory instead of the configured one
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Clone)]
pub enum Configured {
    Condor(Box<knobs::Config>, Knobs),
    Slurm(Box<crate::config::toml_file::Config>),
}

#[derive(Clone)]
pub struct Site {
    pub settings: Settings,
    pub configured: Configured,
}

impl Arguments {
    /// The package installs a configuration for both, so what counts is which one names a server.
    fn choose(&self, knobs: Option<&Knobs>) -> Result<Kind> {
        let has = |knob: &str| {
            knobs
                .and_then(|knobs| knobs.get(knob))
                .is_some_and(|value| !value.is_empty())
        };
        let slurm = Path::new(crate::config::toml_file::DEFAULT_FILE)
            .exists()
            .then(|| crate::config::toml_file::Config::load(None));
        let slurm_has_url = slurm
            .as_ref()
            .is_some_and(|config| config.as_ref().map_or(true, |config| config.url.is_some()));
        let has_slurm = || controller::client_release(&Tools::default()).is_ok();
        let state_dir = self.state_dir.as_deref();
        match (has("CCSYNC_URL"), slurm_has_url) {
            _ if knobs.is_some()
                && state_dir.is_some_and(|directory| directory.join(state_dir::SPOOL).exists()) =>
            {
                Ok(Kind::Htcondor)
            }
            _ if state_dir.is_some() => Ok(Kind::Slurm),
            (true, true) => bail!(
                Exit::Usage
                    .saying("both HTCondor and Slurm are set up here: choose one with --scheduler")
            ),
            (true, false) => Ok(Kind::Htcondor),
            (false, false)
                if knobs.is_some() && (has("PLUGINS") || slurm.is_none() || !has_slurm()) =>
            {
                Ok(Kind::Htcondor)
            }
            (false, _) => Ok(Kind::Slurm),
        }
    }

    fn configured(&self) -> Result<Configured> {
        let named = self.scheduler.or(self.config.as_ref().map(|_| Kind::Slurm));
        if named != Some(Kind::Slurm) {
            let knobs = config_val::read(&Tools::default());
            if named.map_or_else(|| self.choose(knobs.as_ref().ok()), Ok)? == Kind::Htcondor {
                return knobs
                    .map(|knobs| Configured::Condor(Box::new(knobs::Config::read(&knobs)), knobs));
            }
        }
        Ok(Configured::Slurm(Box::new(
            crate::config::toml_file::Config::load(self.config.as_deref())?,
        )))
    }
}

impl Site {
    /// From here on, root is the service's user.
    pub fn find(arguments: &Arguments) -> Result<Self> {
        let site = Self::read(arguments)?;
        state_dir::become_its_user(&site.settings.state_dir)?;
        Ok(site)
    }

    /// For a caller that leaves the state directory alone.
    pub fn read(arguments: &Arguments) -> Result<Self> {
        let configured = arguments.configured().or_exit(Exit::Config)?;
        let mut settings = match &configured {
            Configured::Condor(config, _) => config.settings.clone(),
            Configured::Slurm(config) => config.settings.clone(),
        };
        settings.state_dir = arguments.state_dir.clone().unwrap_or(settings.state_dir);
        Ok(Self {
            settings,
            configured,
        })
    }

    /// Fills in `settings.server`, which may take a question to Slurm.
    pub fn with_server(mut self) -> Result<Self> {
        if let Configured::Slurm(config) = &self.configured {
            let from_slurm = |settings: &Settings| Ok(Controller::ask(&settings.tools)?.cluster);
            self.settings.server = config
                .clone()
                .with_server(from_slurm)
                .or_exit(Exit::Config)?
                .settings
                .server;
        }
        Ok(self)
    }

    pub fn token(&self) -> Option<&Token> {
        match &self.configured {
            Configured::Condor(..) => self.settings.server.as_ref().map(|server| &server.token),
            Configured::Slurm(config) => config.token.as_ref(),
        }
    }

    pub fn has_server(&self) -> bool {
        self.settings.server.is_some()
            || matches!(&self.configured, Configured::Slurm(config) if config.url.is_some())
    }

    pub fn scheduler(&self) -> Box<dyn Scheduler> {
        match &self.configured {
            Configured::Condor(config, _) => Box::new(Pool::new(&knobs::Config {
                settings: self.settings.clone(),
                ..*config.clone()
            })),
            Configured::Slurm(config) => Box::new(Cluster::new(config)),
        }
    }

    pub fn ledger(&self) -> Result<Ledger> {
        let directory = &self.settings.state_dir;
        let missing = || {
            format!(
                "there is no ledger in {}: no service has run there yet; see --state-dir",
                directory.display()
            )
        };
        Ledger::open(directory)?.ok_or_else(|| Exit::NoInput.saying(missing()))
    }
}
