//! Jobs with a known load, as the real collector measures them. The machine must be quiet, so run one test at a time.

use std::fs;

use serde_json::Value;

use crate::{
    start_pages::{set_up_htcondor, set_up_slurm},
    support::{json_list, pause, pool, rig, sh, try_sh},
};

const FINE_STEPS: &str = "--timestep 3";
const IDLE_WINDOW: u32 = 30;
/// `restarts` exits for a checkpoint twice.
const WORK: &str = r#"#!/bin/bash
burn() { timeout "$1" sha1sum /dev/zero; }
case $1 in
    busy) burn 50 ;;
    idle) sleep 50 ;;
    half) for _ in $(seq 25); do burn 1; sleep 1; done ;;
    restarts) burn 17; echo >>/tmp/restarts; [ "$(wc -l </tmp/restarts)" = 3 ] || exit 85 ;;
esac
exit 0
"#;

fn run_together(kinds: &[&str], submit: fn(&str), meanwhile: impl FnOnce()) {
    let running = || {
        json_list(&sh("ccsync jobs --json"))
            .iter()
            .filter(|run| run["state"] == "running")
            .count()
    };
    kinds.iter().for_each(|kind| submit(kind));
    while running() < kinds.len() {
        pause(2.0);
    }
    meanwhile();
    while running() > 0 {
        pause(5.0);
    }
}

/// The server lists a job only after its next commit, which by default comes later than these jobs end.
fn commit_each_second() {
    let path = "/srv/cockpit/config.json";
    let mut config: Value = serde_json::from_str(&rig::read(path)).unwrap();
    config["cron"]["commit-job-worker"] = "1s".into();
    fs::write(path, config.to_string()).unwrap();
    rig::processes("^/usr/bin/cc-backend")
        .into_iter()
        .for_each(rig::kill);
    sh("sleep 1; systemctl enable --now cc-backend; sleep 2");
}

fn assert_figures(submit: fn(&str)) {
    commit_each_second();
    fs::write("/lab/work", WORK).unwrap();
    sh("chmod 755 /lab/work");
    let idle_now = || json_list(&sh("ccsync waste --running --json"));
    let mut names = Vec::new();
    run_together(&["busy", "idle"], submit, || {
        pause(41.0);
        println!("{}", sh("ccsync waste --running"));
        names = Vec::from_iter(idle_now().into_iter().map(|job| job["name"].clone()));
    });
    run_together(&["half", "restarts"], submit, || ());
    run_together(&["busy", "idle"], submit, || {
        // A load is kept in whole seconds, so the part that is seen must be well above twenty.
        pause(31.0);
        rig::processes("^cc-metric-collector")
            .into_iter()
            .for_each(rig::kill);
        pause(14.0);
        assert_eq!(idle_now(), [] as [Value; 0]);
    });

    // Slurm has also run the probe.
    let runs = || json_list(&sh("ccsync jobs --user alice --json"));
    // The server archives a job in the background.
    pause(5.0);
    try_sh("ccsync reconcile --since 1h");
    assert_eq!(runs().len(), 6);
    let mut wrong = Vec::new();
    for run in runs() {
        let kind = run["name"].as_str().unwrap().rsplit(' ').next().unwrap();
        let truth = match kind {
            "idle" => 0.0,
            "half" => 0.5,
            _ => 1.0,
        };
        let figure = &run["cpuEfficiency"];
        println!(
            "{kind}: {figure} by {} for {}",
            run["cpuWitness"], run["cpuShareSeen"]
        );
        wrong.extend(
            figure
                .as_f64()
                .filter(|figure| (figure - truth).abs() > 0.05),
        );
    }
    assert_eq!(wrong, [0.0; 0]);
    assert!(runs()[0]["cpuEfficiency"].is_number());
    assert!(names.len() == 1 && names[0].as_str().unwrap().ends_with("idle"));
}

#[test]
#[ignore = "it needs the real programs that CC_BACKEND and CC_COLLECTOR name, and a quiet machine"]
fn for_slurm() {
    rig::inside(|| {
        set_up_slurm(FINE_STEPS);
        sh(&format!(
            "sed -i '1i short_run = 0\\nidle_window = {IDLE_WINDOW}' /etc/ccsync/slurm-sync.toml"
        ));
        rig::processes("^/usr/bin/slurm-sync")
            .into_iter()
            .for_each(rig::kill);
        sh("systemctl enable --now slurm-sync");
        assert_figures(|kind| {
            let script = match kind {
                "restarts" => "until srun /lab/work restarts; do :; done".to_owned(),
                _ => format!("/lab/work {kind}"),
            };
            sh(&format!(
                "cd /lab; runuser -u alice -- sbatch -o /dev/null --mem=50 -J {kind} --wrap '{script}'"
            ));
        });
    });
}

#[test]
#[ignore = "it needs the real programs that CC_BACKEND and CC_COLLECTOR name, and a quiet machine"]
fn for_htcondor() {
    rig::inside(|| {
        set_up_htcondor(FINE_STEPS);
        let knobs = format!("CCSYNC_SHORT_RUN = 0\nCCSYNC_IDLE_WINDOW = {IDLE_WINDOW}\n");
        fs::write("/etc/condor/config.d/99-short", knobs).unwrap();
        pool::restart_schedd();
        assert_figures(|kind| {
            let restart = if kind == "restarts" {
                "checkpoint_exit_code = 85"
            } else {
                ""
            };
            pool::submit(&format!(
                "executable = /lab/work; arguments = {kind}; batch_name = {kind}; {restart}"
            ));
        });
    });
}
