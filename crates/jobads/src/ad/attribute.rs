//! The job attributes that we keep. The schedd's other attributes are never stored.

/// An attribute by number: those below, then the ones that the site chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attr(u8);

/// Who sets an attribute and when, which decides where the tracker keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The schedd sets these together when it activates a claim.
    Provision,
    /// These tell how and when a run ended.
    Ending,
    /// Only the moment at which these are set matters, so they are not kept.
    Step,
    /// The schedd sets these on the job itself when it is matched.
    Match,
    /// The same, right after `RemoteHost`. What was there before is not the schedd's word.
    Slot,
    /// A job has these from its cluster, unless it sets its own.
    Inherited,
}

/// Makes a constant of `Attr` from each line. Their order has no meaning.
macro_rules! attributes {
    ($($constant:ident = $name:literal, $class:ident;)*) => {
        #[allow(dead_code, non_camel_case_types, clippy::upper_case_acronyms)]
        enum Position { $($constant),* }
        #[allow(dead_code, reason = "the class alone can be what matters")]
        impl Attr { $(pub const $constant: Self = Self(Position::$constant as u8);)* }
        const NAMES: &[&str] = &[$($name),*];
        const CLASSES: &[Class] = &[$(Class::$class),*];
    };
}

attributes! {
    CPUS = "CpusProvisioned", Provision;
    GPUS = "GPUsProvisioned", Provision;
    ASSIGNED_GPUS = "AssignedGPUs", Provision;
    EXECUTING_SINCE = "JobCurrentStartExecutingDate", Provision;
    MEMORY = "MemoryProvisioned", Provision;
    USER_CPU = "RemoteUserCpu", Ending;
    SYSTEM_CPU = "RemoteSysCpu", Ending;
    GPU_LOAD = "GPUsAverageUsage", Ending;
    GPU_MEMORY = "GPUsMemoryUsage", Ending;
    EXIT_SIGNAL = "ExitSignal", Ending;
    REMOVE_REASON = "RemoveReason", Ending;
    HOLD_REASON = "HoldReason", Ending;
    // Without the suffix it is rounded up by a quarter.
    PEAK_MEMORY = "ResidentSetSize_RAW", Ending;
    PEAK_IMAGE_SIZE = "ImageSize_RAW", Ending;
    STATUS_SINCE = "EnteredCurrentStatus", Ending;
    EXIT_CODE = "ExitCode", Ending;
    SUSPENDED_FOR = "CumulativeSuspensionTime", Ending;
    SUSPENDED_SINCE = "LastSuspensionTime", Ending;
    EXIT_BY_SIGNAL = "ExitBySignal", Ending;
    HOLD_CODE = "HoldReasonCode", Ending;
    HOLD_SUBCODE = "HoldReasonSubCode", Ending;
    VACATE_CODE = "VacateReasonCode", Ending;
    VACATE_SUBCODE = "VacateReasonSubCode", Ending;
    VACATE_TIME = "LastVacateTime", Ending;
    STATUS = "JobStatus", Step;
    SHADOW_SINCE = "ShadowBday", Step;
    // Set again before an exit, which shows where a compacted ad ends in the log.
    LEASE = "LastJobLeaseRenewal", Step;
    HOST = "RemoteHost", Match;
    HOSTS = "RemoteHosts", Match;
    POOL = "RemotePool", Slot;
    CPU_IDS = "MachineAttrAssignedCpuIds0", Slot;
    IS_PINNED = "MachineAttrCpuIdsArePinned0", Slot;
    GPU_ADDRESSES = "MachineAttrGpuPciIds0", Slot;
    GPU_MODEL = "MachineAttrGPUs_DeviceName0", Slot;
    START = "JobCurrentStartDate", Match;
    MATCHES = "NumJobMatches", Match;
    STARTS = "NumJobStarts", Match;
    VACATE_REASON = "VacateReason", Match;
    // The tracker notes it when a job becomes idle again. It is 0 until the schedd has logged the time.
    IDLE_AGAIN_SINCE = "CcsyncIdleAgainSince", Match;
    OWNER = "Owner", Inherited;
    UNIVERSE = "JobUniverse", Inherited;
    SUBMITTED = "QDate", Inherited;
    GROUP = "AcctGroup", Inherited;
    GROUP_USER = "AcctGroupUser", Inherited;
    ACCOUNTING_GROUP = "AccountingGroup", Inherited;
    BATCH_NAME = "JobBatchName", Inherited;
    COMMAND = "Cmd", Inherited;
    REQUEST_CPUS = "RequestCpus", Inherited;
    REQUEST_GPUS = "RequestGPUs", Inherited;
    REQUEST_MEMORY = "RequestMemory", Inherited;
    REQUEST_DISK = "RequestDisk", Inherited;
    DAG = "DAGManJobId", Inherited;
    JOB_DURATION = "AllowedJobDuration", Inherited;
    EXECUTE_DURATION = "AllowedExecuteDuration", Inherited;
    CONTAINER_IMAGE = "ContainerImage", Inherited;
    DOCKER_IMAGE = "DockerImage", Inherited;
    SINGULARITY_IMAGE = "SingularityImage", Inherited;
    IS_INTERACTIVE = "InteractiveJob", Inherited;
    CHECKPOINT_EXIT_CODE = "SuccessCheckpointExitCode", Inherited;
    DAG_NODE = "DAGNodeName", Inherited;
    LAST_HOLD_REASON = "LastHoldReason", Inherited;
}

/// The site's attributes that come with the activation are numbered from here, and all others from 0.
/// The limits of the knobs keep each kind in its range.
const FIRST_PROVISION: u8 = 0xe0;

impl Attr {
    pub fn class(self) -> Class {
        match CLASSES.get(usize::from(self.0)) {
            Some(class) => *class,
            // It is one of the site's.
            None if self.0 >= FIRST_PROVISION => Class::Provision,
            None => Class::Inherited,
        }
    }

    /// Such an attribute counts only if it was set during the run.
    pub fn belongs_to_run(self) -> bool {
        matches!(self.class(), Class::Provision | Class::Ending)
    }

    pub fn is_inherited(self) -> bool {
        self.class() == Class::Inherited
    }

    /// A byte that is never NUL.
    pub(super) fn tag(self) -> u8 {
        self.0 + 1
    }

    pub(super) fn from_tag(tag: u8) -> Self {
        Self(tag - 1)
    }
}

/// The names of all attributes that we keep.
#[derive(Clone, Debug)]
pub struct Names {
    all: Vec<String>,
    /// One for each name.
    attrs: Vec<Attr>,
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
            attrs: Vec::new(),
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
        self.add_among(name, 0..FIRST_PROVISION)
    }

    pub fn add_provision(&mut self, name: &str) -> Attr {
        self.add_among(name, FIRST_PROVISION..u8::MAX)
    }

    fn add_among(&mut self, name: &str, numbers: std::ops::Range<u8>) -> Attr {
        if let Some(known) = self.find(name.as_bytes()) {
            return known;
        }
        if let Some((letter, length)) = signature(name.as_bytes()) {
            self.lengths[letter] |= length;
        }
        let taken = self.attrs.iter().filter(|attr| numbers.contains(&attr.0));
        let attr = Attr(numbers.start + taken.count() as u8);
        self.all.push(name.to_owned());
        self.attrs.push(attr);
        attr
    }

    pub fn find(&self, name: &[u8]) -> Option<Attr> {
        let (letter, length) = signature(name)?;
        if self.lengths[letter] & length == 0 {
            return None;
        }
        let position = self
            .all
            .iter()
            .position(|known| known.as_bytes().eq_ignore_ascii_case(name))?;
        self.attrs.get(position).copied()
    }

    /// For a tool's `-attributes`.
    pub fn all(&self) -> &[String] {
        &self.all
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
}
