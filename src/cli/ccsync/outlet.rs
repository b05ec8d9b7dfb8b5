//! How a command that changes the ledger gets its changes to the server.

use std::{fs::File, thread, time::Duration};

use anyhow::{Result, bail};

use crate::{
    cli::{
        ccsync::site::{Configured, Site},
        exit::Exit,
    },
    cockpit::{Http, sender::Courier},
    ledger::{Ledger, Topic},
    service,
    sys::{state_dir, time},
};

pub struct Outlet<'a> {
    site: &'a Site,
    pub ledger: Ledger,
    /// With the state directory's lock, if no service is running.
    own_courier: Option<(Option<Courier<Http>>, File)>,
}

impl<'a> Outlet<'a> {
    pub fn open(site: &'a Site) -> Result<Self> {
        if let Configured::Condor(config, _) = &site.configured
            && !config.submit_id_is_valid
        {
            bail!(Exit::Config.saying(&config.problems[0]));
        }
        let directory = &site.settings.state_dir;
        Ok(match state_dir::lock(directory)? {
            Some(lock) => {
                let ledger = Ledger::open_or_create(directory, time::now())?;
                Self {
                    site,
                    ledger,
                    own_courier: Some((service::courier(&site.settings)?, lock)),
                }
            }
            None => Self {
                site,
                ledger: site.ledger()?,
                own_courier: None,
            },
        })
    }

    pub fn has_service(&self) -> bool {
        self.own_courier.is_none()
    }

    /// Delivers what is due, or waits for the service to do so.
    pub fn deliver(&mut self) -> Result<()> {
        match &mut self.own_courier {
            Some((Some(courier), _)) => service::deliver_now(courier, &mut self.ledger),
            None if self.site.settings.server.is_some() => self.wait_for_service(),
            _ => Ok(()),
        }
    }

    fn wait_for_service(&self) -> Result<()> {
        // Runs that come later are not ours to wait for, or a busy site would keep us for ever.
        let Some(last) = self.ledger.unfinished()?.iter().map(|run| run.row).max() else {
            return Ok(());
        };
        let began = time::now();
        while self
            .ledger
            .due(time::now(), 1)?
            .first()
            .is_some_and(|entry| entry.row <= last)
        {
            // A problem from before may be over. The service tries again within 16 s.
            let problem = self
                .ledger
                .problem(Topic::Delivery)?
                .filter(|_| time::now() - began > 20);
            let stopped = (!state_dir::is_locked(&self.site.settings.state_dir))
                .then(|| "the service has stopped".into());
            if let Some(problem) = problem.or(stopped) {
                bail!(Exit::Unavailable.saying(format!("{problem}; the runs wait in the ledger")));
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}
