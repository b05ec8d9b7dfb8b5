//! The clusters that a command covers: most often one, and otherwise all that `slurm-sync` serves.

use std::rc::Rc;

use base::{
    config::clusters::Clusters,
    exit::{Abort, Exit, OrExit, Result},
    sys::{state_dir, users},
};
use ledger::Ledger;
use slurm::{Cluster, roster::Roster};

use super::site::{Arguments, Site};

/// Where the clusters of `"all"` come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Ledgers,
    SlurmdbdToo,
}

pub struct Sites {
    /// The machine's own cluster comes first.
    pub all: Vec<Site>,
    /// For each cluster whose state directory cannot be told just now, the cause.
    pub unreachable: Vec<String>,
}

impl Sites {
    /// From here on, root is the service's user.
    pub fn find(arguments: &Arguments, reach: Reach) -> Result<Self> {
        let general = Site::read(arguments)?;
        state_dir::become_its_user(&general.settings.state_dir).or_exit(Exit::Io)?;
        Self::of(general, arguments, reach)
    }

    /// Reads each ledger with its owner's rights. Root stays root, and can write its report anywhere.
    pub fn borrow_ledgers(
        arguments: &Arguments,
        mut visit: impl FnMut(&Site, &Ledger) -> Result<()>,
    ) -> Result<()> {
        let general = Site::read(arguments)?;
        let owner = state_dir::user_of(&general.settings.state_dir);
        let read = || {
            let sites = Self::of(general, arguments, Reach::Ledgers)?;
            sites
                .ledgers()?
                .iter()
                .try_for_each(|(site, ledger)| visit(site, ledger))
        };
        users::with_files_of(owner, || Ok(read()))?
    }

    /// For a command that reads only the server. With a named cluster, it needs no scheduler.
    pub fn for_the_server(arguments: &Arguments) -> Result<Site> {
        match arguments.cluster {
            Some(_) => Self::one(arguments),
            None => Ok(Site::read(arguments)?),
        }
    }

    /// The one that `--cluster` names, else the machine's own. It leaves the user as it is.
    pub fn one(arguments: &Arguments) -> Result<Site> {
        let general = Site::read(arguments)?;
        let own = match (&general.settings.slurm.clusters, &arguments.cluster) {
            (Clusters::Own, _) | (_, Some(_)) => {
                return Self::of(general, arguments, Reach::SlurmdbdToo)
                    .map(|mut sites| sites.all.swap_remove(0));
            }
            (_, None) => Roster(&general.settings).own_cluster()?,
        };
        site_of(&general, &own)
    }

    pub fn of(general: Site, arguments: &Arguments, reach: Reach) -> Result<Self> {
        let roster = Roster(&general.settings);
        let names = match (&general.settings.slurm.clusters, &arguments.cluster) {
            (Clusters::Own, Some(name)) => {
                general.check_name(name)?;
                Vec::new()
            }
            (Clusters::Own, None) => Vec::new(),
            (_, Some(name)) => vec![roster.find(name).or_exit(Exit::Usage)?],
            (_, None) if reach == Reach::Ledgers => Vec::from_iter(roster.known()),
            (_, None) => Vec::from_iter(roster.present()),
        };
        if names.is_empty() {
            return Ok(Self {
                all: vec![general],
                unreachable: Vec::new(),
            });
        }

        let mut sites = Self {
            all: Vec::new(),
            unreachable: Vec::new(),
        };
        for name in names {
            match site_of(&general, &name) {
                Ok(site) => sites.all.push(site),
                Err(Abort::Exit(_, cause)) => sites.unreachable.push(format!(
                    "cluster {name} has no ledger yet, and cannot be asked: {cause}"
                )),
                Err(other) => return Err(other),
            }
        }
        sites
            .all
            .sort_by_key(|site| site.settings.state_dir != general.settings.state_dir);
        if sites.all.is_empty() {
            sites.check_all_were_reached()?;
        }
        Ok(sites)
    }

    pub fn check_all_were_reached(&self) -> Result<()> {
        match self.unreachable.first() {
            Some(cause) => Err(Exit::Unavailable.saying(cause)),
            None => Ok(()),
        }
    }

    /// Those that have a ledger. Fails if none has.
    pub fn ledgers(&self) -> Result<Vec<(&Site, Ledger)>> {
        let mut ledgers = Vec::new();
        for site in &self.all {
            match site.ledger() {
                Err(Abort::Exit(Exit::NoInput, cause)) if self.all.len() > 1 => {
                    log::warn!("{cause}")
                }
                ledger => ledgers.push((site, ledger?)),
            }
        }
        if ledgers.is_empty() {
            return Err(Exit::NoInput.saying("no cluster has a ledger yet"));
        }
        Ok(ledgers)
    }
}

fn site_of(general: &Site, cluster: &str) -> Result<Site> {
    let settings = Roster(&general.settings).settings_of(cluster)?;
    Ok(Site {
        scheduler: Rc::new(Cluster::new(&settings)),
        settings,
    })
}
