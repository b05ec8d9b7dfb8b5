//! A line is the format version, the CRC-32 of the rest in hex, and a fact as JSON.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use crate::model::Fact;

const VERSION: &str = "1";

pub fn encode(fact: &Fact, lines: &mut Vec<u8>) {
    if let Ok(json) = serde_json::to_string(fact) {
        let _ = writeln!(
            lines,
            "{VERSION} {:08x} {json}",
            crc32fast::hash(json.as_bytes())
        );
    }
}

pub fn decode(line: &[u8]) -> Result<Fact> {
    let (version, rest) = str::from_utf8(line)?
        .split_once(' ')
        .context("it is not a spool line")?;
    let (checksum, json) = rest.split_once(' ').context("it is cut short")?;
    ensure!(
        u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes())),
        "its checksum is wrong"
    );
    ensure!(
        version == VERSION,
        "it has format {version}, and this ccsync knows {VERSION}"
    );
    Ok(serde_json::from_str(json)?)
}

/// Ends the name of each file, so that two schedds with one state directory do not mix their runs.
pub fn extension_for(source: &str) -> String {
    format!("{:08x}", crc32fast::hash(source.as_bytes()))
}
