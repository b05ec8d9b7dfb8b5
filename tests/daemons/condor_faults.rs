//! The plugin and its courier when things go wrong.

use std::fs;

use serde_json::json;

use crate::support::{
    model::Version::V15,
    pool::{self, STATE, submit},
    receiver::{Fault, Receiver},
    rig, sh, token, try_sh, wait_for,
};

#[test]
fn outage_crash_and_lost_answers_cost_nothing() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        receiver.set_fault(Fault::Down);
        pool::start(&pool::knobs(&receiver));
        submit("arguments = 0; environment = HUSH=hush-hush; queue 5");
        pool::wait_until_empty();
        let survivor = submit("arguments = 600; request_gpus = 1");
        pool::wait_until_executing(survivor, 1);
        sh(&format!("condor_vacate_job {survivor}"));
        pool::wait_until_executing(survivor, 2);
        let claim =
            sh("grep -m1 ' ClaimId ' /var/spool/condor/job_queue.log | sed 's/.*]//; s/\"//'");

        pool::crash_schedd();
        pool::restart_schedd();
        wait_for("the reconnection", || {
            rig::read("/lab/log/ShadowLog").contains("Reconnect SUCCESS")
        });
        submit("arguments = 0");
        wait_for("the last job", || {
            sh("condor_history -af ClusterId").contains('3')
        });
        sh(&format!("condor_rm {survivor}"));
        pool::wait_until_empty();
        assert_eq!(receiver.jobs().len(), 0);

        receiver.set_fault(Fault::LosesFirstAnswers);
        let mut runs = vec![json!({}); 5];
        runs.extend([
            json!({"numAcc": 1, "jobState": "preempted"}),
            json!({"numAcc": 1, "jobState": "cancelled"}),
            json!({}),
        ]);
        pool::assert_records(&receiver, &runs);

        assert!(claim.len() > 16, "{claim}");
        for secret in [rig::read("/lab/token"), claim, "hush-hush".into()] {
            assert_eq!(
                try_sh(&format!(
                    "grep -rlF '{secret}' {STATE} /lab/log/CcsyncLog /lab/log/SchedLog"
                ))
                .1,
                ""
            );
        }
    });
}

#[test]
fn a_job_that_the_server_lost_in_its_outage_is_sent_again_at_once() {
    rig::inside(|| {
        let receiver = Receiver::stand_in(V15, None);
        pool::start(&format!(
            "{}CCSYNC_NODE_STATE_INTERVAL = 0",
            pool::knobs(&receiver)
        ));
        submit("arguments = 600");
        wait_for("its start", || receiver.jobs().len() == 1);
        let listings = || {
            receiver
                .front()
                .requests
                .iter()
                .filter(|(_, request)| request.path.contains("state=running"))
                .count()
        };
        wait_for("the reconciliations of the start-up", || {
            listings() >= 2 && try_sh("ccsync status").0 == 0
        });

        receiver.set_fault(Fault::Down);
        receiver.front().model().jobs[0].deleted = true;
        let before = receiver.front().requests.len();
        submit("arguments = 0");
        wait_for("a long outage", || {
            receiver.front().requests.len() > before + 6
        });
        let (code, output, _) = try_sh("ccsync reconcile --dry-run");
        assert!(
            code == 69 && !output.contains("Nothing to repair"),
            "{code} {output}"
        );
        receiver.set_fault(Fault::None);
        wait_for("both jobs", || receiver.jobs().len() == 2);
    });
}

#[test]
fn the_schedd_never_waits_for_a_server_that_hangs() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        receiver.set_fault(Fault::Hangs);
        let inline = token::good();
        pool::start(&format!(
            "{}CCSYNC_APIKEY_FILE =\nCCSYNC_APIKEY = {inline}\nCCSYNC_TIMEOUT = 3600",
            pool::knobs(&receiver)
        ));
        submit("arguments = 0; queue 3");
        wait_for("a request that hangs", || {
            !receiver.front().requests.is_empty()
        });
        submit("arguments = 0; queue 3");
        pool::wait_until_empty();
        wait_for("all runs in the ledger", || {
            sh("ccsync jobs --state completed").lines().count() == 7
        });

        let schedd = pool::schedd();
        assert_eq!(rig::status(schedd, "Threads"), "1");
        assert!(!sh("ps -eww -o args").contains(&inline));
        let (condor, couriers) = (
            sh("id -u condor"),
            rig::processes("^/opt/ccsync/ccsync courier"),
        );
        assert_eq!(couriers.len(), 2);
        for &courier in &couriers {
            assert_eq!(rig::status(courier, "Uid"), [&*condor; 4].join("\t"));
            assert_eq!(rig::status(courier, "CapPrm"), "0000000000000000");
        }
        assert_eq!(sh(&format!("ls /proc/{}/fd", couriers[0])), "0\n1\n2");
        assert_eq!(
            sh(&format!("find {STATE} -perm /077 -o ! -user condor")),
            ""
        );

        receiver.set_fault(Fault::None);
        pool::assert_records(&receiver, &vec![json!({}); 6]);
        // Without its master, nothing but the courier itself can end the courier.
        rig::processes("^condor_procd|condor_master")
            .into_iter()
            .chain([schedd])
            .for_each(rig::kill);
        wait_for("the courier to end", || {
            rig::processes("^/opt/ccsync/ccsync courier").is_empty()
        });
    });
}

#[test]
fn a_wrong_knob_gets_one_line_and_stops_no_job() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        fs::write("/lab/broken.json", "{\n\"node01\": ").unwrap();
        sh("mkfifo /lab/pipe; install -m 600 /dev/null /lab/roots");
        let mistakes = [
            ("CCSYNC_URL", "", "not set"),
            ("CCSYNC_URL", "cockpit:8080", "http://"),
            ("CCSYNC_CLUSTER_NAME", "", "not set"),
            ("CCSYNC_APIKEY_FILE", "/lab/roots", "Permission denied"),
            ("CCSYNC_SUBMIT_ID", "sixty", "0 to 63"),
            ("CCSYNC_PROGRAM", "/lab/nothing", "No such file"),
            ("CCSYNC_GPU_MAP", "/lab/broken.json", "line 2"),
            ("CCSYNC_GPU_MAP", "/lab/pipe", "not a regular file"),
            ("CCSYNC_STATE_DIR", "/root/state", "Permission denied"),
        ];
        pool::start("");
        for (knob, value, cause) in mistakes {
            // The plugin reads no file that a knob names, so the courier tells of those.
            let log = || -> Vec<String> {
                if ["CCSYNC_APIKEY_FILE", "CCSYNC_GPU_MAP"].contains(&knob) {
                    pool::courier_errors()
                } else {
                    pool::schedd_log()
                }
            };
            let before = log().len();
            pool::configure(&format!("{}{knob} = {value}", pool::knobs(&receiver)));
            pool::restart_schedd();
            submit("arguments = 0");
            pool::wait_until_empty();
            wait_for("the line", || {
                log()[before..].iter().any(|line| line.contains("CCSYNC_"))
            });
            let lines = Vec::from_iter(
                log()
                    .into_iter()
                    .skip(before)
                    .filter(|line| line.contains("CCSYNC_")),
            );
            assert!(
                matches!(&lines[..], [line] if line.starts_with(knob) && line.contains(cause)),
                "{knob}: {lines:?}"
            );
        }
        pool::configure(&pool::knobs(&receiver));
        pool::restart_schedd();
        pool::assert_records(&receiver, &vec![json!({}); mistakes.len()]);
    });
}

#[test]
fn a_new_token_and_a_new_gpu_map_need_no_restart() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let knobs = pool::knobs(&receiver);
        fs::write("/lab/token", token::with(&["api"], -60)).unwrap();
        fs::write("/lab/map.json", "{}").unwrap();
        pool::start(&format!("{knobs}CCSYNC_GPU_MAP = /lab/map.json"));
        submit("arguments = 0; request_gpus = 1");
        pool::wait_until_empty();
        wait_for("the complaint", || {
            pool::courier_log().contains("does not accept the token")
        });
        sh("cp /project/examples/gpu-map.json /lab/map.json");
        fs::write("/lab/token", format!("\u{feff}{}\r\n", token::good())).unwrap();
        receiver.ended_jobs(1);

        fs::write("/lab/map.json", "{").unwrap();
        submit("arguments = 0; request_gpus = 2");
        pool::wait_until_empty();
        pool::assert_records(&receiver, &[json!({"numAcc": 1}), json!({"numAcc": 2})]);
        assert!(pool::courier_log().contains("/lab/map.json is not a GPU map"));
    });
}
