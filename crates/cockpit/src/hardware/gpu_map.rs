//! The GPU map: from the scheduler's name for a GPU to the id that the metric collector uses.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use anyhow::{Context, Result};
use base::{
    model::hostlist::{self, short_name},
    sys::files,
};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};

const MAX_FILE: u64 = 64 << 20;
/// `GPU-` and the first eight digits of the UUID.
const SHORT_UUID: usize = 12;

/// Keys are in lower case, values as they were written.
type HostGpus = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuMap {
    hosts: BTreeMap<String, Arc<HostGpus>>,
    /// For hosts that were written with a domain. `None` if two of them share the name.
    by_short_name: BTreeMap<String, Option<Arc<HostGpus>>>,
}

impl GpuMap {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, MAX_FILE)?;
        Self::parse(&text).with_context(|| format!("{} is not a GPU map", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        base::sys::text::parse_json(text)
    }

    /// The GPUs of a host, as the scheduler's name in lower case and the collector's id.
    pub fn of_host(&self, host: &str) -> Option<&HostGpus> {
        let host = host.to_lowercase();
        let short = short_name(&host);
        let by_short_name = || self.by_short_name.get(&host)?.as_ref();
        self.hosts
            .get(&host)
            .or_else(|| self.hosts.get(short))
            .or_else(by_short_name)
            .map(Arc::as_ref)
    }

    pub fn id(&self, host: &str, gpu: &str) -> Option<&str> {
        let gpus = self.of_host(host)?;
        let gpu = gpu.to_lowercase();
        // An old MIG name starts with the UUID of its card.
        let card = gpu
            .strip_prefix("mig-")
            .and_then(|rest| rest.split('/').next())
            .unwrap_or(&gpu);
        let by_uuid = || {
            if !card.starts_with("gpu-") {
                return None;
            }
            let short = card.get(..SHORT_UUID)?;
            let written_in_full = || {
                gpus.iter()
                    .find(|(name, _)| card == short && name.starts_with(short))
            };
            gpus.get(short)
                .or_else(|| written_in_full().map(|(_, id)| id))
        };
        gpus.get(&gpu)
            .or_else(|| gpus.get(card))
            .or_else(by_uuid)
            .map(String::as_str)
    }

    /// The hosts and names of the GPUs that `other` does not have.
    pub fn missing_from<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let all = self
            .hosts
            .iter()
            .flat_map(|(host, gpus)| gpus.keys().map(move |gpu| (host, gpu)));
        all.filter(|(host, gpu)| other.id(host, gpu).is_none())
    }

    fn add(&mut self, host: String, gpus: &Arc<HostGpus>) -> Result<(), String> {
        let known = self
            .hosts
            .entry(host.clone())
            .or_insert_with(|| Arc::clone(gpus));
        if !Arc::ptr_eq(known, gpus) {
            for (name, id) in gpus.iter() {
                insert(Arc::make_mut(known), name, id.clone())
                    .map_err(|clash| format!("on {host}, {clash}"))?;
            }
        }
        Ok(())
    }
}

fn insert(gpus: &mut HostGpus, name: &str, id: String) -> Result<(), String> {
    match gpus.insert(name.trim().to_lowercase(), id.clone()) {
        Some(other) if other != id => Err(format!("GPU {name:?} is both {other:?} and {id:?}")),
        _ => Ok(()),
    }
}

/// Reads both levels by hand, so that every error carries its line and column.
impl<'de> Deserialize<'de> for GpuMap {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(HostsVisitor)
    }
}

struct HostsVisitor;

impl<'de> Visitor<'de> for HostsVisitor {
    type Value = GpuMap;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object with one entry for each host")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<GpuMap, A::Error> {
        let mut map = GpuMap::default();
        while let Some(hosts) = entries.next_key::<String>()? {
            let hosts = hostlist::expand(&hosts.to_lowercase()).map_err(de::Error::custom)?;
            let gpus = Arc::new(entries.next_value_seed(GpusVisitor)?);
            hosts
                .into_iter()
                .try_for_each(|host| map.add(host, &gpus))
                .map_err(de::Error::custom)?;
            if map.hosts.len() as u64 > hostlist::MAX_HOSTS {
                return Err(de::Error::custom(format!(
                    "more than {} hosts",
                    hostlist::MAX_HOSTS
                )));
            }
        }
        for (host, gpus) in map
            .hosts
            .iter()
            .filter(|(host, _)| short_name(host) != *host)
        {
            let entry = map.by_short_name.entry(short_name(host).to_owned());
            entry
                .and_modify(|known| *known = None)
                .or_insert_with(|| Some(Arc::clone(gpus)));
        }
        Ok(map)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a GPU id such as \"00000000:40:00.0\"")]
enum WrittenId {
    Text(String),
    Index(u32),
    Unknown(()),
}

struct GpusVisitor;

impl GpusVisitor {
    fn add<E: de::Error>(gpus: &mut HostGpus, name: &str, id: WrittenId) -> Result<(), E> {
        let id = match id {
            WrittenId::Text(id) if !id.trim().is_empty() => id.trim().to_owned(),
            WrittenId::Index(index) => index.to_string(),
            _ => return Ok(()),
        };
        insert(gpus, name, id).map_err(E::custom)
    }
}

impl<'de> de::DeserializeSeed<'de> for GpusVisitor {
    type Value = HostGpus;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<HostGpus, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for GpusVisitor {
    type Value = HostGpus;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a host's GPUs, as an object by name or a list by index")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<HostGpus, A::Error> {
        let mut gpus = HostGpus::new();
        while let Some((name, id)) = entries.next_entry::<String, WrittenId>()? {
            Self::add(&mut gpus, &name, id)?;
        }
        Ok(gpus)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut ids: A) -> Result<HostGpus, A::Error> {
        let mut gpus = HostGpus::new();
        let mut index = 0;
        while let Some(id) = ids.next_element()? {
            Self::add(&mut gpus, &index.to_string(), id)?;
            index += 1;
        }
        Ok(gpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "GPU-77aa88bb-1234-4321-9999-0123456789ab";

    #[test]
    fn finds_every_form_of_name() {
        let map = GpuMap::parse(&format!(
            r#"{{"short": {{"GPU-77aa88bb": "A", "CUDA1": "B", "ocl0": "C", "MIG-55cc-66dd": "D", "left": "e"}},
                "long": {{"{UUID}": "F", "MIG-{UUID}/2/0": "G"}}}}"#
        ))
        .unwrap();
        for (host, gpu, id) in [
            ("short", "GPU-77aa88bb", Some("A")),
            ("short", UUID, Some("A")),
            ("short", &format!("MIG-{UUID}/1/0"), Some("A")),
            ("short", "CUDA1", Some("B")),
            ("short", "OCL0", Some("C")),
            ("short", "MIG-55cc-66dd", Some("D")),
            ("short", "left", Some("e")),
            ("short", "CUDA10", None),
            ("short", "GPU-MIG-55cc", None),
            ("long", "GPU-77aa88bb", Some("F")),
            ("long", &format!("MIG-{UUID}/1/0"), Some("F")),
            ("long", &format!("MIG-{UUID}/2/0"), Some("G")),
            ("long", "GPU-77aa88bb-0000-4321-9999-0123456789ab", None),
        ] {
            assert_eq!(map.id(host, gpu), id, "{gpu} on {host}");
        }
    }

    #[test]
    fn finds_every_form_of_host() {
        let map = GpuMap::parse(r#"{"GPU[01-02]": ["a", null, 7], " one.example.org": ["b"], "two.x": ["c"], "two.y": ["d"]}"#).unwrap();
        assert_eq!(map.id("gpu02.example.org", "0"), Some("a"));
        assert_eq!(
            (map.id("gpu01", "1"), map.id("gpu01", "2")),
            (None, Some("7"))
        );
        assert_eq!(
            (map.id("one", "0"), map.id("one.elsewhere", "0")),
            (Some("b"), None)
        );
        assert_eq!(
            (map.id("two.y", "0"), map.id("two", "0")),
            (Some("d"), None)
        );
    }

    #[test]
    fn names_place_and_cause() {
        for (text, message) in [
            ("{\"a\":\n \"0\"}", "a list by index at line 2"),
            ("{\"a\": [\"x\"],\n\"a[\": []}", "bad host list"),
            (
                "{\"a[1-2]\": [\"x\"],\n\"a2\": [\"y\"]}",
                "on a2, GPU \"0\" is both \"x\" and \"y\" at line 2",
            ),
            ("{\"a\": [true]}", "expected a GPU id"),
            ("{} {}", "trailing characters"),
            (" ", "EOF"),
        ] {
            let error = GpuMap::parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
