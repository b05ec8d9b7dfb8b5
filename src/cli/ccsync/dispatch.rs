//! How a command that changes the ledger gets its changes to the server.

use std::{
    fs::File,
    thread,
    time::{Duration, Instant},
};

use super::site::Site;
use crate::{
    cli::exit::{Exit, OrExit, Result},
    cockpit::{Http, sender::Sender},
    ledger::{Ledger, Topic},
    service::delivery,
    sys::{state_dir, time},
};

/// A problem from before may be over, and the service tries again within 16 s.
const GRACE_FOR_THE_SERVICE: Duration = Duration::from_secs(20);

/// Who holds the state directory's lock, and so may deliver.
enum Deliverer {
    Service,
    ThisCommand {
        /// `None` if no server is configured.
        sender: Option<Box<Sender<Http>>>,
        _lock: File,
    },
}

pub struct Dispatch<'a> {
    site: &'a Site,
    pub ledger: Ledger,
    deliverer: Deliverer,
}

impl<'a> Dispatch<'a> {
    pub fn open(site: &'a Site) -> Result<Self> {
        site.scheduler.check_numbering()?;
        let directory = &site.settings.state_dir;
        let Some(lock) = state_dir::lock(directory).or_exit(Exit::Io)? else {
            return Ok(Self {
                site,
                ledger: site.ledger()?,
                deliverer: Deliverer::Service,
            });
        };
        let ledger = Ledger::open_or_create(directory, time::now())?;
        let sender = delivery::sender(&site.settings)?.map(Box::new);
        Ok(Self {
            site,
            ledger,
            deliverer: Deliverer::ThisCommand {
                sender,
                _lock: lock,
            },
        })
    }

    pub fn service_runs(&self) -> bool {
        matches!(self.deliverer, Deliverer::Service)
    }

    /// Delivers what is due, or waits for the service to do so.
    pub fn deliver(&mut self) -> Result<()> {
        match &mut self.deliverer {
            Deliverer::ThisCommand {
                sender: Some(sender),
                ..
            } => Ok(delivery::deliver_now(sender, &mut self.ledger)?),
            Deliverer::Service if self.site.settings.server().is_some() => self.wait_for_service(),
            _ => Ok(()),
        }
    }

    fn wait_for_service(&self) -> Result<()> {
        // Runs that come later are not ours to wait for, or a busy site would keep us for ever.
        let Some(last) = self.ledger.unfinished()?.iter().map(|run| run.row).max() else {
            return Ok(());
        };
        let began = Instant::now();
        while self
            .ledger
            .due(time::now(), 1)?
            .first()
            .is_some_and(|entry| entry.row <= last)
        {
            if began.elapsed() > GRACE_FOR_THE_SERVICE
                && let Some(problem) = self.ledger.problem(Topic::Delivery)?
            {
                return Err(delivery::waiting(&problem).into());
            }
            if !state_dir::is_locked(&self.site.settings.state_dir) {
                return Err(delivery::waiting("the service has stopped").into());
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}
