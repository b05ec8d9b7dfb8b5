//! The rules of `docs/architecture.md` that a compiler does not enforce.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

/// Its own, and those that it takes from the C library.
fn symbols_of(file: &Path) -> String {
    let list = |table: &str| {
        let listed = Command::new("nm").arg(table).arg(file).output().unwrap();
        assert!(listed.status.success(), "{listed:?}");
        String::from_utf8(listed.stdout).unwrap()
    };
    list("--demangle") + &list("--dynamic")
}

/// The linker keeps in the library only what the schedd's callbacks can reach.
#[test]
fn the_plugin_reaches_nothing_that_could_make_the_schedd_wait() {
    let program = Path::new(env!("CARGO_BIN_EXE_ccsync"));
    let in_plugin = symbols_of(&program.with_file_name("deps/libccsync.so"));
    let in_program = symbols_of(program);
    assert!(in_plugin.contains("ccsync_jobads::tracker"));
    for forbidden in [
        "ccsync_ledger::",
        "ccsync_cockpit::",
        "ccsync_base::model::masks::Masks::apply",
        "ccsync_cockpit::hardware::gpu_map::GpuMap::read",
        "ccsync_base::sys::files::read_text",
        "sqlite3_step",
        "ureq::",
        "rustls::",
        " getpwuid_r",
        " getaddrinfo",
        " connect@",
        " pthread_create",
        " fsync",
    ] {
        assert!(in_program.contains(forbidden), "{forbidden} is no symbol");
        let found = in_plugin.lines().find(|line| line.contains(forbidden));
        assert_eq!(found, None);
    }
}

fn dependencies_of(package: &str) -> BTreeSet<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args([
        "tree",
        "--locked",
        "--offline",
        "--edges=normal,build",
        "--prefix=none",
        "--package",
        package,
    ]);
    let listed = crate::support::output(&mut tree);
    listed
        .lines()
        .filter_map(|line| Some(line.split(' ').next()?.to_owned()))
        .collect()
}

#[test]
fn the_plugin_needs_no_database_or_network_and_the_programs_no_cpp() {
    let (of_plugin, of_programs) = (dependencies_of("ccsync-plugin"), dependencies_of("ccsync"));
    for name in ["rusqlite", "rustls", "ring", "ureq", "tokio", "clap"] {
        assert!(
            of_programs.contains(name) && !of_plugin.contains(name),
            "{name}"
        );
    }
    for name in ["ccsync-plugin", "bindgen"] {
        assert!(
            of_plugin.contains(name) && !of_programs.contains(name),
            "{name}"
        );
    }
}

#[test]
fn the_architecture_page_draws_every_phase_of_a_delivery() {
    let page = fs::read_to_string("../../docs/architecture.md").unwrap();
    let drawing = page
        .split("`Phase`:")
        .nth(1)
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap();
    let code = fs::read_to_string("../../crates/cockpit/src/delivery/state.rs").unwrap();
    let (_, variants) = code.split_once("enum Phase {\n").unwrap();
    let (variants, _) = variants.split_once("\n}").unwrap();
    let names = variants
        .lines()
        .filter_map(|line| line.strip_prefix("    ")?.split([' ', '(', ',']).next());
    let stages = BTreeSet::from_iter(names.filter(|name| name.starts_with(char::is_uppercase)));
    let is_a_name = |word: &&str| word.starts_with(char::is_uppercase);
    let drawn = BTreeSet::from_iter(drawing.split_whitespace().filter(is_a_name));
    assert_eq!(drawn, stages);
}
