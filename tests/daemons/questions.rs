//! `explain`, `usage`, `status` and `nodes` beside real schedulers.

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    json_list,
    model::Version::V15,
    now, pause, pool,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

fn json_of(command: &str) -> Value {
    let (_, output, complaint) = try_sh(command);
    serde_json::from_str(&output).expect(&complaint)
}

#[track_caller]
fn explains(id: &str, verdict: &str, words: &str) {
    let story = || try_sh(&format!("ccsync explain {id}")).1;
    crate::support::eventually(|| {
        json_of(&format!("ccsync explain {id} --json"))["verdict"] == verdict
    });
    assert_eq!(
        json_of(&format!("ccsync explain {id} --json"))["verdict"],
        verdict,
        "{}",
        story()
    );
    assert!(story().contains(words), "{}", story());
    println!("{}\n", story());
}

#[test]
fn slurm_jobs_are_explained_by_the_ids_that_users_have() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=10");
        cluster::configure(
            &receiver,
            "ignore_partitions = 'secret'\njob_name = '{id} {name}'",
        );
        submit("", "0");
        wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
        let sync = cluster::start_sync();
        submit("--hold", "0");
        submit("-p secret", "600");
        sh(&format!("scancel {}", submit("--hold", "0")));
        let array = submit("--array=6-7", "0");
        wait_until_recorded(array, 1);
        let parts = submit("-w n01 : -w n02", "600");

        explains("2", "not_started", "JobHeldUser");
        explains("3", "ignored", "the partition secret");
        explains(&format!("{array}_6"), "delivered", "/monitoring/job/");
        explains(&format!("{parts}+1"), "running", "n02 (CPU ids 0,8)");
        explains("4", "not_started", "job 4 has ");
        explains("999", "unknown", "Neither the scheduler nor the ledger");
        explains("1", "not_recorded", "-> ccsync backfill");
        sh(
            json_of("ccsync explain 1 --json")["runs"][0]["problems"][0]["remedy"]
                .as_str()
                .unwrap(),
        );
        explains("1", "delivered", "completed");
        assert!(
            receiver
                .table(&["jobName"])
                .to_string()
                .contains(&format!("\"{array}_6 job.sh\""))
        );

        sh(
            "scontrol update NodeName=n01,n04 State=drain Reason='bad [old] fan'; scontrol update NodeName=g08 State=down Reason=dead",
        );
        let nodes = json_of("ccsync nodes --json")["nodes"].take();
        let odd = nodes
            .as_array()
            .unwrap()
            .iter()
            .filter(|node| node["state"] == "down")
            .map(|node| json!([node["host"], node["condition"], node["reason"]]));
        assert_eq!(
            Value::from_iter(odd),
            json!([
                ["g08", "down", "dead"],
                ["n01", "draining", "bad [old] fan"],
                ["n04", "drained", "bad [old] fan"]
            ])
        );
        cluster::kill(sync);
        sh(&format!("scancel {parts}"));
        explains(
            &format!("{parts}+1"),
            "waiting",
            "because the service is not running",
        );
    });
}

#[test]
fn htcondor_jobs_are_explained_and_suspended_time_is_charged() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&format!(
            "{}CCSYNC_IGNORE_PROJECTS = secret",
            pool::knobs(&receiver)
        ));
        pool::submit("requirements = false");
        pool::submit("universe = local; arguments = 0");
        pool::submit("accounting_group = secret; arguments = 0");
        pool::submit("hold = true");
        explains("1.0", "not_started", "is idle");
        explains("2", "not_recorded", "local universe");
        explains("3.0", "ignored", "the project secret");
        explains("4.0", "not_started", "is held");
        explains("9.9", "unknown", "Neither");

        let suspended = pool::submit("arguments = 600");
        for run in 1..=2 {
            pool::wait_until_executing(suspended, run);
            sh("condor_suspend 5.0");
            pool::wait_until(suspended, "JobStatus == 7 && LastSuspensionTime > 0");
            pause(6.0);
            if run == 1 {
                sh("condor_continue 5.0");
                pool::wait_until(suspended, "JobStatus == 2 && CumulativeSuspensionTime > 0");
                sh("condor_vacate_job 5.0");
            }
        }
        sh("condor_rm 5.0");
        explains("5.0", "delivered", "Run 2 of job 5.0");
        let runs = json_list(&sh("ccsync jobs --id 5 --json"));
        let number = |run: &Value, name| run[name].as_i64().unwrap();
        let length = |run: &Value| number(run, "stopTime") - number(run, "startTime");
        assert!(
            runs.iter()
                .all(|run| (5..=length(run)).contains(&number(run, "suspended"))),
            "{runs:#?}"
        );
        let held: i64 = runs.iter().map(length).sum();
        assert_eq!(
            (json_of("ccsync usage --json")[0]["coreHours"]
                .as_f64()
                .unwrap()
                * 3600.0)
                .round(),
            held as f64
        );

        assert_eq!(
            json_of("ccsync status --json --state-dir /lab/new")["scheduler"],
            "htcondor"
        );
    });
}

#[test]
fn usage_agrees_with_sreport_on_requeues_resizes_and_suspensions() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        cluster::configure(&receiver, "node_state_interval = 1");
        let sync = cluster::start_sync();
        let began = now();
        let jobs = [
            "-w n01 -c4",
            "-p gpu -N3 -c2",
            "-w n02 -c6",
            "-w c01 -c3",
            "-w n03 -c8",
        ]
        .map(|options| submit(options, "600"));
        let [requeued, resized, suspended, _by_cores, cancelled_asleep] = jobs;
        jobs.iter().for_each(|job| wait_until_recorded(*job, 1));
        sh("scontrol update node=n04 state=drain reason=test");
        for step in [
            format!("suspend {requeued},{resized},{suspended}"),
            format!("resume {requeued},{resized},{suspended}"),
            format!("update job {resized} NumNodes=2"),
            format!("requeue {requeued}"),
            format!("suspend {resized},{suspended},{cancelled_asleep}"),
            format!("resume {resized},{suspended}"),
        ] {
            pause(5.0);
            sh(&format!("scontrol {step}"));
        }
        wait_until(requeued, "RUNNING");
        pause(5.0);
        sh("scancel -u alice; scontrol update node=n04 state=resume");
        assert_eq!(receiver.ended_jobs(7).len(), 7);
        cluster::kill(sync);

        // slurmdbd sums only hours that are over, so the jobs are moved back by three.
        let back = |table: &str, columns: &[&str]| {
            let changes = Vec::from_iter(columns.iter().map(|column| {
                format!("time_{column} = if(time_{column} > 0, time_{column} - 10800, 0)")
            }));
            format!("update lab_{table}_table set {};", changes.join(", "))
        };
        let changes = back("job", &["submit", "eligible", "start", "end"])
            + &back("suspend", &["start", "end"])
            + &back("event", &["start", "end"]);
        sh(&format!(
            "mariadb --socket=/run/mysqld/mysqld.sock slurm_acct_db -e '{changes}'"
        ));
        let time = |seconds: i64| sh(&format!("date -d @{seconds} +%FT%H:00"));
        let (from, until) = (time(began - 4 * 3600), time(began - 3600));
        sh(&format!("sacctmgr -i rollup {from} {until}"));
        let report = sh(&format!(
            "sreport -nP -t seconds user topusage start={from} end={until} format=Used"
        ));
        let theirs: f64 = report.parse().expect(&report);
        let ours = json_of("ccsync usage --json")[0]["coreHours"]
            .as_f64()
            .unwrap()
            * 3600.0;
        println!("sreport has {theirs} core-seconds, and usage {ours:.0}");
        assert!(
            (ours / theirs - 1.0).abs() <= 0.01,
            "{}\n{}",
            sh("ccsync jobs --csv"),
            sh("sacct -aXDP -S now-5hours -o JobID,State,Start,End,Suspended,AllocCPUS")
        );

        // Ours are samples, which can be some seconds off at each of the changes.
        let fullness = json_of("ccsync usage --fullness --json");
        for (column, key) in [("Allocated", "allocatedHours"), ("Down", "downHours")] {
            let report = sh(&format!(
                "sreport -nP -t seconds cluster utilization start={from} end={until} format={column}"
            ));
            let (theirs, ours): (f64, f64) = (
                report.parse().expect(&report),
                fullness[0][key].as_f64().unwrap() * 3600.0,
            );
            println!("{column}: {ours:.0} for {theirs}");
            assert!((ours / theirs - 1.0).abs() <= 0.2);
        }
    });
}

#[test]
fn status_and_check_tell_of_a_stopped_service_and_of_changed_settings() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        assert!(sh("ccsync check").contains("are made as root"));
        sh(
            "install -D -t /usr/lib/systemd/system /project/packaging/slurm-sync.service; chmod 600 /lab/token",
        );
        assert!(
            try_sh("ccsync check")
                .1
                .contains("chown root:slurm /lab/token")
        );
        sh("rm /usr/lib/systemd/system/slurm-sync.service");

        let sync = cluster::start_sync();
        wait_for("the service", || try_sh("ccsync status").0 == 0);
        cluster::configure(&receiver, "# A comment changes nothing.\nkeep_days = 5");
        let status = json_of("ccsync status --json");
        assert_eq!(
            json!([status["version"], status["changedSettings"]]),
            json!([env!("CARGO_PKG_VERSION"), ["keep_days"]])
        );

        sh(&format!("kill -STOP {}", sync.id()));
        for command in ["ccsync status", "ccsync check"] {
            let (code, report, _) = try_sh(command);
            assert!(
                code == 1 && report.contains(&format!("kill -CONT {}", sync.id())),
                "{report}"
            );
        }
        cluster::kill(sync);
    });
}
