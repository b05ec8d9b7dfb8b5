//! What the unit tests of all crates share.

use std::{fs, io::Read};

use proptest::test_runner::{Config, RngSeed};

use crate::{
    config::Settings,
    model::{Ending, Fact, Node, Origin, Outcome, Run, RunKey},
};

pub const SCHEDD: Origin = Origin::Condor { submit_id: 0 };

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A file below `tests/samples`, which may be stored compressed.
pub fn sample(name: &str) -> Vec<u8> {
    let path = format!("{}/../../tests/samples/{name}", env!("CARGO_MANIFEST_DIR"));
    fs::read(&path).unwrap_or_else(|_| gunzip(&fs::read(format!("{path}.gz")).expect(name)))
}

pub fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed)
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

pub fn settings(origin: Origin) -> Settings {
    Settings::new(origin, "/nonexistent".into())
}

pub fn run(job: &str, start: i64) -> Run {
    Run {
        key: RunKey {
            job: job.into(),
            start,
            attempt: job.contains('.').into(),
        },
        submitted: job.contains('.').into(),
        user: "ann".into(),
        cpus: 1,
        nodes: vec![Node {
            host: "n01".into(),
            ..Node::default()
        }],
        ..Run::default()
    }
}

pub fn done(time: i64) -> Option<Ending> {
    Some(Ending::known(time, Outcome::Completed))
}

pub fn running(job: &str, start: i64) -> Fact {
    Fact::ran(run(job, start), None, false)
}

pub fn ended(job: &str, start: i64, end: i64) -> Fact {
    Fact::ran(run(job, start), done(end), false)
}
