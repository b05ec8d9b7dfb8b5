//! The job attributes that we keep, and a compact store for them.

pub mod value;

use self::value::Value;

/// An attribute by number: those below, then the ones that the site chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attr(u8);

macro_rules! attributes {
    ($($constant:ident $name:literal)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Position { $($constant),* }
        impl Attr { $(pub const $constant: Self = Self(Position::$constant as u8);)* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

attributes! {
    // These describe one run, and count only if they were set during it.
    CPUS "CpusProvisioned"
    GPUS "GPUsProvisioned"
    ASSIGNED_GPUS "AssignedGPUs"
    EXECUTING_SINCE "JobCurrentStartExecutingDate"
    STATUS_SINCE "EnteredCurrentStatus"
    EXIT_CODE "ExitCode"
    EXIT_BY_SIGNAL "ExitBySignal"
    HOLD_CODE "HoldReasonCode"
    HOLD_SUBCODE "HoldReasonSubCode"
    VACATE_CODE "VacateReasonCode"
    VACATE_SUBCODE "VacateReasonSubCode"
    VACATE_TIME "LastVacateTime"
    // These mark the steps of a run.
    STATUS "JobStatus"
    SHADOW_SINCE "ShadowBday"
    // Set again before an exit, which shows where a compacted ad ends in the log.
    LEASE "LastJobLeaseRenewal"
    // The schedd sets these on the job itself when it is matched.
    HOST "RemoteHost"
    HOSTS "RemoteHosts"
    START "JobCurrentStartDate"
    MATCHES "NumJobMatches"
    STARTS "NumJobStarts"
    VACATE_REASON "VacateReason"
    // A job inherits these from its cluster.
    OWNER "Owner"
    UNIVERSE "JobUniverse"
    SUBMITTED "QDate"
    GROUP "AcctGroup"
    GROUP_USER "AcctGroupUser"
    ACCOUNTING_GROUP "AccountingGroup"
    BATCH_NAME "JobBatchName"
    COMMAND "Cmd"
    REQUEST_CPUS "RequestCpus"
    REQUEST_GPUS "RequestGPUs"
    JOB_DURATION "AllowedJobDuration"
    EXECUTE_DURATION "AllowedExecuteDuration"
    CONTAINER_IMAGE "ContainerImage"
    DOCKER_IMAGE "DockerImage"
    DAG_NODE "DAGNodeName"
    LAST_HOLD_REASON "LastHoldReason"
}

pub const MAX_SITE_ATTRIBUTES: usize = 32;
const MAX_VALUE: usize = 4096;
/// The slots of a very large parallel job.
const MAX_HOSTS_VALUE: usize = 8 << 20;

impl Attr {
    pub fn belongs_to_run(self) -> bool {
        self <= Self::VACATE_TIME
    }

    /// The schedd sets these together when it activates a claim.
    pub fn is_provisioning(self) -> bool {
        self <= Self::EXECUTING_SINCE
    }

    pub fn is_inherited(self) -> bool {
        self >= Self::OWNER
    }
}

/// The names of all attributes that we keep.
#[derive(Clone, Debug)]
pub struct Names {
    all: Vec<String>,
    /// Bit `n` of entry `letter`: a name of length `n` starts with that letter. Most names that
    /// pass through the schedd end at this test.
    lengths: [u64; 32],
}

fn signature(name: &[u8]) -> Option<(usize, u64)> {
    Some((usize::from(name.first()? & 31), 1 << (name.len() & 63)))
}

impl Default for Names {
    fn default() -> Self {
        let mut names = Self {
            all: Vec::new(),
            lengths: [0; 32],
        };
        for name in NAMES {
            names.add(name);
        }
        names
    }
}

impl Names {
    pub fn add(&mut self, name: &str) -> Attr {
        self.find(name.as_bytes()).unwrap_or_else(|| {
            if let Some((letter, length)) = signature(name.as_bytes()) {
                self.lengths[letter] |= length;
            }
            self.all.push(name.to_owned());
            Attr(self.all.len() as u8 - 1)
        })
    }

    pub fn find(&self, name: &[u8]) -> Option<Attr> {
        signature(name).filter(|&(letter, length)| self.lengths[letter] & length != 0)?;
        let position = self
            .all
            .iter()
            .position(|known| known.as_bytes().eq_ignore_ascii_case(name))?;
        Some(Attr(position as u8))
    }

    /// For a tool's `-attributes`.
    pub fn all(&self) -> &[String] {
        &self.all
    }
}

/// Anything that holds a job's attributes.
pub trait Attributes {
    fn value(&self, attr: Attr) -> Option<Value>;

    fn integer(&self, attr: Attr) -> Option<i64> {
        self.value(attr)?.integer()
    }

    fn count(&self, attr: Attr) -> Option<u32> {
        self.integer(attr)?.try_into().ok()
    }

    /// `None` for the empty string too.
    fn text(&self, attr: Attr) -> Option<String> {
        Some(self.value(attr)?.into_text()).filter(|text| !text.is_empty())
    }
}

/// Source texts in one allocation: for each a byte that names the attribute, the text and a NUL.
#[derive(Clone, Debug, Default)]
pub struct Ad(Vec<u8>);

impl Ad {
    pub fn entries(&self) -> impl Iterator<Item = (Attr, &[u8])> {
        self.0
            .split(|&byte| byte == 0)
            .filter_map(<[u8]>::split_first)
            .map(|(tag, source)| (Attr(tag - 1), source))
    }

    pub fn source(&self, attr: Attr) -> Option<&[u8]> {
        self.entries()
            .find(|(other, _)| *other == attr)
            .map(|(_, source)| source)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, attr: Attr, source: &[u8]) {
        self.remove(attr);
        let limit = if attr == Attr::HOSTS {
            MAX_HOSTS_VALUE
        } else {
            MAX_VALUE
        };
        let source = if source.len() > limit || source.contains(&0) {
            b"undefined"
        } else {
            source
        };
        self.0.reserve_exact(source.len() + 2);
        self.0.push(attr.0 + 1);
        self.0.extend_from_slice(source);
        self.0.push(0);
    }

    pub fn remove(&mut self, attr: Attr) {
        let mut start = 0;
        let found = self.entries().find(|(other, source)| {
            start += if *other == attr { 0 } else { source.len() + 2 };
            *other == attr
        });
        if let Some(length) = found.map(|(_, source)| source.len() + 2) {
            self.0.drain(start..start + length);
        }
    }
}

impl Attributes for Ad {
    fn value(&self, attr: Attr) -> Option<Value> {
        Value::parse(&String::from_utf8_lossy(self.source(attr)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_listed_names_in_any_case() {
        let mut names = Names::default();
        assert_eq!(names.find(b"remotehost"), Some(Attr::HOST));
        assert_eq!(
            [&b"ClaimId"[..], b"Environment", b"", b"RemoteHosx"].map(|name| names.find(name)),
            [None; 4]
        );
        let component = names.add("component");
        assert_eq!(names.find(b"COMPONENT"), Some(component));
        assert!(component.is_inherited());
    }

    #[test]
    fn replaces_and_removes() {
        let mut ad = Ad::default();
        for (attr, source) in [
            (Attr::CPUS, "1"),
            (Attr::OWNER, "\"a\""),
            (Attr::GPUS, "2"),
            (Attr::OWNER, "\"b\""),
        ] {
            ad.set(attr, source.as_bytes());
        }
        ad.remove(Attr::GPUS);
        ad.set(Attr::COMMAND, &[b'1'; 5000]);
        let entries: Vec<_> = ad.entries().collect();
        assert_eq!(
            entries,
            [
                (Attr::CPUS, &b"1"[..]),
                (Attr::OWNER, b"\"b\""),
                (Attr::COMMAND, b"undefined")
            ]
        );
    }
}
