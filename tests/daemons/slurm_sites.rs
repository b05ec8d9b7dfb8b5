//! Set-ups of Slurm in which a wrong answer comes without an error.

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    model::Version::V15,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

#[test]
fn check_fails_if_only_slurmdbd_hides_jobs() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        cluster::configure(&receiver, "");
        sh(&format!(
            "echo PrivateData=jobs,users >>/etc/slurm/slurmdbd.conf; sacctmgr -i reconfigure
             useradd bridge; install -d -o bridge -m 700 {}",
            cluster::STATE
        ));
        wait_until(submit("", "0"), "COMPLETED");
        wait_for("accounting", || {
            sh("sacct -anX -o State").contains("COMPLETED")
        });
        assert_eq!(sh("runuser -u bridge -- sacct -anX"), "");

        let (code, report, _) = try_sh("ccsync check");
        let reason = "PrivateData=jobs in slurmdbd.conf hides other users' past jobs from bridge";
        assert!(code == 1 && report.contains(reason), "{report}");
        let (_, output, log) = try_sh("ccsync backfill --since 1h");
        assert!(log.contains(reason), "{output}{log}");

        sh(
            "sacctmgr -i add user bridge Account=root; sacctmgr -i modify user bridge set AdminLevel=Operator",
        );
        assert!(!try_sh("ccsync check").1.contains("PrivateData"));
        assert_ne!(sh("runuser -u bridge -- sacct -anX"), "");
    });
}

/// Stands in for a cloud: the node gets the name of this machine when it registers.
const RESUME: &str = r#"#!/bin/sh
scontrol update NodeName=cloud1 NodeAddr=ctl
mkdir -p /var/spool/slurmd-cloud1
/usr/sbin/slurmd -b -N cloud1
"#;

#[test]
fn the_job_that_boots_a_cloud_node_has_its_new_name() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        std::fs::write("/lab/resume", RESUME).unwrap();
        sh("chmod 755 /lab/resume; echo 127.0.1.1 cloud1 >>/etc/hosts");
        cluster::start("plain", "");
        sh(&format!(
            "printf '%s\n' ResumeProgram=/lab/resume SuspendProgram=/bin/true PrivateData=cloud \
                'NodeName=cloud1 Port=17030 CPUs=1 State=CLOUD' \
                'PartitionName=cloud Nodes=cloud1 SuspendTime=600' >>/etc/slurm/slurm.conf
             kill {0}; while kill -0 {0}; do sleep 0.1; done; slurmctld",
            cluster::pid("slurmctld")
        ));
        wait_for("the controller", || !try_sh("sinfo -hp cloud").1.is_empty());
        cluster::configure(&receiver, "node_hostname = true");
        let sync = cluster::start_sync();
        // With this job, the service learns of all nodes while the cloud node is off.
        wait_until_recorded(submit("-w n01", "600"), 1);
        wait_until_recorded(submit("-p cloud", "600"), 1);
        wait_for("both records", || receiver.jobs().len() == 2);
        let mut jobs = receiver.jobs().into_iter();
        let job = jobs.find(|job| job["partition"] == "cloud").unwrap();
        assert_eq!(job["resources"][0]["hostname"], "node01");
        cluster::kill(sync);
    });
}
