//! The service's periodic work.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, thread, time::Duration};

use base::{
    config::{Server, Settings},
    model::{Machine, MachineState},
    sys::{
        state_dir,
        time::{self, DAY},
    },
};
use cockpit::{Api, Delivery, Dialect, announcer::Announcer, hardware::Hardware};
use ledger::{
    Capacity, Ledger, Selection,
    scheduler::{Scheduler, ServiceState},
};

use crate::{
    Error, Result,
    helpers::Chore,
    metrics,
    reconcile::{Memory, Options, Plan, Reconciler},
    status::Status,
};

const REPAIRS_LOGGED: usize = 100;

/// What the threads of the chores share.
#[derive(Clone)]
pub struct Shared(pub Arc<Settings>, pub Arc<dyn Scheduler>);

pub fn prune(ledger: &mut Ledger, settings: &Settings) -> Result<()> {
    const PORTION: u32 = 1000;
    let now = ledger.trusted_time(time::now())?;
    ledger.forget_old_notices(now)?;
    let limit = now - i64::from(settings.keep_days) * DAY;
    let mut has_pruned = false;
    loop {
        let count = ledger.prune(limit, PORTION, settings.shortest_waste)?;
        has_pruned |= count > 0;
        if count < PORTION as usize {
            break;
        }
        // The other threads get to write in between.
        thread::sleep(Duration::from_millis(100));
    }
    if has_pruned {
        ledger.rewrite_file_if_small()?;
    }
    // If a reader is in the way, the next pruning empties it.
    ledger.empty_log()?;
    Ok(())
}

/// Reads every run, because nothing else may ever read a delivered one until it is pruned.
pub fn look_for_damage(ledger: &mut Ledger) -> Result<()> {
    ledger.each_tracked::<Delivery>(Selection::All, drop)?;
    Ok(ledger.set_damaged_runs_aside(time::now())?)
}

pub fn reconcile(Shared(settings, scheduler): Shared) -> impl Chore {
    let mut server = settings.server().as_ref().map(Api::connect);
    let mut memory = Memory::default();
    move |ledger: &mut Ledger| {
        // What the plugin could not write is still on its way, and better than any guess.
        state_dir::check_room(&settings.state_dir).map_err(Error::System)?;
        let reconciler = Reconciler {
            settings: &settings,
            scheduler: &*scheduler,
            ledger,
            service: ServiceState::Running,
            options: Options::default(),
            memory: &mut memory,
        };
        let plan = reconciler.plan(server.as_mut(), time::now())?;
        plan.apply(ledger, &settings, time::now())?;
        log_repairs(&plan, ledger);
        plan.completeness()
    }
}

fn log_repairs(plan: &Plan, ledger: &Ledger) {
    let repairs = plan.repairs.iter();
    let mut done = repairs.filter(|(_, repair)| repair.changes_something());
    for (key, repair) in done.by_ref().take(REPAIRS_LOGGED) {
        log::info!("job {} {}", ledger.written_id(key), repair.explanation());
    }
    let more = done.count();
    if more > 0 {
        log::info!("{more} more runs were repaired");
    }
}

pub fn report_nodes(Shared(settings, scheduler): Shared, server: Server) -> impl Chore {
    let mut server = Api::connect(&server);
    let mut reported = BTreeSet::<String>::new();
    let longest_gap = 3 * settings.node_state_interval().as_secs().max(60) as i64;
    let mut last_look: Option<i64> = None;
    move |ledger: &mut Ledger| {
        let mut machines = scheduler.machines()?;
        machines.retain(|machine| !settings.ignore.covers_machine(machine));
        let now = time::now();
        // Nothing is known of a longer time without a look.
        if let Some(last) = last_look
            .replace(now)
            .filter(|last| (1..=longest_gap).contains(&(now - last)))
        {
            ledger.note_capacity(last..now, Capacity::of_one_second(&machines))?;
        }
        server.forget_dialect();
        if server.dialect()? != Dialect::From15 {
            return Ok(());
        }
        let present = BTreeSet::from_iter(machines.iter().map(|machine| machine.host.clone()));
        // A machine that is switched off just drops out of an HTCondor pool.
        for host in reported.difference(&present) {
            machines.push(Machine {
                host: host.clone(),
                state: MachineState::Down,
                ..Machine::default()
            });
        }
        if !machines.is_empty() {
            server.report_machines(&machines)?;
        }
        reported = present;
        Ok(())
    }
}

pub fn write_metrics(Shared(settings, scheduler): Shared, file: PathBuf) -> impl Chore {
    move |ledger: &mut Ledger| {
        let status = Status::gather(&settings, &*scheduler, ledger, time::now())?;
        metrics::write(&file, &[status]).map_err(Error::System)
    }
}

/// `None` if no broker is configured, and in a trial.
pub fn announce(settings: &Settings) -> Result<Option<impl Chore + use<>>> {
    if !settings.nats.is_on() || settings.is_read_only {
        return Ok(None);
    }
    let hardware = Hardware::with_lasting_map(settings).map_err(Error::Misconfigured)?;
    let mut announcer = Announcer::new(hardware, settings);
    let chore = move |ledger: &mut Ledger| Ok(announcer.pass(ledger, time::now())??);
    Ok(Some(chore))
}
