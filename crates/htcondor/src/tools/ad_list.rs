//! The output of a tool's `-json`, one ad at a time.
//!
//! It is not always JSON: `condor_history` prints its warning about a torn ad into the list.

use std::io::BufRead;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

/// Visits each ad, and returns the number of those that could not be read.
pub fn each(
    mut output: impl BufRead,
    mut visit: impl FnMut(Map<String, Value>) -> Result<()>,
) -> Result<usize> {
    let mut skipped = 0;
    let mut is_closed = true;
    while let Some(&byte) = output.fill_buf()?.first() {
        match byte {
            b'{' => {
                let ad = Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(
                    &mut output,
                ));
                match ad.and_then(|ad| serde_json::from_str(ad.get())) {
                    Ok(ad) => visit(ad)?,
                    Err(_) => skipped += 1,
                }
                is_closed = false;
            }
            b'[' | b']' => {
                is_closed = byte == b']';
                output.consume(1);
            }
            b',' | b' ' | b'\t' | b'\r' | b'\n' => output.consume(1),
            _ => {
                let mut line = String::new();
                output.read_line(&mut line)?;
                let is_warning = line.starts_with("*** Warning");
                // After an ad that could not be read, it is the rest of that.
                ensure!(is_warning || skipped > 0, "it is not a JSON list");
                skipped += usize::from(is_warning);
            }
        }
    }
    ensure!(is_closed, "it is cut short");
    Ok(skipped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str) -> Result<(usize, usize)> {
        let mut ads = 0;
        let skipped = each(output.as_bytes(), |_| {
            ads += 1;
            Ok(())
        })?;
        Ok((ads, skipped))
    }

    #[test]
    fn a_torn_ad_costs_only_itself() {
        let warning = "\t*** Warning: Bad history file; skipping malformed ad(s)\n";
        assert_eq!(read("").unwrap(), (0, 0));
        assert_eq!(read(warning).unwrap(), (0, 1));
        assert_eq!(read(&format!("[\n{{\"a\": 1}}\n{warning},\n{{\"a\": 1e999}},{{\n\"a\": inf,\n\"b\": 1\n}}\n,{{}}\n]\n")).unwrap(), (2, 3));
        assert!(read("[{\"a\": 1},").is_err() && read("Error: no").is_err());
    }
}
