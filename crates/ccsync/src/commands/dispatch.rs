//! The ledger as a command that changes it has it, and the way of those changes to the server.

use std::io::{self, IsTerminal};

use base::{
    exit::{Exit, OrExit, Result},
    model::Source,
    sys::{state_dir, time},
};
use cockpit::Api;
use ledger::Ledger;
use service::delivery::{Handover, Lock, Until};

use super::site::Site;

pub struct Dispatch<'a> {
    site: &'a Site,
    pub ledger: Ledger,
    pub handover: Handover<'a>,
}

/// The service gets to write to the ledger between two changes of a command.
pub const RUNS_IN_A_CHANGE: usize = 500;

#[derive(clap::Args)]
#[group(skip)]
pub struct Consent {
    /// Do not ask before old runs are published on the NATS subject that is also used for live events
    #[arg(long)]
    on_events_subject: bool,
}

impl Consent {
    pub fn obtain(&self, site: &Site) -> Result<()> {
        let Some(mut server) = site.settings.server().as_ref().map(Api::connect) else {
            return Ok(());
        };
        if self.on_events_subject || site.settings.is_read_only || !site.settings.nats.is_on() {
            return Ok(());
        }
        let way = server.way().map_err(service::Error::from)?;
        if !server.hears_the_events(way) {
            return Ok(());
        }
        let danger = format!(
            "the server listens on the events' subject {}, so consumers such as cc-energy-manager would take old runs for new jobs",
            site.settings.nats.subject
        );
        if io::stdin().is_terminal() {
            eprint!("Note that {danger}. Go on? [y/N] ");
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
                return Ok(());
            }
        }
        Err(Exit::Usage.saying(format!(
            "{danger}; add --on-events-subject to continue anyway"
        )))
    }
}

impl<'a> Dispatch<'a> {
    pub fn open(site: &'a Site) -> Result<Self> {
        site.scheduler.check_numbering()?;
        let directory = &site.settings.state_dir;
        let ledger = match state_dir::lock(directory).or_exit(Exit::Io)? {
            Some(_lock) => Ledger::open_or_create(directory, time::now())?,
            None => site.ledger()?,
        };
        let restart = site.scheduler.checks(false).restart_command();
        if ledger.is_a_converted_copy() {
            return Err(Exit::TryLater.saying(format!(
                "an older version of ccsync is still using the ledger; first run: {restart}"
            )));
        }
        Ok(Self {
            site,
            ledger,
            handover: Handover::new(&site.settings, Lock::Shared, restart)?,
        })
    }

    /// Fails unless the scheduler that answers is the ledger's.
    pub fn prove_source(&mut self) -> Result<()> {
        Ok(service::admit(
            &mut self.ledger,
            Source::Told(self.site.scheduler.source()?),
        )?)
    }

    /// Delivers what is due, or waits for the service to do so.
    pub fn deliver(&mut self, until: Until) -> Result<()> {
        if self.site.settings.server().is_none() {
            return Ok(());
        }
        if self.ledger.binding()?.source().is_none() {
            self.prove_source()?;
        }
        Ok(self.handover.deliver(&mut self.ledger, until)?)
    }
}
