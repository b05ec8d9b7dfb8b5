//! Saved output of `nvidia-smi --query-gpu=... --format=csv`, of one host or of many through pdsh.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::{model::pci, sys::text::excerpt};

/// The GPUs' addresses by host list, in PCI order. Lines without a `HOSTS:` in front are for `hosts`.
pub fn addresses(text: &str, hosts: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let mut found: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        // Only the address is needed, and no other cell looks like one. So columns and heading do not matter.
        let cells =
            line.split(|c: char| matches!(c, ',' | ';' | '"' | '\'' | '|') || c.is_whitespace());
        let prefix = line
            .split_once(": ")
            .map(|(prefix, _)| prefix)
            .filter(|prefix| !prefix.contains([' ', ';', '"', '\t']));
        let mut addresses: Vec<String> = cells.clone().filter_map(pci::canonical).collect();
        addresses.dedup();
        let is_row = line.contains("GPU-")
            || cells
                .clone()
                .find(|cell| !cell.is_empty())
                .is_some_and(|first| first.parse::<u8>().is_ok());
        match &addresses[..] {
            _ if line.starts_with('#') => {}
            [address] => {
                let gpus = found.entry(prefix.unwrap_or(hosts).to_owned()).or_default();
                if gpus.contains(address) {
                    bail!(
                        "line {number}: {address} comes twice; put each host's name and a colon in front of its lines"
                    );
                }
                gpus.push(address.clone());
            }
            // A GPU that is left out would shift the indices of the others.
            [] if is_row => {
                bail!(
                    "line {number}: there is no PCI address in {}; query pci.bus_id",
                    excerpt(line)
                )
            }
            [] => {}
            _ => bail!("line {number}: there is more than one PCI address"),
        }
    }
    if found.is_empty() {
        bail!(
            "it has no PCI address; save it with: nvidia-smi --query-gpu=index,pci.bus_id --format=csv"
        );
    }
    found.values_mut().for_each(|gpus| gpus.sort());
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_it_however_it_was_saved() {
        let expected = BTreeMap::from([(
            "g1".to_owned(),
            vec!["00000000:0A:00.0".to_owned(), "00000000:4F:00.0".into()],
        )]);
        for text in [
            "index, name, pci.bus_id\n0, NVIDIA A100, 00000000:0A:00.0\n1, NVIDIA A100, 00000000:4F:00.0\n",
            "Our GPUs\n\n\"0000:4f:00.0\";\"x\"\n\"0000:0a:00.0\";\"x\"\n;\n",
            "g1: 0\t00000000:0A:00.0\ng1: 1\t00000000:4F:00.0",
        ] {
            assert_eq!(addresses(text, "g1").unwrap(), expected, "{text}");
        }
        assert_eq!(
            Vec::from_iter(
                addresses("g[2-3]: 0, 0000:01:00.0\ng4: 0, 0000:01:00.0", "x")
                    .unwrap()
                    .into_keys()
            ),
            ["g4", "g[2-3]"]
        );
    }

    #[test]
    fn never_skips_a_gpu_in_silence() {
        for (text, message) in [
            ("0, 0000:01:00.0\n1, [N/A]", "line 2: there is no PCI"),
            (
                "0000:01:00.0\n0000:01:00.0",
                "line 2: 00000000:01:00.0 comes twice",
            ),
        ] {
            assert!(
                addresses(text, "g1")
                    .unwrap_err()
                    .to_string()
                    .starts_with(message)
            );
        }
    }
}
