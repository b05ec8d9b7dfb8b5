//! The series in the server's answers. A gap is a run of `null`s, and only they tell idle from unmeasured.

use serde::{Deserialize, Deserializer};

use crate::hardware::topology::Metric;

/// The names that sites and cc-metric-collector give to a GPU's load in percent.
const GPU_LOADS: [&str; 3] = ["acc_utilization", "nv_util", "rocm_gfx_util"];
const CPU_IDLE: &str = "cpu_idle";
const CPU_USER: &str = "cpu_user";

#[derive(Debug, Deserialize)]
pub struct Plot<Data> {
    pub name: String,
    #[serde(default)]
    pub scope: String,
    pub metric: Lines<Data>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "Data: Deserialize<'de>")]
pub struct Lines<Data> {
    /// In seconds.
    pub timestep: i64,
    #[serde(deserialize_with = "null_as_empty")]
    pub series: Vec<Series<Data>>,
}

#[derive(Debug, Deserialize)]
pub struct Series<Data> {
    #[serde(default)]
    pub hostname: String,
    pub id: Option<String>,
    pub data: Data,
}

pub(crate) fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    source: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(source)?.unwrap_or_default())
}

/// All that figures need of a series. A week of a thousand nodes must not be in memory.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "Option<Vec<Option<f32>>>")]
pub struct Tally {
    /// The samples that are no gap.
    pub measured: i64,
    /// Their count and sum, without the first two of the series, which can show the time before the job's start.
    pub own: i64,
    pub own_sum: f64,
}

impl From<Option<Vec<Option<f32>>>> for Tally {
    fn from(samples: Option<Vec<Option<f32>>>) -> Self {
        const BEFORE_THE_START: usize = 2;
        let samples = samples.unwrap_or_default();
        let own = || samples.iter().skip(BEFORE_THE_START).flatten();
        Self {
            measured: samples.iter().flatten().count() as i64,
            own: own().count() as i64,
            own_sum: own().map(|&value| f64::from(value)).sum(),
        }
    }
}

pub fn gpu_load_metrics(metrics: &[Metric]) -> impl Iterator<Item = &Metric> {
    metrics
        .iter()
        .filter(|metric| metric.scope == "accelerator" && GPU_LOADS.contains(&metric.name.as_str()))
}

/// `cpu_idle` is the better one, because it also shows the time in the kernel.
pub fn cpu_load_metric(metrics: &[Metric]) -> Option<&Metric> {
    let named = |name| {
        metrics
            .iter()
            .find(|metric| metric.scope == "hwthread" && metric.name == name)
    };
    named(CPU_IDLE).or_else(|| named(CPU_USER))
}

/// From 0 to 1, for a value of a series that stands for so many cards or threads.
pub fn busy_share(metric: &Metric, value: f64, units: u32) -> f64 {
    let whole = if metric.aggregation == "sum" {
        100.0 * f64::from(units)
    } else {
        100.0
    };
    let share = (value / whole).clamp(0.0, 1.0);
    if metric.name == CPU_IDLE {
        1.0 - share
    } else {
        share
    }
}
