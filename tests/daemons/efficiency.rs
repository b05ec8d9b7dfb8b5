//! What runs have used, against the schedulers' own figures.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster, json_list, model::Version::V15, pool, receiver::Receiver, rig, sh, try_sh, wait_for,
};

/// It takes 100 MB, and computes for a third of its seconds.
const WORK: &str =
    "#!/usr/bin/perl\nmy $memory; vec($memory, 100 << 20, 8) = 1; my $end = time + $ARGV[0];
1 while (times)[0] < $ARGV[0] / 3 && time < $end; sleep 1 while time < $end;\n";

fn prepare_work() {
    fs::write("/lab/work", WORK).unwrap();
    sh("chmod 755 /lab/work");
}

fn json_of(command: &str) -> Value {
    let (_, output, complaint) = try_sh(command);
    serde_json::from_str(&output).expect(&complaint)
}

/// By job, and then by start.
fn delivered_runs(count: usize) -> Vec<Value> {
    let runs = || json_list(&try_sh("ccsync jobs --json").1);
    wait_for("the deliveries", || {
        let delivered = runs().into_iter();
        delivered
            .filter(|run| run["delivery"] == "delivered")
            .count()
            == count
    });
    let mut runs = runs();
    runs.sort_by_key(|run| (run["id"].to_string(), run["startTime"].as_i64()));
    runs
}

fn seconds_of(run: &Value) -> i64 {
    run["stopTime"].as_i64().unwrap() - run["startTime"].as_i64().unwrap()
}

#[track_caller]
fn assert_near(ours: &Value, theirs: f64, run: &Value) {
    let ours = ours.as_f64().unwrap_or_else(|| panic!("no figure: {run}"));
    println!("{}: {ours:.4} against {theirs:.4}", run["id"]);
    assert!((ours - theirs).abs() <= 0.02, "not {theirs}: {run}");
}

/// The CPU efficiency of each run, in the order of `delivered_runs`.
fn by_sacct() -> Vec<f64> {
    let format = "JobIDRaw,TotalCPU,ElapsedRaw,AllocCPUS";
    let rows = sh(&format!(
        "sacct -aDnP -S now-1hour -o {format} | grep '^[0-9]*|'"
    ));
    let efficiency = |row: &str| {
        let cells = Vec::from_iter(row.split('|'));
        let number = |text: &str| text.parse::<f64>().unwrap();
        let cpu = cells[1]
            .split(':')
            .fold(0.0, |sum, part| sum * 60.0 + number(part));
        cpu / number(cells[2]) / number(cells[3])
    };
    rows.lines().map(efficiency).collect()
}

#[test]
fn slurm_runs_have_the_efficiency_of_their_steps() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start(
            "accounting",
            "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1",
        );
        cluster::configure(&receiver, "short_run = 0");
        prepare_work();
        let sync = cluster::start_sync();
        let submit = |options: &str, script: &str| {
            sh(&format!(
                "runuser -u alice -- sbatch -o /dev/null {options} --wrap '{script}'"
            ))
        };
        submit("-w s01 -t 1 --mem=400", "/lab/work 9");
        submit("-p gpu -w g01 --gpus=1 -c4 --mem=12000", "sleep 9");
        submit("-w s01", "srun /lab/work 4; srun /lab/work 5");
        submit("-N2 -w n01,n02", "srun /lab/work 9");
        submit("-w s01", "/lab/work 12");
        cluster::wait_until_recorded(5, 1);
        sh("sleep 5; scontrol requeue 5");
        let runs = delivered_runs(6);

        // The total of a step that was killed lacks its children, which only the samples have.
        let sampled =
            sh("sacct -DnP -j 5.batch -o TRESUsageInTot | grep -oP 'cpu=00:00:\\K\\d+' | head -1");
        let mut efficiencies = by_sacct();
        efficiencies[4] =
            efficiencies[4].max(sampled.parse().unwrap_or(0.0) / seconds_of(&runs[4]) as f64);
        for (run, theirs) in runs.iter().zip(efficiencies) {
            assert_near(&run["cpuEfficiency"], theirs, run);
            assert_eq!(run["gpuEfficiency"], Value::Null);
        }
        assert!(runs[0]["cpuEfficiency"].as_f64() > Some(0.05));
        // Steps that follow each other do not add up, and the tasks of one step do.
        let hundreds = |run: &Value| run["peakMemoryMb"].as_u64().unwrap() / 100;
        assert_eq!([0, 1, 2, 3].map(|at| hundreds(&runs[at])), [1, 0, 1, 2]);
        assert_eq!(
            json!([runs[1]["memoryMb"], runs[1]["gpuModel"]]),
            json!([12000, "a100"])
        );
        assert!(receiver.jobs().iter().all(|job| {
            let info = job["metaData"]["slurmInfo"].as_str().unwrap();
            info.contains("CpuEfficiency=") && !info.contains("GpuEfficiency")
        }));

        let waste = json_of("ccsync waste --of memory --json");
        assert_eq!(waste["worstRuns"][0]["id"], "2");
        assert_eq!(
            waste["total"]["gpu"],
            json!({"idleHours": null, "share": null, "efficiency": null, "unknown": 1.0})
        );
        let own = sh("runuser -u alice -- ccsync explain 2");
        assert!(own.contains("of 12000 MB"), "{own}");
        assert!(
            !try_sh("runuser -u bob -- ccsync explain 2")
                .1
                .contains("MB")
        );

        cluster::kill(sync);
        sh("rm -r /var/lib/ccsync/*; slurm-sync --once; ccsync backfill --since 1h");
        let figures = |runs: &[Value]| {
            Vec::from_iter(
                runs.iter()
                    .map(|run| json!([run["cpuSeconds"], run["peakMemoryMb"]])),
            )
        };
        assert_eq!(figures(&delivered_runs(6)), figures(&runs));
    });
}

#[test]
fn a_shard_counts_as_its_part_of_a_card_and_an_array_has_one_summary() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        let sync = cluster::start_sync();
        cluster::submit("-p gpu -w g05 --gres=shard:1 --array=1-2", "4");
        let runs = delivered_runs(2);
        let seconds: i64 = runs.iter().map(seconds_of).sum();
        let usage = json_of("ccsync usage --by host --json");
        assert_eq!(usage[0]["name"], "g05");
        let gpu_seconds = usage[0]["gpuHours"].as_f64().unwrap() * 3600.0;
        assert!((gpu_seconds - seconds as f64 / 4.0).abs() < 0.3, "{usage}");
        assert_eq!(json_of("ccsync jobs --id 1 --summary --json")["runs"], 2);
        cluster::kill(sync);
    });
}

#[test]
fn htcondor_runs_have_the_efficiency_of_their_epochs() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let quick = "CCSYNC_SHORT_RUN = 0\nPID_SNAPSHOT_INTERVAL = 1\nSTARTER_UPDATE_INTERVAL = 2";
        pool::start(&(pool::knobs(&receiver) + quick));
        prepare_work();
        pool::submit("executable = /lab/work; arguments = 12; request_memory = 512");
        pool::submit("arguments = 12; request_gpus = 1; request_memory = 12032");
        let evicted = pool::submit("executable = /lab/work; arguments = 15");
        pool::wait_until_executing(evicted, 1);
        sh(&format!("sleep 6; condor_vacate_job {evicted}"));
        pool::wait_until_empty();
        let runs = delivered_runs(4);

        let epochs = pool::epochs();
        for at in [0, 2, 3] {
            let number = |name: &str| epochs[at][name].as_f64().unwrap();
            let cpu = number("RemoteUserCpu") + number("RemoteSysCpu");
            let seconds = seconds_of(&runs[at]) as f64;
            if cpu == 0.0 {
                // On a busy machine the node can miss a short run, and its 0 proves nothing.
                assert_eq!(runs[at]["cpuEfficiency"], Value::Null);
            } else {
                assert_near(&runs[at]["cpuEfficiency"], cpu / seconds, &runs[at]);
            }
        }
        assert!(runs[0]["cpuEfficiency"].as_f64() > Some(0.05));
        assert_near(&runs[0]["memoryEfficiency"], 105.0 / 512.0, &runs[0]);
        assert_eq!(
            json!([runs[1]["memoryMb"], runs[1]["gpuEfficiency"]]),
            json!([12032, null])
        );

        let own = sh("runuser -u alice -- ccsync explain 3.0");
        assert!(
            own.contains("as preempted") && own.contains("cores:"),
            "{own}"
        );
        assert!(sh("runuser -u alice -- ccsync link 3.0").contains("/monitoring/"));
    });
}

#[test]
fn an_owners_edits_lower_no_usage_and_a_self_checkpointing_job_has_no_cpu_figure() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "PID_SNAPSHOT_INTERVAL = 1"));
        prepare_work();
        let job = pool::submit("executable = /lab/work; arguments = 8; checkpoint_exit_code = 85");
        pool::wait_until_executing(job, 1);
        sh(&format!(
            "runuser -u alice -- condor_qedit {job} CumulativeSuspensionTime 1000000"
        ));
        let run = delivered_runs(1).remove(0);
        let core_seconds = json_of("ccsync usage --json")[0]["coreHours"]
            .as_f64()
            .unwrap()
            * 3600.0;
        assert_eq!(core_seconds.round(), seconds_of(&run) as f64);
        assert_eq!(run["cpuEfficiency"], Value::Null);
    });
}

#[test]
fn a_figure_that_sacct_could_not_give_in_time_comes_later() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "JobAcctGatherType=jobacct_gather/linux");
        cluster::configure(
            &receiver,
            cluster::intercept("[ -e /lab/down ] && [[ $0 = *sacct ]] && exit 1"),
        );
        prepare_work();
        let sync = cluster::start_sync();
        sh(
            "touch /lab/down; runuser -u alice -- sbatch -o /dev/null --array=1-2 --wrap '/lab/work 3'",
        );
        assert!(
            delivered_runs(2)
                .iter()
                .all(|run| run["cpuEfficiency"].is_null())
        );
        sh("rm /lab/down");
        wait_for("the figures", || {
            sh("ccsync reconcile");
            delivered_runs(2)
                .iter()
                .all(|run| run["cpuWitness"] == "accounting")
        });
        wait_for("the info tabs", || {
            receiver
                .table(&["slurmInfo"])
                .to_string()
                .matches("CpuEfficiency")
                .count()
                == 2
        });
        cluster::kill(sync);
    });
}

#[test]
fn a_dag_is_asked_for_as_one_thing() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "DAGMAN_USER_LOG_SCAN_INTERVAL = 1"));
        sh("install -d -o alice /lab/dag; cd /lab/dag
            printf 'executable = /bin/true\\nqueue\\n' >node.sub
            printf 'JOB A node.sub\\nJOB B node.sub\\n' >two.dag
            runuser -u alice -- condor_submit_dag two.dag");
        delivered_runs(2);
        assert_eq!(json_list(&sh("ccsync jobs --id 1 --json")).len(), 2);
        assert_eq!(json_of("ccsync jobs --id 1 --summary --json")["runs"], 2);
    });
}
