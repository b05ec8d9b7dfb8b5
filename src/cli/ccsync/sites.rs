//! The clusters that a command covers: most often one, and otherwise all that `slurm-sync` serves.

use std::rc::Rc;

use serde_json::Value;

use super::{
    output::{self, Format},
    site::{Arguments, Site},
};
use crate::{
    cli::exit::{Abort, Exit, OrExit, Result},
    config::clusters::Clusters,
    ledger::Ledger,
    slurm::{Cluster, roster::Roster},
    sys::{logging, state_dir},
};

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

    /// Runs a command for each cluster, whatever becomes of the others.
    pub fn each(&self, format: Format, command: impl Fn(&Site) -> Result<()>) -> Result<()> {
        if let [site] = &self.all[..] {
            return command(site).and(self.check_all_were_reached());
        }
        let mut reports = Vec::new();
        let mut failed = Vec::new();
        let mut first_code = None;
        for site in &self.all {
            let name = site
                .settings
                .slurm
                .this_cluster
                .as_deref()
                .unwrap_or_default();
            logging::name_cluster(Some(name));
            if !format.json {
                output::print(format!("== cluster {name}"))?;
            }
            let (report, result) = output::holding_json_back(|| command(site));
            reports.extend(report.map(|report| (name, report)));
            match result {
                Err(Abort::Exit(code, message)) => {
                    log::error!("{message}");
                    first_code.get_or_insert(code);
                    failed.push(name);
                }
                other => other?,
            }
        }
        logging::name_cluster(None);
        if format.json {
            output::json(&merged(reports))?;
        }
        match first_code {
            Some(code) => {
                Err(code.saying(format!("something is wrong with {}", failed.join(" and "))))
            }
            None => self.check_all_were_reached(),
        }
    }

    /// The same for a command that talks to the server.
    pub fn each_with_server(
        &self,
        format: Format,
        command: impl Fn(&Site) -> Result<()>,
    ) -> Result<()> {
        self.each(format, |site| command(&site.clone().with_server()?))
    }
}

fn site_of(general: &Site, cluster: &str) -> Result<Site> {
    let settings = Roster(&general.settings).settings_of(cluster)?;
    Ok(Site {
        scheduler: Rc::new(Cluster::new(&settings)),
        settings,
    })
}

/// It has the shape of one cluster's JSON. Lists are joined. An object is the first cluster's, with
/// all of them under `clusters`.
fn merged(reports: Vec<(&str, Value)>) -> Value {
    let are_lists = reports.iter().all(|(_, report)| report.is_array());
    let mut items = Vec::new();
    for (cluster, report) in reports {
        let of_cluster = match report {
            Value::Array(list) => list,
            object => vec![object],
        };
        for mut item in of_cluster {
            item["cluster"] = cluster.into();
            items.push(item);
        }
    }
    if are_lists {
        return items.into();
    }
    let mut first = items[0].clone();
    first["clusters"] = items.into();
    first
}
