//! The programs when root runs them.

use crate::support::{rig, sh, try_sh};

#[test]
fn root_follows_no_link_of_the_services_user() {
    rig::inside(|| {
        sh(
            "install -d -m 700 /root/private; install -d -o bob /home/bob/state
            runuser -u bob -- ln -s /root/private /home/bob/link
            runuser -u bob -- ln -s /root/private/file /home/bob/state/ledger.sqlite",
        );
        for directory in ["link", "link/deeper", "state"] {
            let (code, _, complaint) = try_sh(&format!(
                "slurm-sync --input /project/examples/scontrol.txt --state-dir /home/bob/{directory}"
            ));
            assert!(code == 74 && complaint.contains("/home/bob"), "{complaint}");
            assert_eq!(sh("ls /root/private"), "");
        }
        sh(
            "slurm-sync --input /project/examples/scontrol.txt --state-dir /home/bob/own; ccsync jobs --state-dir /home/bob/own",
        );
        assert_eq!(sh("find /home/bob/own -perm /077 -o ! -user bob"), "");
    });
}
