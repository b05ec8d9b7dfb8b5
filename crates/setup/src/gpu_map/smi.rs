//! Saved output of `nvidia-smi --query-gpu=... --format=csv`, `rocm-smi --showbus` or `amd-smi list`: of
//! one host, or of many through pdsh or clush.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base::{model::pci, sys::text::excerpt};

#[derive(Debug, Default, PartialEq)]
pub struct ToolOutput {
    /// By host list and index.
    pub addresses: BTreeMap<String, BTreeMap<u32, String>>,
    /// Each names a GPU that the output lacks.
    pub gaps: Vec<String>,
    /// Some host's GPUs had no index, and were put in PCI order.
    pub assumes_an_order: bool,
    /// Some GPUs are on lines that name no host.
    pub has_unnamed_hosts: bool,
}

#[derive(Default)]
struct Rows {
    gpus: Vec<(Option<u32>, String)>,
    /// The number of a line in which the tool could not reach a GPU.
    failure: Option<usize>,
    /// The number of a line after the first GPU that is of no known kind.
    stray: Option<usize>,
    is_divided: bool,
    /// From the heading, where there is one. The inner `None` is a heading without an index.
    index_column: Option<Option<usize>>,
    /// From `GPU: 0`, with which amd-smi begins the lines of a GPU.
    index_of_block: Option<u32>,
    /// amd-smi lists each partition of a card, under the card's address.
    has_partitions: bool,
}

fn cells(line: &str) -> Vec<&str> {
    let separators = [',', ';', '\t', '|'];
    let cells = if line.contains(separators) {
        Vec::from_iter(line.split(separators))
    } else {
        line.split_whitespace().collect()
    };
    cells
        .into_iter()
        .map(|cell| cell.trim().trim_matches(['"', '\'']).trim())
        .collect()
}

fn whole_number(cell: &str) -> Option<u32> {
    cell.strip_suffix(".0")
        .unwrap_or(cell)
        .trim_end_matches(':')
        .parse()
        .ok()
}

/// rocm-smi writes `GPU[0]`, and in CSV `card0`.
fn labelled_index(line: &str) -> Option<u32> {
    let index = |cell: &str| {
        let cell = cell.to_lowercase();
        let rest = ["gpu[", "hcu[", "dcu[", "card"]
            .iter()
            .find_map(|label| cell.strip_prefix(label))?;
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    cells(line).into_iter().find_map(index)
}

fn is_a_warning(line: &str) -> bool {
    let label = line.split(':').next().unwrap_or_default();
    ["warning", "error", "info"].contains(&label.trim().to_lowercase().as_str())
}

/// amd-smi's labels, such as `BDF`, are in capitals and have no digit, unlike a host's name.
fn is_a_label(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

/// Takes off the `HOST: ` of pdsh.
fn split_host(line: &str) -> Option<(&str, &str)> {
    let (host, rest) = line.split_once(": ")?;
    let is_a_host = !host.bytes().all(|byte| byte.is_ascii_digit())
        && !host.contains([' ', ';', '"', '\t'])
        && !is_a_label(host)
        && !is_a_warning(line)
        && labelled_index(host).is_none()
        && pci::canonical(host).is_none()
        && !host.contains(':');
    is_a_host.then_some((host, rest.trim()))
}

impl Rows {
    fn index_in(&self, line: &str) -> Result<Option<u32>> {
        if let Some(index) = labelled_index(line).or(self.index_of_block) {
            return Ok(Some(index));
        }
        let cells = cells(line);
        let numbers = Vec::from_iter(cells.iter().filter_map(|cell| whole_number(cell)));
        match (self.index_column, &numbers[..]) {
            (Some(Some(column)), _) => cells
                .get(column)
                .and_then(|cell| whole_number(cell))
                .map(Some)
                .context("it has no index"),
            (None, [])
                if cells
                    .iter()
                    .any(|cell| cell.contains(':') && pci::canonical(cell).is_none()) =>
            {
                bail!("it has something in front that is not a host's name, colon and space")
            }
            (Some(None), _) | (None, []) => Ok(None),
            (None, [index]) => Ok(Some(*index)),
            (None, _) => bail!("it has several numbers, and no heading says which is the index"),
        }
    }

    fn read(&mut self, line: &str, number: usize) -> Result<()> {
        if let Some(index) = line.strip_prefix("GPU: ").and_then(whole_number) {
            self.index_of_block = Some(index);
            self.has_partitions = true;
            return Ok(());
        }
        let is_another_detail = self.index_of_block.is_some() && !line.starts_with("BDF:");
        if is_another_detail || (is_a_warning(line) && !line.contains("GPU is lost")) {
            return Ok(());
        }
        let words =
            line.split(|c: char| matches!(c, ',' | ';' | '"' | '\'' | '|') || c.is_whitespace());
        let mut addresses = Vec::from_iter(words.filter_map(pci::canonical));
        addresses.dedup();
        let titles = cells(line);
        let starts_like_a_row = line.contains("GPU-")
            || labelled_index(line).is_some()
            || titles
                .iter()
                .find(|cell| !cell.is_empty())
                .is_some_and(|cell| cell.parse::<u8>().is_ok());
        match &addresses[..] {
            _ if line.starts_with("Unable to determine") || line.contains("GPU is lost") => {
                self.failure = Some(number)
            }
            [address] => {
                ensure!(
                    self.has_partitions || self.gpus.iter().all(|(_, known)| known != address),
                    "{address} is listed twice; put each host's name and a colon in front of its lines"
                );
                self.gpus.push((self.index_in(line)?, address.clone()));
                self.is_divided = self.stray.is_some();
            }
            // A GPU that is left out would shift the indices of the others.
            [] if starts_like_a_row => bail!(
                "there is no PCI address in {}; query pci.bus_id",
                excerpt(line)
            ),
            [] if titles.iter().any(|title| {
                ["host", "hostname", "node"].contains(&title.to_lowercase().as_str())
            }) =>
            {
                bail!(
                    "a column of hosts is not read; put each host's name, a colon and a space in front of its lines"
                )
            }
            [] if titles.contains(&"gpu_bdf") => {
                self.index_column = Some(titles.iter().position(|title| *title == "gpu"));
                self.has_partitions = true;
            }
            [] if line.to_lowercase().contains("bus_id") => {
                self.index_column = Some(
                    titles
                        .iter()
                        .position(|title| title.eq_ignore_ascii_case("index")),
                )
            }
            [] if !self.gpus.is_empty() && line.contains(char::is_alphanumeric) => {
                self.stray = Some(number)
            }
            [] => {}
            _ => bail!("there is more than one PCI address"),
        }
        Ok(())
    }
}

impl ToolOutput {
    fn add(&mut self, hosts: &str, mut rows: Rows) -> Result<()> {
        if rows.gpus.iter().all(|(index, _)| index.is_none()) {
            if let (Some(line), true) = (rows.stray, rows.is_divided) {
                bail!(
                    "line {line}: it divides GPUs that have no index; if it names a host, put that and a colon in front of each of its lines"
                );
            }
            if let Some(line) = rows.failure {
                bail!(
                    "line {line}: a GPU of {hosts} does not answer, and without indices the others cannot be placed"
                );
            }
            rows.gpus.sort();
            for (position, (index, _)) in (0..).zip(&mut rows.gpus) {
                *index = Some(position);
                self.assumes_an_order = true;
            }
        }
        let mut by_index = BTreeMap::new();
        for (index, address) in rows.gpus {
            let index = index.with_context(|| {
                format!("{address} on {hosts} has no index, and other GPUs have one")
            })?;
            ensure!(
                index < 1024,
                "{index} cannot be the index of {address} on {hosts}; keep the heading in the file"
            );
            ensure!(
                by_index.insert(index, address).is_none(),
                "{hosts} has the index {index} twice; put each host's name and a colon in front of its lines"
            );
        }
        let Some(&highest) = by_index.keys().last() else {
            return Ok(());
        };
        let gaps = Vec::from_iter(
            (0..highest)
                .filter(|index| !by_index.contains_key(index))
                .map(|index| format!("{index} on {hosts}")),
        );
        match rows.failure {
            Some(line) if gaps.is_empty() => {
                self.gaps.push(format!("the one of line {line} on {hosts}"))
            }
            _ => self.gaps.extend(gaps),
        }
        self.addresses.insert(hosts.into(), by_index);
        Ok(())
    }
}

/// Lines that name no host are for `hosts`.
pub fn read<'a>(text: &'a str, mut hosts: &'a str) -> Result<ToolOutput> {
    let unnamed = hosts;
    let lines = Vec::from_iter(text.lines().map(str::trim));
    let is_a_rule = |position: Option<usize>| {
        position
            .and_then(|position| lines.get(position))
            .is_some_and(|line| line.len() > 9 && line.bytes().all(|byte| byte == b'-'))
    };
    let mut by_hosts: BTreeMap<&str, Rows> = BTreeMap::new();
    for (position, line) in lines.iter().enumerate() {
        let first_word = line.split(' ').next().unwrap_or_default();
        // clush -b and dshbak put the hosts between two rules.
        if is_a_rule(position.checked_sub(1))
            && is_a_rule(Some(position + 1))
            && !line.contains(':')
        {
            hosts = first_word;
        } else if !line.starts_with('#') {
            let (hosts, line) = split_host(line).unwrap_or((hosts, line));
            by_hosts
                .entry(hosts)
                .or_default()
                .read(line, position + 1)
                .with_context(|| format!("line {}", position + 1))?;
        }
    }
    let mut listing = ToolOutput::default();
    for (hosts, rows) in by_hosts {
        if hosts == unnamed {
            listing.has_unnamed_hosts = !rows.gpus.is_empty();
        } else if rows.gpus.is_empty() {
            listing.gaps.push(format!("any on {hosts}"));
            continue;
        }
        listing.add(hosts, rows)?;
    }
    ensure!(
        !listing.addresses.is_empty(),
        "it has no PCI address; save it with: nvidia-smi --query-gpu=index,pci.bus_id --format=csv"
    );
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such as `g1 0=0A 1=4F`, by the number of the bus.
    fn summary(text: &str) -> String {
        let listing = read(text, "g1").unwrap();
        let mut words = Vec::new();
        for (hosts, gpus) in listing.addresses {
            words.push(hosts);
            words.extend(
                gpus.iter()
                    .map(|(index, address)| format!("{index}={}", &address[9..11])),
            );
        }
        [words, listing.gaps].concat().join(" ")
    }

    #[test]
    fn goes_by_the_printed_indices_however_it_was_saved() {
        for text in [
            "name, memory.total, index, pci.bus_id\nNVIDIA A100, 40, 1, 00000000:0A:00.0\nNVIDIA A100, 40, 0, 00000000:4F:00.0\n",
            "Our GPUs\n\n\"0\";\"0000:4f:00.0\";\"x\"\n\"1\";\"0000:0a:00.0\";\"x\"\n;\n",
            "g1: 0\t00000000:4F:00.0\ng1: 1\t00000000:0A:00.0",
            "=== PCI Bus ID ===\nGPU[0]\t\t: PCI Bus: 0000:4F:00.0\nGPU[1]\t\t: PCI Bus: 0000:0A:00.0",
            "\"gpu[0]\"\t\": PCI Bus: 0000:4F:00.0\"\n: PCI Bus: 0000:0A:00.0\tGPU[1]",
            "device,PCI Bus\ncard0,0000:4F:00.0\ncard1,0000:0A:00.0",
        ] {
            assert_eq!(summary(text), "g1 0=4F 1=0A", "{text}");
        }
    }

    #[test]
    fn takes_the_hosts_from_pdsh_and_clush() {
        let rule = "-".repeat(15);
        for text in [
            "g[2-3]: 0, 0000:01:00.0\ng4: GPU[0] : PCI Bus: 0000:02:00.0".to_owned(),
            format!(
                "{rule}\ng[2-3] (2)\n{rule}\n0, 0000:01:00.0\n{rule}\ng4\n{rule}\n0, 0000:02:00.0"
            ),
        ] {
            assert_eq!(summary(&text), "g4 0=02 g[2-3] 0=01");
        }
    }

    #[test]
    fn names_a_gpu_that_has_fallen_off_the_bus() {
        let failure = "Unable to determine the device handle for GPU1: 0000:13:00.0: Unknown Error";
        assert_eq!(
            summary(&format!("{failure}\n0, 0000:0E:00.0\n2, 0000:49:00.0")),
            "g1 0=0E 2=49 1 on g1"
        );
        assert_eq!(
            summary(&format!("0, 0000:0E:00.0\n{failure}")),
            "g1 0=0E the one of line 2 on g1"
        );
        assert!(read(&format!("{failure}\n0000:0E:00.0"), "g1").is_err());
        assert_eq!(
            summary("g2: NVIDIA-SMI has failed\ng3: 0: 0000:0E:00.0"),
            "g3 0=0E any on g2"
        );
    }

    #[test]
    fn never_guesses_in_silence() {
        assert!(
            read("0000:02:00.0\n0000:01:00.0", "g1")
                .unwrap()
                .assumes_an_order
        );
        for (text, message) in [
            ("0, 0000:01:00.0\n1, [N/A]", "line 2: there is no PCI"),
            (
                "0000:01:00.0\n0000:01:00.0",
                "line 2: 00000000:01:00.0 is listed twice",
            ),
            (
                "0, 0000:01:00.0\n0, 0000:02:00.0",
                "g1 has the index 0 twice",
            ),
            ("0, 3, 0000:01:00.0", "line 1: it has several numbers"),
            (
                "g01.csv:1, 0000:01:00.0",
                "line 1: it has something in front",
            ),
            ("hostname,index,pci.bus_id", "line 1: a column of hosts"),
            ("g1\n0000:01:00.0\ng2\n0000:02:00.0", "line 3: it divides"),
        ] {
            assert!(
                format!("{:#}", read(text, "g1").unwrap_err()).starts_with(message),
                "{text}"
            );
        }
    }
}
