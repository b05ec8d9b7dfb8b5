//! The instructions of a real schedd under callgrind, and how many of them are the plugin's.

use std::fs;

use crate::{
    measure::compare,
    schedd::{queue_50_000_jobs, run_2_000_jobs, with_everything_on, with_ids},
    support::{model::Version, pool, receiver::Receiver, rig, sh},
};

const WRAPPER: &str = r#"#!/bin/sh
exec valgrind -q --tool=callgrind --compress-strings=no --callgrind-out-file=/lab/log/callgrind.%p \
    /usr/sbin/condor_schedd "$@"
"#;
/// Valgrind does not know the schedd's way to use clone, and makes it too slow for the usual timeouts.
const UNDER_VALGRIND: &str =
    "SCHEDD = /lab/schedd\nUSE_CLONE_TO_CREATE_PROCESSES = false\nTIMEOUT_MULTIPLIER = 20\n";

/// The instructions of all calls into the plugin, with all that those call in turn.
fn inside_plugin(profile: &str) -> f64 {
    let (mut sum, mut caller_is_plugin, mut enters) = (0.0, false, false);
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        let names_plugin = line.ends_with("/libccsync.so");
        match line.split_once('=').unwrap_or_default().0 {
            "ob" => caller_is_plugin = names_plugin,
            "cob" => enters = names_plugin && !caller_is_plugin,
            "calls" if std::mem::take(&mut enters) => {
                sum += lines
                    .next()
                    .unwrap()
                    .split(' ')
                    .nth(1)
                    .unwrap()
                    .parse::<f64>()
                    .unwrap();
            }
            _ => {}
        }
    }
    sum
}

pub fn run() {
    let receiver = Receiver::stand_in(Version::V15, None);
    fs::write("/lab/schedd", WRAPPER).unwrap();
    sh("chmod 755 /lab/schedd");
    pool::start(&format!(
        "{}{UNDER_VALGRIND}{}",
        with_ids(),
        with_everything_on(&receiver)
    ));
    let schedd = sh("pgrep -o callgrind");
    // The schedd opens these when it is not root.
    sh("chown condor /tmp/vgdb-pipe-*");
    let profile_of = |part: u32, work: fn()| {
        work();
        sh(&format!("vgdb --pid={schedd} dump"));
        rig::read(&format!("/lab/log/callgrind.{schedd}.{part}"))
    };
    profile_of(1, || ());
    let counts = [
        profile_of(2, queue_50_000_jobs),
        profile_of(3, run_2_000_jobs),
    ]
    .map(|profile| {
        let all: f64 = profile
            .lines()
            .find_map(|line| line.strip_prefix("totals: "))
            .unwrap()
            .parse()
            .unwrap();
        [all / 1e9, inside_plugin(&profile) / 1e9]
    });
    assert!(receiver.ended_jobs(2000)[0]["resources"][0]["hwthreads"].is_array());
    let both = [counts[0][0] + counts[1][0], counts[0][1] + counts[1][1]];
    for (work, [all, ours], target) in [
        ("submitting 50,000 jobs", counts[0], "none"),
        ("running 2,000 short jobs", counts[1], "none"),
        ("both", both, "at most 1.02x"),
    ] {
        assert!(ours > 0.0, "the profile shows no call into the plugin");
        compare(
            &format!("{work}, with and without the plugin's share"),
            all,
            all - ours,
            "billion",
            target,
        );
    }
}
