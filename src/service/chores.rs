//! The service's periodic work.

use std::{collections::BTreeSet, path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};

use crate::{
    cockpit::{Api, Dialect, ServerSettings},
    config::settings::Settings,
    ledger::Ledger,
    model::{Machine, MachineState},
    scheduler::Scheduler,
    service::{
        reconcile::{Reconciler, Repair},
        status::Status,
    },
    sys::{files, state_dir, time, time::DAY},
};

const REPAIRS_LOGGED: usize = 100;

pub trait Chore: FnMut(&mut Ledger) -> Result<()> + Send + 'static {}
impl<T: FnMut(&mut Ledger) -> Result<()> + Send + 'static> Chore for T {}

pub fn prune(ledger: &mut Ledger, settings: &Settings) -> Result<()> {
    const PORTION: u32 = 1000;
    while ledger.prune(time::now() - i64::from(settings.keep_days) * DAY, PORTION)?
        == PORTION as usize
    {
        // The other threads get to write in between.
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

pub fn reconcile(
    settings: &Arc<Settings>,
    mut scheduler: Box<dyn Scheduler>,
) -> impl Chore + use<> {
    let (settings, mut server) = (
        Arc::clone(settings),
        settings.server.as_ref().map(Api::connect),
    );
    move |ledger: &mut Ledger| {
        // What the plugin could not write is still on its way, and better than any guess.
        state_dir::check_room(&settings.state_dir)?;
        let mut reconciler = Reconciler {
            settings: &settings,
            scheduler: &mut *scheduler,
            server: server.as_mut(),
            force: false,
        };
        let plan = reconciler.plan(ledger, time::now())?;
        plan.apply(ledger, &settings, time::now())?;
        let done = Vec::from_iter(
            plan.repairs
                .iter()
                .filter(|(_, repair)| *repair != Repair::LeftAlone),
        );
        for (key, repair) in done.iter().take(REPAIRS_LOGGED) {
            log::info!("job {} {}", key.job, repair.describe().1);
        }
        if done.len() > REPAIRS_LOGGED {
            log::info!("{} more runs were repaired", done.len() - REPAIRS_LOGGED);
        }
        plan.completeness()
    }
}

pub fn report_nodes(
    settings: &Arc<Settings>,
    server: &ServerSettings,
    mut scheduler: Box<dyn Scheduler>,
) -> impl Chore + use<> {
    let (settings, mut server, mut reported) = (
        Arc::clone(settings),
        Api::connect(server),
        BTreeSet::<String>::new(),
    );
    move |_: &mut Ledger| {
        server.forget_dialect();
        if server.dialect()? != Dialect::From15 {
            return Ok(());
        }
        let mut machines = scheduler.machines()?;
        machines.retain(|machine| !settings.ignore.covers_host(&machine.host));
        // A machine that is switched off just drops out of an HTCondor pool.
        let present: BTreeSet<String> = machines
            .iter()
            .map(|machine| machine.host.clone())
            .collect();
        let down = |host: &String| Machine {
            host: host.clone(),
            state: MachineState::Down,
            ..Machine::default()
        };
        machines.extend(reported.difference(&present).map(down));
        if !machines.is_empty() {
            server.report_machines(&machines)?;
        }
        reported = present;
        Ok(())
    }
}

pub fn write_metrics(settings: &Arc<Settings>, file: &Path) -> impl Chore + use<> {
    let (settings, file) = (Arc::clone(settings), file.to_owned());
    move |ledger: &mut Ledger| {
        let metrics = Status::gather(
            &settings,
            settings.server.as_ref().map(|server| &server.token),
            ledger,
            time::now(),
        )?
        .metrics();
        files::replace(&file, metrics.as_bytes(), 0o644)
            .with_context(|| format!("cannot write {}", file.display()))
    }
}
