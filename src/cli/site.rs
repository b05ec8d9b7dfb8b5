//! Finds the settings of the service on this machine.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    command::Tools,
    condor::{config_val, knobs::Config},
    exit::{Exit, OrExit},
    ledger::Ledger,
    settings::Settings,
    state,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Use this state directory instead of the configured one
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub struct Site {
    pub settings: Settings,
}

impl Site {
    pub fn find(arguments: &Arguments) -> Result<Self> {
        let knobs = config_val::read(&Tools::default())
            .or_else(|error| arguments.state_dir.as_ref().map(|_| Default::default()).ok_or(error));
        let mut settings = Config::read(&knobs.or_exit(Exit::Config)?).settings;
        settings.state_dir = arguments.state_dir.clone().unwrap_or(settings.state_dir);
        state::become_its_user(&settings.state_dir)?;
        Ok(Self { settings })
    }

    pub fn ledger(&self) -> Result<Ledger> {
        let directory = &self.settings.state_dir;
        Ledger::open(directory)?
            .ok_or_else(|| Exit::NoInput.saying(format!("there is no ledger in {} yet", directory.display())))
    }
}
