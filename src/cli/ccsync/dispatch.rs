//! How a command that changes the ledger gets its changes to the server.
//!
//! Whoever holds the state directory's lock may deliver. A command takes it for a second at a time,
//! so that the service can start meanwhile, and leaves the work to a service that has.

use std::{
    ops::ControlFlow,
    thread,
    time::{Duration, Instant},
};

use super::site::Site;
use crate::{
    cli::exit::{Exit, OrExit, Result},
    cockpit::{Connection, sender::Sender},
    ledger::{Ledger, Topic},
    model::Source,
    service,
    service::{delivery, delivery::OneOff},
    sys::{state_dir, time},
};

/// A problem from before may be over, and the service tries again within 16 s.
const GRACE_FOR_THE_SERVICE: Duration = Duration::from_secs(20);
/// Long enough for a starting service to take the lock.
const PAUSE: Duration = Duration::from_millis(40);

pub struct Dispatch<'a> {
    site: &'a Site,
    pub ledger: Ledger,
    /// Made when it is first needed.
    sender: Option<Sender<Connection>>,
}

impl<'a> Dispatch<'a> {
    pub fn open(site: &'a Site) -> Result<Self> {
        site.scheduler.check_numbering()?;
        let directory = &site.settings.state_dir;
        let ledger = match state_dir::lock(directory).or_exit(Exit::Io)? {
            Some(_lock) => Ledger::open_or_create(directory, time::now())?,
            None => site.ledger()?,
        };
        if ledger.has_an_older_format()? {
            let restart = site.scheduler.checks(false).restart_command();
            return Err(Exit::TryLater.saying(format!(
                "an older version of ccsync is still using the ledger; first run: {restart}"
            )));
        }
        Ok(Self {
            site,
            ledger,
            sender: None,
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
    pub fn deliver(&mut self) -> Result<()> {
        if self.site.settings.server().is_none() {
            return Ok(());
        }
        if self.ledger.binding()?.source().is_none() {
            self.prove_source()?;
        }
        // Runs that come later are not ours to wait for, or a busy site would keep us for ever.
        let Some(last) = self.ledger.last_due()? else {
            return Ok(());
        };
        let began = Instant::now();
        let mut own_delivery = OneOff::default();
        loop {
            let step = match state_dir::lock(&self.site.settings.state_dir).or_exit(Exit::Io)? {
                Some(_lock) => self.send(&mut own_delivery)?,
                None => self.watch_service(last, began)?,
            };
            if step.is_break() {
                return self.amend();
            }
            if self.ledger.has_due()? {
                thread::sleep(PAUSE);
            }
        }
    }

    /// A service does this by itself.
    fn amend(&mut self) -> Result<()> {
        if let (Some(server), Some(_)) = (self.site.settings.server(), &self.sender) {
            service::amend(&server)(&mut self.ledger)?;
        }
        Ok(())
    }

    fn send(&mut self, own_delivery: &mut OneOff) -> Result<ControlFlow<()>> {
        if self.sender.is_none() {
            self.sender = delivery::sender(&self.site.settings)?;
        }
        match &mut self.sender {
            Some(sender) => Ok(own_delivery.step(sender, &mut self.ledger)?),
            None => Ok(ControlFlow::Break(())),
        }
    }

    fn watch_service(&self, last_row: i64, began: Instant) -> Result<ControlFlow<()>> {
        if self
            .ledger
            .due(time::now(), 1)?
            .first()
            .is_none_or(|entry| entry.row > last_row)
        {
            return Ok(ControlFlow::Break(()));
        }
        if began.elapsed() > GRACE_FOR_THE_SERVICE
            && let Some(problem) = self.ledger.problem(Topic::Delivery)?
        {
            return Err(delivery::waiting(&problem).into());
        }
        Ok(ControlFlow::Continue(()))
    }
}
