//! GRES strings such as `gpu:a100:2(IDX:1,3),scratch(CNT:10)`, of every release since 17.02.

use anyhow::{Result, anyhow};
use base::{
    model::{IndexSet, MAX_INDEX},
    sys::text::excerpt,
};
use nom::{
    IResult, Parser,
    branch::alt,
    bytes::complete::{is_not, tag, take_till},
    character::complete::{char, u64 as number},
    combinator::{all_consuming, opt, recognize, value},
    multi::{many1_count, separated_list0, separated_list1},
    sequence::{delimited, preceded, terminated},
};

/// The GPUs in one node's GRES.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    pub indices: IndexSet,
    /// GPUs that are counted but not named.
    pub unnamed: u32,
    /// The job has shards or an MPS share of them.
    pub shared: bool,
}

impl Gpus {
    pub fn count(&self) -> u32 {
        self.indices.count().saturating_add(self.unnamed)
    }
}

/// What stands in an entry's parentheses.
#[derive(Clone)]
enum Note<'a> {
    Indices(&'a str),
    Count(u64),
    /// The share that is held of each GPU.
    Shares(Vec<u64>),
    Other,
}

fn note(input: &str) -> IResult<&str, Note<'_>> {
    let rest = || take_till(|c| c == ')');
    let share = terminated(alt((number, value(0, char('-')))), (char('/'), number));
    let forms = alt((
        value(Note::Other, tag("IDX:N/A")),
        preceded(tag("IDX:"), rest()).map(Note::Indices),
        preceded(tag("CNT:"), terminated(number, rest())).map(Note::Count),
        separated_list1(char(','), share).map(Note::Shares),
        value(Note::Other, rest()),
    ));
    delimited(char('('), forms, char(')')).parse(input)
}

/// Such as `gpu:a100:2(IDX:1,3)`, or `gres/gpu=2` in a list of TRES.
struct Entry<'a> {
    name: &'a str,
    /// What follows the name: a type, a count, or both.
    rest: Vec<&'a str>,
    note: Option<Note<'a>>,
}

impl<'a> Entry<'a> {
    fn new((head, note): (&'a str, Option<Note<'a>>)) -> Self {
        let bare = head.strip_prefix("gres/").or(head.strip_prefix("gres:"));
        let mut rest = Vec::from_iter(bare.unwrap_or(head).split([':', '=']));
        let name = rest.remove(0);
        Self { name, rest, note }
    }

    fn count(&self) -> Option<u64> {
        self.rest.last()?.parse().ok()
    }

    fn is_a_share(&self) -> bool {
        matches!(self.name, "shard" | "mps")
    }
}

fn entries(input: &str) -> IResult<&str, Vec<Entry<'_>>> {
    let head = recognize(many1_count(alt((tag("(null)"), is_not("(),")))));
    separated_list0(char(','), (head, opt(note)).map(Entry::new)).parse(input)
}

/// As far as they can be read.
fn entries_in(text: &str) -> impl Iterator<Item = Entry<'_>> {
    entries(text).unwrap_or_default().1.into_iter()
}

/// The entries that count as GPUs.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    /// Shards and MPS too.
    Usual,
    Whole,
    /// A GRES that the site has named.
    Further(&'a str),
}

impl Kind<'_> {
    fn includes(self, name: &str) -> bool {
        match self {
            Self::Usual => matches!(name, "gpu" | "shard" | "mps"),
            Self::Whole => name == "gpu",
            Self::Further(further) => name.eq_ignore_ascii_case(further),
        }
    }

    /// A site may count GPUs only by their types. Shards and MPS are parts of one GPU on each node.
    pub fn count_in_tres(self, list: &str, nodes: u32) -> Option<u32> {
        let count = |name: &str| {
            let typed = list.split(',').filter_map(|item| {
                let kind_and_count = item.strip_prefix(&format!("gres/{name}:"))?;
                kind_and_count.rsplit_once('=')?.1.parse::<u32>().ok()
            });
            tres_count(list, &format!("gres/{name}")).or(typed.reduce(u32::saturating_add))
        };
        match self {
            Self::Usual => {
                count("gpu").or_else(|| Some(count("shard").or(count("mps"))?.min(nodes)))
            }
            Self::Whole => count("gpu"),
            Self::Further(name) => count(name),
        }
    }

    /// Each kind has indices of its own.
    pub fn name_of(self, index: u32) -> String {
        match self {
            Self::Usual | Self::Whole => index.to_string(),
            Self::Further(name) => format!("{name}:{index}"),
        }
    }
}

/// Reads an allocation, a request, or a node's inventory.
pub fn parse(text: &str) -> Result<Gpus> {
    read(text, Kind::Usual)
}

pub fn read(text: &str, kind: Kind) -> Result<Gpus> {
    let (_, all) = all_consuming(entries).parse(text).map_err(|_| {
        anyhow!(
            "{} is not a GRES string such as gpu:2(IDX:0-1)",
            excerpt(text)
        )
    })?;
    let mut gpus = Gpus::default();
    let mut ranges = Vec::new();
    for entry in all.iter().filter(|entry| kind.includes(entry.name)) {
        let shared = entry.is_a_share();
        // Before 20.02 a type of digits stands where the count is now, so indices outrank counts.
        let (indices, count) = match &entry.note {
            Some(Note::Indices(list)) => (IndexSet::parse(list)?, 0),
            Some(Note::Shares(shares)) => {
                let held = (0..=MAX_INDEX).zip(shares).filter(|(_, share)| **share > 0);
                (held.map(|(index, _)| index).collect(), 0)
            }
            Some(Note::Count(count)) => (IndexSet::default(), *count),
            Some(Note::Other) | None => (IndexSet::default(), entry.count().unwrap_or(1)),
        };
        let count = count.min(if shared { 1 } else { MAX_INDEX.into() }) as u32;
        gpus.shared |= shared && count + indices.count() > 0;
        gpus.unnamed = gpus.unnamed.saturating_add(count);
        ranges.push(indices);
    }
    gpus.indices = IndexSet::union(ranges);
    Ok(gpus)
}

/// Whether a list has any shard or MPS share, by its counts.
pub fn has_shares(text: &str) -> bool {
    entries_in(text).any(|entry| entry.is_a_share() && entry.count() > Some(0))
}

/// One value from a list such as `cpu=2,mem=200M,gres/gpu=1`.
fn tres<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    let mut items = list.split(',');
    items.find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

pub fn tres_count(list: &str, name: &str) -> Option<u32> {
    tres(list, name)?.parse().ok()
}

/// A length of time from such a list, without its fraction of a second.
pub fn tres_time<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    tres(list, name)?.split('.').next()
}

/// A size from such a list. One without a unit is in bytes.
pub fn tres_kilobytes(list: &str, name: &str) -> Option<u64> {
    let size = tres(list, name)?;
    let digits = size.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let mut units = ["", "K", "M", "G", "T", "P"].into_iter();
    let power = units.position(|unit| unit == &size[digits.len()..])?;
    Some((digits.parse::<f64>().ok()? * 1024f64.powi(power as i32 - 1)) as u64)
}

/// How many a node has, or a job holds or asks for. A list of TRES has the sum beside the types.
pub fn amount(text: &str, name: &str) -> u64 {
    let named = entries_in(text).filter(|entry| entry.name == name);
    let each = named.map(|entry| entry.count().unwrap_or(1));
    let sum = tres_count(text, &format!("gres/{name}"));
    sum.map_or_else(|| each.fold(0, u64::saturating_add), u64::from)
}

/// Those of GPUs and of their parts.
pub fn types(text: &str) -> impl Iterator<Item = &str> {
    let of_gpus = entries_in(text).filter(|entry| Kind::Usual.includes(entry.name));
    of_gpus.filter_map(|entry| match entry.rest[..] {
        [kind, count] if count != "0" && kind != "(null)" => Some(kind),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_every_form() {
        for (text, indices, unnamed, shared) in [
            ("", "", 0, false),
            ("(null)", "", 0, false),
            ("gpu(IDX:1,4-5)", "1,4-5", 0, false),
            ("gpu:3090(IDX:6)", "6", 0, false),
            ("gpu:l40s:2(IDX:2,0),gpu:1(IDX:7)", "0,2,7", 0, false),
            ("gpu:1(IDX:0),nic:1(IDX:1)", "0", 0, false),
            ("gpu:2g.10gb+me:0(IDX:)", "", 0, false),
            ("gpu:h100_3g.40gb:1(IDX:11)", "11", 0, false),
            ("gpu:(null):1(IDX:3)", "3", 0, false),
            ("tmp(CNT:10G),gpu:t4(CNT:2)", "", 2, false),
            ("gpu:t4:3(IDX:N/A)", "", 3, false),
            ("gpu:t4:4(S:0-1),gpuish:9", "", 4, false),
            ("shard:5(IDX:2)", "2", 0, true),
            ("mps:t4:60(0/100,60/100),tmp(CNT:1)", "1", 0, true),
            ("shard:7(-/4,4/4,3/4)", "1-2", 0, true),
            ("gres/gpu:t4:2", "", 2, false),
            ("gres:gpu", "", 1, false),
            ("cpu=4,gres/gpu=3", "", 3, false),
            ("gres/mps:50", "", 1, true),
        ] {
            let gpus = parse(text).unwrap();
            assert_eq!(gpus.indices.to_string(), indices, "{text}");
            assert_eq!((gpus.unnamed, gpus.shared), (unnamed, shared), "{text}");
        }
        let whole = read("gpu:t4:3,shard:t4:12", Kind::Whole).unwrap();
        assert_eq!(whole.count(), 3);
    }

    #[test]
    fn counts_what_accounting_has() {
        for (list, count) in [
            ("cpu=4,gres/gpu:t4=1,gres/gpu:l40=2", Some(3)),
            ("gres/gpu:t4=1,gres/gpu=2", Some(2)),
            ("gres/gpumem=5,gres/gpuutil=9", None),
            ("gres/shard:t4=3,gres/shard=3", Some(1)),
            ("gres/mps=50", Some(1)),
        ] {
            assert_eq!(Kind::Usual.count_in_tres(list, 1), count, "{list}");
        }
    }

    #[test]
    fn refuses_the_broken_and_the_huge() {
        for text in [
            "gpu(IDX:0",
            "gpu(IDX:0-99999999999)",
            "gpu(IDX:70000)",
            "gpu:1(IDX:0),",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn round_trips(entries in prop::collection::vec(("(:[a-z0-9.+_-]{1,8}){0,2}", 0..64u32), 0..6)) {
            let text: Vec<_> = entries.iter().map(|(kind, index)| format!("gpu{kind}(IDX:{index})")).collect();
            prop_assert_eq!(parse(&text.join(",")).unwrap().indices, entries.iter().map(|entry| entry.1).collect());
        }

        #[test]
        fn shares_only_add(text in "(gpu|mps|IDX:|CNT:|[(),:/0-9é-]){0,14}") {
            if let Ok(gpus) = parse(&text) {
                prop_assert!(read(&text, Kind::Whole).unwrap_or_default().count() <= gpus.count());
            }
        }
    }
}
