//! Slurm's own commands, one file for each question that we ask.

pub(crate) mod accounting;
pub(crate) mod agent_queue;
pub mod controller;
pub(crate) mod database;
pub mod details;
pub mod listing;
pub(crate) mod nodes;
pub(crate) mod search;
pub(crate) mod steps;

use anyhow::Result;
use base::sys::command::Tools;

/// Of all jobs of this cluster, without the line with which squeue begins when it is asked for a cluster by name.
fn squeue(tools: &Tools, arguments: &[&str]) -> Result<String> {
    let scope = ["--all", "--local", "--states=all"];
    tools
        .run("squeue", &[&scope, arguments].concat())
        .map(without_cluster_line)
}

fn without_cluster_line(mut output: String) -> String {
    if output.starts_with("CLUSTER: ") {
        output.drain(..output.find('\n').map_or(0, |end| end + 1));
    }
    output
}

/// In a federation, sacct can list the jobs of all clusters unless it is told not to.
fn sacct(tools: &Tools, format: &str, arguments: &[&str]) -> Result<String> {
    let scope = ["--local", "--allusers", "--duplicates", "--noheader"];
    tools.run(
        "sacct",
        &[&scope[..], &["--format", format], arguments].concat(),
    )
}
