//! `ccsync statements`

use std::{
    collections::BTreeSet,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base::{
    exit::{Exit, OrExit, Result},
    sys::{
        files,
        text::{counted, printable},
        time,
    },
};
use reports::{
    Choice,
    statements::{Projects, Statement, Statements},
};
use serde::Serialize;

use super::{Answer, Report, Text, our_records, site, usage::Sources};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The month, such as 2026-03 [default: the last one that has ended]
    #[arg(long, value_parser = time::parse_month)]
    month: Option<Range<i64>>,
    /// The directory for the statements
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// Only these projects, each with its subgroups
    #[arg(
        long,
        alias = "account",
        value_delimiter = ',',
        conflicts_with = "roll_up"
    )]
    project: Vec<String>,
    /// Count physics.theory as physics; with a number, keep that many parts of a project's name
    #[arg(long, value_name = "PARTS", num_args = 0..=1, default_missing_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    roll_up: Option<u8>,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
pub struct Written {
    project: String,
    files: Vec<PathBuf>,
}

impl Report for Vec<Written> {
    fn write(&self, text: &mut Text) {
        if self.is_empty() {
            return text.line("No statement was written.");
        }
        let row = |written: &Written| {
            let project = match written.project.as_str() {
                "" => "(none)",
                name => name,
            };
            [project.to_owned(), written.files[0].display().to_string()]
        };
        text.table(["PROJECT", "PAGE"], self.iter().map(row));
        text.line(format!(
            "\nWrote {}. Beside each page are its two CSV files.",
            counted(self.len(), "statement")
        ));
    }
}

fn write(statement: &Statement, folder: &Path) -> anyhow::Result<Written> {
    let mut paths = Vec::new();
    for file in statement.files()? {
        let path = folder.join(file.name);
        // It names users and their waste, so it is not for everybody.
        files::replace(&path, file.content.as_bytes(), 0o640)
            .with_context(|| format!("cannot write {}", path.display()))?;
        paths.push(path);
    }
    Ok(Written {
        project: statement.project.clone(),
        files: paths,
    })
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Vec<Written>>> {
    let now = time::now();
    let month = arguments
        .month
        .clone()
        .unwrap_or(time::month_of(time::month_of(now).start - 1));
    let name_of_the_month = time::name_of_month(month.start);
    if month.end > now {
        log::warn!(
            "{name_of_the_month} has not ended, but the statements compare it with a whole month"
        );
    }
    let projects = match arguments.project[..] {
        [] => Projects::All {
            depth: arguments.roll_up.map_or(usize::MAX, usize::from),
        },
        _ => Projects::Named(
            BTreeSet::from_iter(arguments.project.iter().map(|name| name.trim().to_owned()))
                .into_iter()
                .collect(),
        ),
    };
    let mut statements = Statements::new(projects, month);
    arguments
        .sources
        .read(site, &mut statements, Choice::default(), now)?;

    let folder = &arguments.output;
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot create {}", folder.display()))
        .or_exit(Exit::Io)?;
    let (mut report, mut failures) = (Vec::new(), Vec::new());
    for statement in statements.into_list() {
        match write(&statement, folder) {
            Ok(written) => report.push(written),
            Err(cause) => failures.push(format!(
                "project {} has no statement: {cause:#}",
                printable(&statement.project)
            )),
        }
    }
    if report.is_empty() && failures.is_empty() {
        log::info!(
            "there was no run to report in {name_of_the_month}; --month names another month"
        );
    }
    Ok(Answer {
        report,
        verdict: our_records::verdict(&failures),
    })
}
