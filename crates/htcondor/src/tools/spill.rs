//! Puts a long history into order without holding it in memory.

use std::{
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result};
use base::model::Fact;

use super::whole_ad::{self, Found};

const RUNS_IN_A_PORTION: usize = 5000;

struct Place {
    start: i64,
    offset: u64,
    length: usize,
}

pub struct Spill {
    file: BufWriter<File>,
    places: Vec<Place>,
    length: u64,
}

impl Spill {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        Ok(Self {
            file: BufWriter::new(file),
            places: Vec::new(),
            length: 0,
        })
    }

    pub fn add(&mut self, found: &Found) -> Result<()> {
        let json = serde_json::to_vec(found)?;
        self.file
            .write_all(&json)
            .context("cannot write a temporary file")?;
        self.places.push(Place {
            start: found.fact.key().start,
            offset: self.length,
            length: json.len(),
        });
        self.length += json.len() as u64;
        Ok(())
    }

    /// Oldest first. All that is told of one run is in one portion.
    pub fn portions(self) -> Result<impl Iterator<Item = Result<Vec<Fact>>>> {
        let file = self.file.into_inner()?;
        let mut places = self.places;
        places.sort_by_key(|place| -place.start);
        Ok(std::iter::from_fn(move || {
            let last_start = places
                .get(places.len().saturating_sub(RUNS_IN_A_PORTION))?
                .start;
            let portion =
                places.split_off(places.partition_point(|place| place.start > last_start));
            let read = |place: &Place| {
                let mut json = vec![0; place.length];
                file.read_exact_at(&mut json, place.offset)?;
                Ok(serde_json::from_slice(&json)?)
            };
            Some(
                portion
                    .iter()
                    .map(read)
                    .collect::<Result<_>>()
                    .map(whole_ad::in_order),
            )
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::whole_ad::AdKind;
    use jobads::record::RecordRules;

    #[test]
    fn gives_each_run_once_and_in_order() {
        let ad = |n: i64| json!({"ClusterId": n, "ProcId": 0, "JobStatus": 3, "JobCurrentStartDate": 20_000 - n / 7});
        let ads = serde_json::Value::from_iter((1..=12_000).map(ad)).to_string();
        let mut spill = Spill::new().unwrap();
        for found in whole_ad::parse(&ads, AdKind::Job, &RecordRules::default()).unwrap() {
            spill.add(&found).unwrap();
        }
        let portions = Vec::from_iter(spill.portions().unwrap().map(Result::unwrap));
        let starts = Vec::from_iter(portions.iter().flatten().map(|fact| fact.key().start));
        assert_eq!(
            (portions.len(), starts.len(), starts.is_sorted()),
            (3, 12_000, true)
        );
        assert!(portions[0].last().unwrap().key().start < portions[1][0].key().start);
    }
}
