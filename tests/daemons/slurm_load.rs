//! What a poll asks of the controller, and what it does when an answer fails.

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    model::Version::V15,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

/// Jobs 1 to 2100 are held, which is enough to be polled by states.
fn start_with_a_long_queue() {
    cluster::start("plain", "");
    sh("seq 2100 | xargs -P2 -I{} sbatch -Q --hold job.sh 0");
}

#[test]
fn a_long_queue_is_listed_whole_only_once() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_with_a_long_queue();
        cluster::configure(&receiver, "reconcile_interval = 2\nnode_state_interval = 2");
        let requeued = submit("-p gpu --gres=gpu:1", "600");
        wait_until(requeued, "RUNNING");
        sh("sdiag --reset");
        let sync = cluster::start_sync();
        wait_until_recorded(requeued, 1);
        submit("", "0");
        submit("--array=1-2", "never");
        receiver.wait_for_table(
            &["jobState"],
            json!([["running"], ["completed"], ["failed"], ["failed"]]),
        );
        sh(&format!("scontrol requeue {requeued}"));
        wait_until_recorded(requeued, 2);
        sh(&format!("scancel {requeued}"));
        receiver.wait_for_table(
            &["jobState", "numAcc"],
            json!([
                ["preempted", 1],
                ["cancelled", 1],
                ["completed", 0],
                ["failed", 0],
                ["failed", 0]
            ]),
        );
        sh("ccsync status");
        let listings = sh("sdiag | grep -E 'REQUEST_JOB_(INFO|STATE) ' || true");
        // 22.05 cannot list states alone.
        assert_eq!(
            listings.contains("REQUEST_JOB_STATE") && listings.contains("2003) count:1 "),
            !cluster::is_release_22(),
            "{listings}"
        );
        cluster::kill(sync);
    });
}

#[test]
fn a_start_in_a_long_queue_takes_one_question() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_with_a_long_queue();
        let script = r#"echo "$*" >>/lab/questions
            [[ $* != *--json*'show job 2105' ]] || ! mkdir /lab/once 2>/dev/null || exec sleep 600"#;
        cluster::configure(&receiver, cluster::intercept(script));
        let sync = cluster::start_sync();
        wait_for("a poll", || try_sh("ccsync status").0 == 0);
        let single = submit("-p gpu -w g01 --gres=gpu:1", "600");
        wait_until_recorded(single, 1);
        let array = submit("-p gpu -w g02 --gres=gpu:4 --array=1-3", "600");
        wait_until_recorded(array + 1, 1);
        sh(&format!("scontrol hold {array}_2; scancel {array}_1"));
        wait_until_recorded(array, 1);
        let questions = rig::read("/lab/questions");

        let slow = submit("-p gpu -w g04 --gres=gpu:2", "600");
        assert_eq!(slow, 2105);
        let on = |host, gpus| json!([[cluster::node(host, 0..1, gpus)], cluster::SCRIPT]);
        let whole = on("g02", &[0, 1, 2, 3]);
        receiver.wait_for_table(
            &["resources", "jobScript"],
            json!([on("g01", &[0]), whole, whole, on("g04", &[0, 1])]),
        );
        cluster::kill(sync);

        let asked = |words: String| questions.matches(&format!("{words}\n")).count();
        let (listed, shown) = (format!("--jobs={single}"), format!("show job {single}"));
        // 22.05 has no listing of states, and no JSON for one job.
        let expected = usize::from(!cluster::is_release_22());
        assert_eq!((asked(listed), asked(shown)), (0, expected), "{questions}");
        assert_eq!(asked(format!("show job {array}")), 0, "{questions}");
    });
}

#[test]
fn a_run_between_two_polls_of_a_long_queue_takes_one_question() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_with_a_long_queue();
        let seen = submit("-w n01", "600");
        wait_until(seen, "RUNNING");
        let script = r#"while [[ -e /lab/pause && $* == *--only-job-state* ]]; do touch /lab/paused; sleep 0.1; done
            echo "$*" >>/lab/questions"#;
        cluster::configure(&receiver, cluster::intercept(script));
        let sync = cluster::start_sync();
        wait_until_recorded(seen, 1);
        sh("touch /lab/pause");
        // 22.05 has no listing of states, so it sees both jobs run.
        wait_for("the pause", || {
            cluster::is_release_22() || try_sh("ls /lab/paused").0 == 0
        });
        let unseen = submit("-w n02", "600");
        wait_until(unseen, "RUNNING");
        // Job 1 ends without a run, and must get no record.
        let both = format!("{seen},{unseen}");
        sh(&format!(
            "scontrol suspend {both}; sleep 5; scontrol resume {both}; sleep 3; scancel {both} 1"
        ));
        wait_until(seen, "CANCELLED");
        wait_until(unseen, "CANCELLED");
        sh("rm /lab/pause");
        let record = |job, host| {
            let nodes = [cluster::node(host, 0..1, &[])];
            cluster::expected(job, 1, json!({"jobState": "cancelled", "resources": nodes}))
        };
        receiver.ended_jobs(2);
        cluster::assert_records(&receiver, vec![record(seen, "n01"), record(unseen, "n02")]);
        cluster::kill(sync);

        let runs: Value = serde_json::from_str(&sh("ccsync jobs --json")).unwrap();
        for job in [seen, unseen] {
            let is_it = |run: &&Value| run["jobId"] == job;
            let run = runs.as_array().unwrap().iter().find(is_it).unwrap();
            let length = cluster::time(job, "EndTime") - cluster::time(job, "StartTime");
            let clock = cluster::field(job, "TimeUsed");
            let (minutes, seconds) = clock.split_once(':').unwrap();
            let used = minutes.parse::<i64>().unwrap() * 60 + seconds.parse::<i64>().unwrap();
            assert!(length - used >= 4);
            assert_eq!(run["suspended"], length - used, "{run}");
        }
        let questions = rig::read("/lab/questions");
        let asked = questions.matches(&format!("{unseen}\n")).count();
        assert_eq!(asked, usize::from(!cluster::is_release_22()), "{questions}");
    });
}

#[test]
fn failing_answers_delay_a_record_and_do_not_spoil_it() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        let script = r#"
            if [[ -e /lab/broken && ($* == *'show job'* || $* == *--json*) ]]; then echo >>/lab/failures; exit 1; fi
            [[ $* != *--json*'show job'* ]] || exit 1
            if [[ $* == *batch_script* ]] && mkdir /lab/once 2>/dev/null; then exit 0; fi"#;
        cluster::configure(&receiver, cluster::intercept(script));
        let sync = cluster::start_sync();
        wait_for("a poll", || cluster::sync_log().contains("polling cluster"));
        sh("touch /lab/broken");
        submit("-p gpu -w g01 -A chem --gres=gpu:1", "600");
        wait_for("many failures", || rig::read("/lab/failures").len() > 10);
        assert!(
            receiver.jobs().is_empty()
                && try_sh("ccsync status")
                    .1
                    .contains("cannot fetch the details")
        );
        sh("rm /lab/broken");
        receiver.wait_for_table(
            &["project", "resources", "jobScript"],
            json!([["chem", [cluster::node("g01", 0..1, &[0])], cluster::SCRIPT]]),
        );
        cluster::kill(sync);
    });
}

#[test]
fn accounting_stands_in_for_details_and_scripts() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start(
            "accounting",
            "AccountingStoreFlags=job_script\nRequeueExit=1",
        );
        let script =
            "[[ $* != *batch_script* && ($* != *'show job 2' || ! -e /lab/broken) ]] || exit 1";
        cluster::configure(
            &receiver,
            &format!("details = 'text'\n{}", cluster::intercept(script)),
        );
        sh("touch /lab/broken");
        let first = submit("", "0");
        wait_until(first, "COMPLETED");
        wait_for("its script", || sh("sacct -B -j 1").contains("sleep"));
        let sync = cluster::start_sync();
        sh("runuser -u alice -- sbatch -o /dev/null -p gpu --gres=gpu:2 --wrap 'sleep 6; exit 1'");
        wait_for("both", || receiver.jobs().len() >= 2);
        sh("scancel 2");
        let jobs = receiver.ended_jobs(2);
        assert_eq!(jobs[0]["metaData"]["jobScript"], cluster::SCRIPT);
        assert_eq!(
            json!([jobs[1]["project"], jobs[1]["numAcc"], jobs[1]["jobState"]]),
            json!(["physics", 2, "failed"])
        );
        cluster::kill(sync);
    });
}
