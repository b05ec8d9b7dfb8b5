//! The rules of `docs/architecture.md` that a compiler does not enforce.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Each folder may use only those before it.
const LAYERS: [&str; 14] = [
    "sys",
    "model",
    "config",
    "spool",
    "ledger",
    "hardware",
    "cockpit",
    "scheduler",
    "htcondor",
    "slurm",
    "service",
    "plugin",
    "commands",
    "cli",
];

fn product_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        match path.file_stem().unwrap().to_str().unwrap() {
            "tests" => {}
            _ if path.is_dir() => files.extend(product_files(&path)),
            _ => files.push(path),
        }
    }
    files
}

/// The folders that follow `crate::`, alone or in braces.
fn folders_named_in(code: &str) -> Vec<String> {
    let first_word = |text: &str| -> String {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    let mut folders = Vec::new();
    for rest in code.split("crate::").skip(1) {
        folders.push(first_word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => folders.push(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    folders.retain(|folder| !folder.is_empty());
    folders
}

fn imports_of(folder: &str) -> Vec<(PathBuf, String)> {
    let mut imports = Vec::new();
    for file in product_files(&Path::new("src").join(folder)) {
        let code = fs::read_to_string(&file).unwrap();
        let product = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        imports.extend(
            folders_named_in(product)
                .into_iter()
                .map(|used| (file.clone(), used)),
        );
    }
    imports
}

#[test]
fn imports_point_one_way() {
    assert_eq!(
        folders_named_in("use crate::{a::{x, y}, b}; crate::c::z(d, e)"),
        ["a", "b", "c"]
    );
    for (height, folder) in LAYERS.iter().enumerate() {
        for (file, used) in imports_of(folder) {
            assert!(
                LAYERS[..=height].contains(&used.as_str()),
                "{file:?} uses {used}"
            );
        }
    }
}

#[test]
fn schedulers_and_the_server_know_nothing_of_each_other() {
    for (folder, strangers) in [
        ("scheduler", &["cockpit"][..]),
        ("htcondor", &["cockpit"]),
        ("slurm", &["cockpit", "htcondor"]),
        ("service", &["htcondor", "slurm"]),
        (
            "plugin",
            &[
                "ledger",
                "hardware",
                "cockpit",
                "scheduler",
                "slurm",
                "service",
            ],
        ),
        ("commands", &["plugin"]),
        ("cli", &["plugin"]),
    ] {
        let imports = imports_of(folder);
        assert!(!imports.is_empty());
        for (file, used) in imports {
            assert!(!strangers.contains(&used.as_str()), "{file:?} uses {used}");
        }
    }
}

#[test]
fn the_architecture_page_maps_every_folder() {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    for entry in fs::read_dir("src").unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(page.contains(&format!("`{name}")), "{name}");
    }
}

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
    assert!(in_plugin.contains("ccsync::htcondor::tracker"));
    for forbidden in [
        "ccsync::ledger::",
        "ccsync::cockpit::",
        "ccsync::model::masks::Masks::apply",
        "ccsync::hardware::gpu_map::GpuMap::read",
        "ccsync::sys::files::read_text",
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

#[test]
fn the_architecture_page_draws_every_stage_of_a_delivery() {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let drawing = page
        .split("`ledger::Stage`:")
        .nth(1)
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap();
    let code = fs::read_to_string("src/ledger/delivery.rs").unwrap();
    let variants = code
        .split("pub enum Stage {")
        .nth(1)
        .unwrap()
        .split('}')
        .next()
        .unwrap();
    let stages = variants.lines().filter(|line| !line.contains("//"));
    let stages = BTreeSet::from_iter(stages.filter_map(|line| line.trim().strip_suffix(',')));
    let is_a_name = |word: &&str| word.starts_with(char::is_uppercase);
    let drawn = BTreeSet::from_iter(drawing.split_whitespace().filter(is_a_name));
    assert_eq!(drawn, stages);
}
