//! The names of attributes and resources, as a site lists them.

use anyhow::{Result, ensure};

use super::value::Value;
use crate::{model::meta, sys::text::excerpt};

const MAX_ATTRIBUTES: usize = 32;
const MAX_GPU_RESOURCES: usize = 4;

/// Takes the name as a submit file has it too, after `+` or `MY.`.
pub fn name(written: &str) -> Result<String> {
    let mut name = written.strip_prefix('+').unwrap_or(written);
    if name.to_lowercase().starts_with("my.") {
        name = &name[3..];
    }
    ensure!(!may_hold_secrets(name), "{name} may hold secrets");
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(is_plain, "{} is not an attribute name", excerpt(written));
    Ok(name.to_owned())
}

pub fn for_records(value: &Value, good: &mut Vec<String>) -> Result<()> {
    sift(value, MAX_ATTRIBUTES, good, |written| {
        let name = name(written)?;
        ensure!(
            !meta::is_reserved(&name),
            "{name} has its own meaning in metaData"
        );
        Ok(name)
    })
}

pub fn gpu_resources(value: &Value, good: &mut Vec<String>) -> Result<()> {
    let sifted = sift(value, MAX_GPU_RESOURCES, good, name);
    good.retain(|resource| !resource.eq_ignore_ascii_case("GPUs"));
    sifted
}

pub fn gpu_gres(value: &Value, good: &mut Vec<String>) -> Result<()> {
    sift(value, MAX_GPU_RESOURCES, good, |written| {
        let name = written.strip_prefix("gres/").unwrap_or(written);
        ensure!(
            !name.contains(':'),
            "{} has a type, and only the name counts",
            excerpt(written)
        );
        Ok(name.to_owned())
    })?;
    good.retain(|name| !["gpu", "shard", "mps"].contains(&name.to_lowercase().as_str()));
    Ok(())
}

/// A bad name drops only itself: `good` gets the others, even if this fails.
fn sift(
    value: &Value,
    most: usize,
    good: &mut Vec<String>,
    read: impl Fn(&str) -> Result<String>,
) -> Result<()> {
    let mut faults = Vec::new();
    for written in value.names()? {
        match read(&written) {
            Ok(name) if good.iter().any(|known| known.eq_ignore_ascii_case(&name)) => {}
            Ok(name) if good.len() < most => good.push(name),
            Ok(name) => faults.push(format!("{name} is over the limit of {most} names")),
            Err(cause) => faults.push(cause.to_string()),
        }
    }
    ensure!(
        faults.is_empty(),
        "{}; the other names are used",
        faults.join(", ")
    );
    Ok(())
}

fn may_hold_secrets(attribute: &str) -> bool {
    let name = attribute.to_lowercase();
    let is_key = ["claimid", "capability", "transferkey", "_condor_priv"]
        .iter()
        .any(|part| name.contains(part));
    is_key || name == "env" || name.ends_with("environment")
}
