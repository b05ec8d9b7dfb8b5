//! The manual names only commands, flags and pages that exist.

use std::{fs, path::PathBuf, process::Command};

use crate::support::outcome;

/// With their text. The changelog is not among them, because it names what is gone.
fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = vec![PathBuf::from("../../README.md")];
    paths.extend(
        fs::read_dir("../../docs")
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "md"));
    paths
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each line of a block and each span in backticks, up to where another command or a comment begins.
fn typed_lines(text: &str) -> Vec<&str> {
    let code = text.split('`').skip(1).step_by(2);
    let lines = code
        .flat_map(str::lines)
        .map(|line| line.trim().trim_start_matches("$ "));
    lines
        .map(|line| line.split(['|', '#', '>', ';']).next().unwrap())
        .collect()
}

#[test]
fn every_documented_command_and_flag_exists() {
    let (mut seen, mut unknown) = (0, Vec::new());
    for (page, text) in pages() {
        for line in typed_lines(&text) {
            let words = Vec::from_iter(line.split_whitespace());
            let (program, command) = match words[..] {
                ["ccsync", command, ..] if command.starts_with(char::is_lowercase) => {
                    (env!("CARGO_BIN_EXE_ccsync"), Some(command))
                }
                ["ccsync", ..] => (env!("CARGO_BIN_EXE_ccsync"), None),
                ["slurm-sync", ..] => (env!("CARGO_BIN_EXE_slurm-sync"), None),
                _ => continue,
            };
            let (code, help, _) = outcome(Command::new(program).args(command).arg("--help"));
            let has = |flag: &str| help.split([' ', ',', '\n', '.']).any(|word| word == flag);
            if code != 0
                || !words
                    .iter()
                    .filter(|word| word.starts_with("--"))
                    .all(|flag| has(flag))
            {
                unknown.push(format!("{}: {line}", page.display()));
            }
            seen += 1;
        }
    }
    assert!(seen > 100, "{seen}");
    assert_eq!(unknown, [""; 0]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor_of = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let prose = String::from_iter(text.split('`').step_by(2));
        let targets = prose
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.starts_with("http")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                fs::read_to_string(&path)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            if !path.exists() || !(anchor.is_empty() || has_heading()) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
