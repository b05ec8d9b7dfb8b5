//! `ccsync usage` and `ccsync waste`

use std::{ops::Range, path::PathBuf};

use base::{
    config::SHORTEST_WASTE,
    exit::{Exit, OrExit, Result},
    sys::time,
};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use reports::{
    Choice,
    usage::{Fullness, Group, Question, Reader, Resource, Survey, Tally, Waste},
};
use strum::{EnumMessage, ParseError, VariantArray};

use super::{
    Block, Report, Text,
    filter::ChoiceFlags,
    site::{self, Site},
    sites::Sites,
    whole_site::{self, Records},
};

/// Takes every spelling of a variant, and shows the first in the help.
pub fn one_of<Variant>() -> impl TypedValueParser<Value = Variant>
where
    Variant: EnumMessage + VariantArray + std::str::FromStr<Err = ParseError> + Clone + Send + Sync,
{
    let values = Variant::VARIANTS.iter().map(|variant| {
        let spellings = variant.get_serializations();
        PossibleValue::new(spellings[0]).aliases(&spellings[1..])
    });
    PossibleValuesParser::new(values).try_map(|word| word.parse::<Variant>())
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Sources {
    /// Sum over these ledgers, or their state directories, in place of this machine's; may be repeated
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "site")]
    ledger: Vec<PathBuf>,
    #[command(flatten)]
    whole_site: whole_site::Flag,
}

impl Sources {
    pub fn read(
        &self,
        site: &site::Arguments,
        tally: &mut dyn Tally,
        choice: Choice,
        now: i64,
    ) -> Result<()> {
        if let Some(cluster) = &self.whole_site.cluster {
            let site = Sites::for_the_server(site)?;
            let mut reader = Reader::new(tally, choice, site.settings.shortest_waste, now);
            return Records::open(&site, cluster, reader.period.clone())?.read_into(&mut reader);
        }
        if self.ledger.is_empty() {
            let mut reader = Reader::new(tally, choice, SHORTEST_WASTE, now);
            return Sites::borrow_ledgers(site, |site, ledger| {
                reader.add(ledger, Some(&site.settings))
            });
        }
        // This machine need not have settings of its own.
        let shortest_waste =
            Site::read(site).map_or(SHORTEST_WASTE, |own| own.settings.shortest_waste);
        let mut reader = Reader::new(tally, choice, shortest_waste, now);
        self.ledger
            .iter()
            .try_for_each(|path| reader.add_path(path))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// What to group by; separate several with commas
    #[arg(
        long,
        default_value = "user",
        ignore_case = true,
        value_delimiter = ',', value_parser = one_of::<Group>()
    )]
    by: Vec<Group>,
    #[command(flatten)]
    choice: ChoiceFlags,
    /// Count physics.theory as physics; with a number, keep that many parts of a project's name
    #[arg(long, value_name = "PARTS", num_args = 0..=1, default_missing_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    roll_up: Option<u8>,
    /// The period is this month, such as 2026-03
    #[arg(long, value_parser = time::parse_month, conflicts_with_all = ["quarter", "since", "until"])]
    month: Option<Range<i64>>,
    /// The period is this quarter, such as 2026-Q1
    #[arg(long, value_parser = time::parse_quarter, conflicts_with_all = ["since", "until"])]
    quarter: Option<Range<i64>>,
    /// The start of the period: a date, a date and time, or an age such as 7d [default: all that the ledger has]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<time::TypedTime>,
    #[command(flatten)]
    sources: Sources,
    /// Add the total to CSV and JSON too, as a last row
    #[arg(long)]
    total: bool,
}

impl Arguments {
    pub fn choice(&self) -> Choice {
        self.choice.to_choice()
    }

    fn period(&self, now: i64) -> Range<i64> {
        let chosen = self.month.clone().or(self.quarter.clone());
        let until = self.until.as_ref().map(|time| time.as_end(self.since));
        chosen.unwrap_or(self.since.unwrap_or(0)..until.unwrap_or(now + 1))
    }
}

impl Report for Fullness {
    fn write(&self, text: &mut Text) {
        if let Some(table) = self.table() {
            text.0.push(Block::Table(table));
            text.line("");
        }
        text.line(self.coverage());
    }
}

impl Report for Waste<'_> {
    fn write(&self, text: &mut Text) {
        let Some(table) = self.table() else {
            return text.line("No run has ended yet that is long enough to count (short_run, by default 5 minutes). For running jobs, add --running.");
        };
        text.0.push(Block::Table(table));
        if let Some(worst) = self.worst_runs() {
            text.line("");
            text.0.push(Block::Table(worst));
        } else if !self.has_a_figure() {
            text.line("\nNo run has a figure; ccsync check says what the site must switch on.");
        }
    }
}

pub fn survey(
    site: &site::Arguments,
    arguments: &Arguments,
    waste_of: Option<Resource>,
    has_charts: bool,
) -> Result<Survey> {
    let now = time::now();
    let period = arguments.period(now);
    time::check_period(period.start, period.end).or_exit(Exit::Usage)?;
    let question = Question {
        groups: arguments.by.clone(),
        project_depth: arguments.roll_up.map_or(usize::MAX, usize::from),
        period,
        waste_of,
        has_total: arguments.total,
        has_charts,
    };
    let mut survey = Survey::new(&question);
    arguments
        .sources
        .read(site, &mut survey, arguments.choice(), now)?;
    Ok(survey)
}
