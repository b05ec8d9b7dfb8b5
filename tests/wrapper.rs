//! `ccsync-pin` runs the job whatever is wrong, and changes nothing but its processors.

mod support;

use std::{fs, process::Command};

use support::outcome;

const JOB: &str =
    r#"echo "$1|$ids|$(awk '$1 == "Cpus_allowed_list:" { print $2 }' /proc/self/status)"; exit 7"#;

fn run(machine_ad: Option<&str>) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut wrapper = Command::new("packaging/ccsync-pin");
    if let Some(ad) = machine_ad {
        fs::write(&file, ad).unwrap();
        wrapper.env("_CONDOR_MACHINE_AD", file.path());
    }
    outcome(
        wrapper
            .env("ids", "own")
            .args(["/bin/sh", "-c", JOB, "-", "a  b"]),
    )
}

#[test]
fn pins_if_it_can_and_otherwise_stays_out_of_the_way() {
    let all = support::rig::status(std::process::id(), "Cpus_allowed_list");
    let first: u32 = all.split([',', '-']).next().unwrap().parse().unwrap();
    let pinned = format!("Cpus = 1\nAssignedCpuIds = \"c009_{first:03}\"\n");
    assert_eq!(
        run(Some(&pinned)),
        (7, format!("a  b|own|{first}"), String::new())
    );
    for ad in [
        None,
        Some(""),
        Some(&pinned.replace("= 1", "= 2")),
        Some("Cpus = 1\nAssignedCpuIds = \"c60000\"\n"),
        Some("Cpus = 1\nAssignedCpuIds = \"c$(exit 1)*\"\n"),
    ] {
        assert_eq!(
            run(ad),
            (7, format!("a  b|own|{all}"), String::new()),
            "{ad:?}"
        );
    }
}
