//! Chooses the seconds between measurements. The collector has one interval, and a shorter timestep leaves holes.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{
    metrics::{self, Metric},
    neighbours::Neighbours,
};

const USUAL: u32 = 60;

/// From the collector's settings, which have it as `30s` or `1m`.
pub fn interval_of(collector: &Value) -> Option<u32> {
    let text = collector["main"]["interval"].as_str()?;
    let (minutes, seconds) = text.split_once('m').unwrap_or(("0", text));
    let seconds: u16 = match seconds {
        "" => 0,
        _ => seconds.strip_suffix('s')?.parse().ok()?,
    };
    let whole = u32::from(minutes.parse::<u16>().ok()?) * 60 + u32::from(seconds);
    (whole > 0).then_some(whole)
}

/// `own` are the metrics of the site's `cluster.json`.
pub fn choose(
    chosen: Option<u32>,
    ours: &[Metric],
    own: &[Value],
    collector: &Value,
    neighbours: &Neighbours,
) -> Result<u32> {
    let shared = ours
        .iter()
        .find_map(|metric| metrics::find(own, metric.name));
    let of_cluster = shared
        .or(own.first())
        .and_then(|metric| metric["timestep"].as_u64());
    let of_cluster = of_cluster.and_then(|step| u32::try_from(step).ok());
    if let Some((old, chosen)) = of_cluster.zip(chosen) {
        ensure!(
            old == chosen,
            "its metrics have a timestep of {old} s, and not of {chosen} s"
        );
    }
    let of_neighbours = ours
        .iter()
        .filter_map(|metric| neighbours.timestep_of(metric.name));
    let shortest = of_neighbours.map(|(seconds, _)| seconds).min();
    Ok(of_cluster
        .or(chosen)
        .or(interval_of(collector))
        .or(shortest)
        .unwrap_or(USUAL))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::interval_of;

    #[test]
    fn reads_the_collectors_durations() {
        let seconds = ["10s", "1m", "1m30s", "500ms", "0s"]
            .map(|text| interval_of(&json!({"main": {"interval": text}})));
        assert_eq!(seconds, [Some(10), Some(60), Some(90), None, None]);
    }
}
