//! The stand-in's metric store, and the cache in which the server keeps a job's data.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

pub const TIMESTEP: i64 = 60;

#[derive(Clone, Default)]
pub struct Store {
    /// By metric, host and id.
    samples: HashMap<[String; 3], BTreeMap<i64, f64>>,
    /// By row and state, whichever job had them.
    cached: HashMap<(i64, String), Value>,
}

#[derive(Clone, serde::Serialize)]
pub struct Series {
    pub hostname: String,
    pub id: String,
    pub data: Vec<Option<f64>>,
}

fn with_gaps(samples: &BTreeMap<i64, f64>, from: i64, until: i64) -> Vec<Option<f64>> {
    let mut data = Vec::new();
    let mut first = None;
    for (time, value) in samples.range(from..until.max(from)) {
        let position = (time - *first.get_or_insert(*time)) / TIMESTEP;
        data.resize(position as usize, None);
        data.push(Some(*value));
    }
    data
}

impl Store {
    /// Lines such as `cpu_user,hostname=H,type=hwthread,type-id=3 value=95 SECONDS`.
    pub fn write(&mut self, lines: &str) {
        for line in lines.lines() {
            let [head, value, time] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{line}")
            };
            let tag = |name| {
                let found = head.split(',').find_map(|tag| tag.strip_prefix(name));
                found.unwrap_or_default().to_owned()
            };
            let metric = head.split(',').next().unwrap().to_owned();
            let series = self
                .samples
                .entry([metric, tag("hostname="), tag("type-id=")]);
            let value = value.trim_start_matches("value=").parse().unwrap();
            series.or_default().insert(time.parse().unwrap(), value);
        }
    }

    pub fn forget_before(&mut self, time: i64) {
        for series in self.samples.values_mut() {
            *series = series.split_off(&time);
        }
    }

    /// One series for each id that the store knows, even from other times. A gap is filled with `None`,
    /// and nothing pads a series that begins late or ends early.
    pub fn series(&self, job: &Value, until: i64) -> BTreeMap<String, Vec<Series>> {
        let start = job["startTime"].as_i64().unwrap();
        let mut all: BTreeMap<String, Vec<Series>> = BTreeMap::new();
        for ([metric, host, id], samples) in &self.samples {
            let is_held = |node: &Value| {
                let has = |ids: &Value| {
                    let mut ids = ids.as_array().into_iter().flatten();
                    ids.any(|held| held.to_string().trim_matches('"') == id)
                };
                let holds_it = match metric.as_str() {
                    "acc_utilization" => has(&node["accelerators"]),
                    _ => id.is_empty() || node["hwthreads"].is_null() || has(&node["hwthreads"]),
                };
                node["hostname"] == *host && holds_it
            };
            if job["resources"].as_array().unwrap().iter().any(is_held) && !samples.is_empty() {
                let series = Series {
                    hostname: host.clone(),
                    id: id.clone(),
                    data: with_gaps(samples, start, until),
                };
                all.entry(metric.clone()).or_default().push(series);
            }
        }
        all
    }

    /// As in the real server, an id without data is left out, and the later series move up to its name.
    pub fn window(
        &self,
        metric: &str,
        host: &str,
        ids: &[String],
        times: std::ops::Range<i64>,
    ) -> Vec<Series> {
        let known = ids
            .iter()
            .filter_map(|id| self.samples.get(&[metric.into(), host.into(), id.clone()]));
        let series = |(samples, id): (_, &String)| Series {
            hostname: host.into(),
            id: id.clone(),
            data: with_gaps(samples, times.start, times.end),
        };
        known.zip(ids).map(series).collect()
    }

    /// For a job that has ended. `None` if no metric has data.
    pub fn statistics(&mut self, job: &Value) -> Option<Value> {
        let key = (job["id"].as_i64()?, job["jobState"].to_string());
        if !self.cached.contains_key(&key) {
            let stop = job["startTime"].as_i64()? + job["duration"].as_i64()?;
            let mean = |(metric, series): (String, Vec<Series>)| {
                let values =
                    Vec::from_iter(series.into_iter().flat_map(|series| series.data).flatten());
                let average = values.iter().sum::<f64>() / values.len().max(1) as f64;
                (
                    metric,
                    json!({"avg": average, "max": values.into_iter().fold(0.0, f64::max)}),
                )
            };
            let all = serde_json::Map::from_iter(self.series(job, stop).into_iter().map(mean));
            if all.is_empty() {
                return None;
            }
            self.cached.insert(key.clone(), all.into());
        }
        self.cached.get(&key).cloned()
    }
}
