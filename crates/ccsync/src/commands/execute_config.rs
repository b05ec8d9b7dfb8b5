//! `ccsync execute-config`

use std::path::PathBuf;

use base::{exit::Result, model::IndexSet};
use setup::execute_config::{self, OWN_CPUS, Options};

use super::Answer;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Keep the cores of these processors from jobs, such as 0,8 [default: the first cores, as many as NUM_CPUS keeps from jobs]
    #[arg(long, value_name = "LIST", value_parser = IndexSet::parse)]
    reserve: Option<IndexSet>,
    /// Make each of HTCondor's CPUs a core with all its threads, so that no two jobs share a core
    #[arg(long)]
    whole_cores: bool,
    /// Name only the GPUs' addresses, and pin no job
    #[arg(long, conflicts_with_all = ["reserve", "whole_cores", "program"])]
    gpus_only: bool,
    /// Where ccsync-affinity is on the node [default: beside the plugin]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// For another node: a copy of its /sys/devices/system/cpu
    #[arg(long, value_name = "DIR", default_value = OWN_CPUS)]
    cpu_dir: PathBuf,
    /// Write the configuration to this file instead of printing it
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            reserve: self.reserve.clone(),
            whole_cores: self.whole_cores,
            gpus_only: self.gpus_only,
            program: self.program.clone(),
            cpu_dir: self.cpu_dir.clone(),
            output: self.output.clone(),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<Answer<Option<String>>> {
    execute_config::run(&arguments.options()).map(Answer::well)
}
