//! Host lists such as `gpu[01-02,04],login`, expanded in the order that Slurm gives.

use anyhow::{Result, anyhow, bail, ensure};
use nom::{
    IResult, Parser,
    branch::alt,
    bytes::complete::{take_while, take_while1},
    character::complete::{char, digit1},
    combinator::{map_res, opt},
    multi::{many0, many1, separated_list1},
    sequence::{delimited, preceded, terminated},
};

use crate::sys::text::excerpt;

/// The largest clusters have about 160,000 nodes.
pub const MAX_HOSTS: u64 = 262_144;
/// Slurm's own limit.
const MAX_RANGE: u64 = 65_536;
const MAX_NAME: usize = 255;

struct Range {
    low: u64,
    high: u64,
    /// The lower bound as written decides the padding.
    width: usize,
}

enum Part<'a> {
    Text(&'a str),
    Ranges(Vec<Range>),
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

fn range(input: &str) -> IResult<&str, Range> {
    map_res(
        (digit1, opt(preceded(char('-'), digit1))),
        |(low, high): (&str, Option<&str>)| {
            let width = low.len();
            let high = high.unwrap_or(low).parse()?;
            low.parse().map(|low| Range { low, high, width })
        },
    )
    .parse(input)
}

fn pattern(input: &str) -> IResult<&str, Vec<Part<'_>>> {
    let text = take_while1(|c| !is_separator(c) && c != '[' && c != ']');
    let ranges = delimited(char('['), separated_list1(char(','), range), char(']'));
    many1(alt((text.map(Part::Text), ranges.map(Part::Ranges)))).parse(input)
}

/// The number of hosts in a pattern, found without building any.
fn size(parts: &[Part]) -> Result<u64> {
    let mut hosts = 1u64;
    let mut longest = 0;
    for part in parts {
        match part {
            Part::Text(text) => longest += text.len(),
            Part::Ranges(ranges) => {
                let mut choices = 0;
                let mut widest = 0;
                for &Range { low, high, width } in ranges {
                    ensure!(low <= high, "the range {low}-{high} runs backwards");
                    ensure!(
                        high - low < MAX_RANGE,
                        "the range {low}-{high} has more than {MAX_RANGE} hosts"
                    );
                    choices += high - low + 1;
                    widest = widest.max(width).max(high.max(1).ilog10() as usize + 1);
                }
                hosts = hosts.saturating_mul(choices);
                longest += widest;
            }
        }
    }
    ensure!(
        longest <= MAX_NAME,
        "a name is longer than {MAX_NAME} bytes"
    );
    Ok(hosts)
}

fn append_hosts(parts: &[Part], hosts: &mut Vec<String>) {
    let last_group = parts
        .iter()
        .rposition(|part| matches!(part, Part::Ranges(_)));
    let mut names = vec![String::new()];
    for (position, part) in parts.iter().enumerate() {
        let ranges = match part {
            Part::Text(text) => {
                for name in &mut names {
                    name.push_str(text);
                }
                continue;
            }
            Part::Ranges(ranges) => ranges,
        };
        let numbers: Vec<String> = ranges
            .iter()
            .flat_map(|&Range { low, high, width }| {
                (low..=high).map(move |n| format!("{n:0width$}"))
            })
            .collect();
        // Slurm varies the last group fastest, and the others from the left.
        names = if Some(position) == last_group {
            names
                .iter()
                .flat_map(|name| numbers.iter().map(move |n| format!("{name}{n}")))
                .collect()
        } else {
            numbers
                .iter()
                .flat_map(|n| names.iter().map(move |name| format!("{name}{n}")))
                .collect()
        };
    }
    hosts.append(&mut names);
}

/// With the number of their hosts.
fn patterns(text: &str) -> Result<(Vec<Vec<Part<'_>>>, u64)> {
    let gap = || take_while(is_separator);
    let patterns = match preceded(gap(), many0(terminated(pattern, gap()))).parse(text) {
        Ok(("", patterns)) => patterns,
        Ok((rest, _)) => bail!("expected a range such as [01-04,07] at {}", excerpt(rest)),
        Err(error) => bail!("{error}"),
    };
    let mut total = 0u64;
    for parts in &patterns {
        total = total.saturating_add(size(parts)?);
    }
    ensure!(total <= MAX_HOSTS, "it has more than {MAX_HOSTS} hosts");
    Ok((patterns, total))
}

fn explained(text: &str) -> Result<(Vec<Vec<Part<'_>>>, u64)> {
    patterns(text).map_err(|cause| anyhow!("bad host list {}: {cause}", excerpt(text)))
}

pub fn count(text: &str) -> Result<u64> {
    Ok(explained(text)?.1)
}

pub fn expand(text: &str) -> Result<Vec<String>> {
    let (patterns, total) = explained(text)?;
    let mut hosts = Vec::with_capacity(total as usize);
    for parts in &patterns {
        append_hosts(parts, &mut hosts);
    }
    Ok(hosts)
}

/// The name up to its first dot. An address stays whole.
pub fn short_name(host: &str) -> &str {
    match host.split_once('.') {
        Some((short, _)) if host.parse::<std::net::Ipv4Addr>().is_err() => short,
        _ => host,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    /// Slurm accepts these by accident, or crashes on them.
    const ACCIDENTS: [&str; 8] = [
        "n[18446744073709551614-18446744073709551615]",
        "n[99999999999999999999]",
        "n99999999999999999999999",
        "n1-3]",
        "n[1-]",
        "n[[1-2]]",
        "n[1, 2]",
        "n[+1-2]",
    ];

    #[test]
    fn agrees_with_slurm() {
        let cases: Vec<Value> =
            serde_json::from_slice(&crate::testing::sample("slurm/hostlists.json")).unwrap();
        assert!(cases.len() > 70);
        for case in cases {
            let text = case["expr"].as_str().unwrap();
            let hosts = expand(text);
            if ACCIDENTS.contains(&text) {
                continue;
            } else if case["error"].is_string() {
                assert!(hosts.is_err(), "{text}");
            } else if let Some(count) = case["count"].as_u64() {
                let hosts = hosts.unwrap();
                assert_eq!(hosts.len() as u64, count);
                assert_eq!(case["first"], hosts[0]);
                assert_eq!(case["last"], hosts[hosts.len() - 1]);
            } else {
                assert_eq!(Value::from(hosts.unwrap()), case["hosts"], "{text}");
            }
        }
    }

    #[test]
    fn refuses_what_is_too_large() {
        for (text, cause) in [
            ("n[0-99999999999]", "more than 65536"),
            (
                "a[1-9999]b[1-9999]c[1-9999]d[1-9999]e[1-9999]f[1-9999]",
                "more than 262144",
            ),
            (&format!("{}[1-9]", "n".repeat(255)), "longer than 255"),
            ("n[1-3", "at \"[1-3\""),
        ] {
            let error = expand(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn shortens_names_but_not_addresses() {
        assert_eq!(short_name("K07.cm.cluster"), "K07");
        assert_eq!(short_name("192.0.2.7"), "192.0.2.7");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn round_trips(prefix in "[a-z][a-z0-9-]{0,6}", low in 0..2000u32, more in 0..40u32, width in 1..6usize) {
            let hosts: Vec<_> = (low..=low + more).map(|n| format!("{prefix}{n:0width$}")).collect();
            prop_assert_eq!(&expand(&format!("{prefix}[{low:0width$}-{}]", low + more)).unwrap(), &hosts);
            prop_assert_eq!(&expand(&hosts.join(",")).unwrap(), &hosts);
        }

        #[test]
        fn gives_only_plain_names(text in "[né0-9\\[\\], -]{0,14}") {
            for host in expand(&text).unwrap_or_default() {
                prop_assert!(!host.is_empty() && !host.contains(['[', ']', ',', ' ']));
            }
        }
    }
}
