//! A site whose Slurm is a saved output, with a directory of its own.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::{json_list, outcome, token, wait_for};

/// Cargo runs the tests in `crates/ccsync`.
pub const SAMPLE: &str = "../../examples/scontrol.txt";

/// A job of ten minutes on GPU 1 of g01.
pub fn gpu_job(id: u32, state: &str, began: i64) -> String {
    format!(
        "JobId={id} JobName=train\n   UserId=ann(2001) GroupId=ann(2001) MCS_label=N/A\n   Priority=1 Nice=0 Account=bio QOS=normal\n   JobState={state} Reason=None Dependency=(null)\n   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0\n   RunTime=00:10:00 TimeLimit=00:30:00 TimeMin=N/A\n   SubmitTime={began} EligibleTime={began}\n   StartTime={began} EndTime={} Deadline=N/A\n   Partition=gpu AllocNode:Sid=n01:1\n   NodeList=g01\n   NumNodes=1 NumCPUs=2 NumTasks=1 CPUs/Task=1 ReqB:S:C:T=0:0:*:*\n   AllocTRES=cpu=2,node=1,gres/gpu=1\n     Nodes=g01 CPU_IDs=0-1 Mem=100 GRES=gpu:1(IDX:1)\n   MinCPUsNode=1 MinMemoryNode=100M MinTmpDiskNode=0\n   OverSubscribe=OK Contiguous=0\n   WorkDir=/home/ann\n\n",
        began + 600
    )
}

pub struct Site(pub TempDir);

impl Site {
    pub fn new(url: &str, lines: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("token", &token::good());
        site.write(
            "config.toml",
            &format!(
                "url = '{url}'\ncluster = 'lab'\ntoken_file = 'token'\nstate_dir = 'state'\n{lines}"
            ),
        );
        site
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        fs::write(self.0.path().join(name), content).unwrap();
        self.0.path().join(name)
    }

    pub fn run(&self, program: &str, arguments: &str) -> (i32, String, String) {
        outcome(
            Command::new(program)
                .args(arguments.split_whitespace())
                .arg("--config")
                .arg(self.0.path().join("config.toml")),
        )
    }

    pub fn sync(&self) -> (i32, String, String) {
        self.run(
            env!("CARGO_BIN_EXE_slurm-sync"),
            &format!("--input {SAMPLE}"),
        )
    }

    pub fn sync_text(&self, text: &str) -> (i32, String, String) {
        let input = self.write("input.txt", text);
        self.run(
            env!("CARGO_BIN_EXE_slurm-sync"),
            &format!("--input {}", input.display()),
        )
    }

    /// A run that has failed several times is put off for some seconds.
    pub fn sync_until_delivered(&self) {
        wait_for("the delivery", || self.sync().0 == 0);
    }

    pub fn edit_config(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.0.path().join("config.toml")).unwrap();
        self.write("config.toml", &text.replace(old, new));
    }

    pub fn ccsync(&self, arguments: &str) -> (i32, String, String) {
        self.run(env!("CARGO_BIN_EXE_ccsync"), arguments)
    }

    pub fn jobs(&self, filter: &str, field: &str) -> Value {
        json_list(&self.ccsync(&format!("jobs --json {filter}")).1)
            .iter()
            .map(|job| job[field].clone())
            .collect()
    }
}
