//! `make bench`: what ccsync costs, each figure as a ratio to a baseline in the same run.
//!
//! Arguments name the parts to run. `docs/performance.md` has the method.

mod boundary;
mod commands;
mod controller;
mod delivery;
mod host;
mod instructions;
mod masks;
mod measure;
mod pinning;
mod reports;
mod schedd;
mod series;
mod short_jobs;
mod slurm;
mod steps;
#[path = "../../tests/support/mod.rs"]
mod support;
mod watch;

use std::env;

#[global_allocator]
static ALLOCATOR: measure::Counting = measure::Counting;

const PARTS: [(&str, fn()); 30] = [
    ("first-poll", slurm::first_poll),
    ("boundary", boundary::run),
    ("masks", masks::run),
    ("latency", delivery::latency),
    ("drain", delivery::drain),
    ("distant", delivery::distant_server),
    ("commands", commands::run),
    ("cockpit-config", commands::cockpit_config),
    ("ledger", delivery::large_ledger),
    ("poll", slurm::idle_poll),
    ("large-poll", slurm::large_first_poll),
    ("controller", controller::long_queue),
    ("further", controller::further_cluster),
    ("further-by-name", controller::further_cluster_by_name),
    ("burst", controller::burst),
    ("hook", controller::hook),
    ("nodes", controller::many_nodes),
    ("accounting", controller::accounting),
    ("steps", steps::run),
    ("pinning", pinning::run),
    ("schedd", schedd::run),
    ("instructions", instructions::run),
    ("server", delivery::real_server),
    ("series", series::run),
    ("watch", watch::run),
    ("site", reports::whole_site),
    ("many-rows", reports::many_rows),
    ("pruning", reports::pruning),
    ("short-20", short_jobs::twenty_a_second),
    ("short-100", short_jobs::a_hundred_a_second),
];

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    match arguments.split_first() {
        // The plugin has one instance in a process, so each use of it is a process of its own.
        Some((mode, rest)) if mode == "--host" => host::main(rest),
        Some((mode, rest)) if mode == "--replay" => boundary::main(rest),
        Some((part, [])) if support::rig::is_inside() => {
            support::rig::inside(PARTS.iter().find(|(name, _)| name == part).unwrap().1)
        }
        _ => {
            let names = PARTS.map(|(name, _)| name.to_owned());
            assert!(
                arguments.iter().all(|part| names.contains(part)),
                "the parts are {names:?}"
            );
            for name in names
                .into_iter()
                .filter(|name| arguments.is_empty() || arguments.contains(name))
            {
                println!("\n== {name}");
                assert!(support::rig::enter(&format!("bench-{name}"), &[name]));
            }
        }
    }
}
