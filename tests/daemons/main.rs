//! Tests against real HTCondor and Slurm daemons. Each has a private machine; see `support::rig`.

mod as_root;
mod check;
mod condor_endings;
mod condor_fail_over;
mod condor_faults;
mod condor_ids;
mod condor_pages;
mod condor_pinning;
mod condor_pools;
mod condor_recovery;
mod condor_runs;
mod condor_sources;
mod condor_tokens;
mod efficiency;
mod manual;
mod nats_contract;
mod nats_events;
mod nats_mode;
mod owners;
mod questions;
mod slurm_clusters;
mod slurm_ids;
mod slurm_intake;
mod slurm_load;
mod slurm_probe;
mod slurm_prolog;
mod slurm_records;
mod slurm_recovery;
mod slurm_runs;
mod slurm_sites;
mod slurm_sources;
mod start_pages;
#[path = "../support/mod.rs"]
mod support;
mod switch;
mod views;
