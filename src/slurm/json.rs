//! The jobs in `squeue --json` and `scontrol --json show job`, in the shapes of 22.05 and of 24.05.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, bail};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, Visitor},
};

use super::{
    gres,
    job::{self, Allocation, Job, State},
};
use crate::{
    index_set::IndexSet,
    run::{Cores, Shape, Sharing},
};

const MAX_SOCKETS: u32 = 1024;

/// Slurm copies a user's bytes into its JSON, valid UTF-8 or not.
#[derive(Default)]
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_option(Self::default())
    }
}

impl<'de> Visitor<'de> for Text {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<Self, D::Error> {
        source.deserialize_bytes(self)
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum Number {
    Plain(u32),
    Wrapped {
        set: bool,
        infinite: bool,
        number: u32,
    },
    #[default]
    #[serde(skip)]
    Missing,
    Other(IgnoredAny),
}

impl Number {
    fn get(&self) -> Option<u32> {
        // The two highest values stand for "not set" and "infinite".
        match *self {
            Self::Plain(number) | Self::Wrapped { set: true, infinite: false, number }
                if number < u32::MAX - 1 =>
            {
                Some(number)
            }
            _ => None,
        }
    }

    fn or_zero<T: From<u32>>(&self) -> T {
        self.get().unwrap_or(0).into()
    }
}

/// One word in older releases, a list in newer ones.
#[derive(Deserialize)]
#[serde(untagged)]
enum Words {
    Many(Vec<String>),
    One(String),
}

impl Words {
    fn list(words: &Option<Self>) -> &[String] {
        match words {
            Some(Self::Many(words)) => words,
            Some(Self::One(word)) => std::slice::from_ref(word),
            None => &[],
        }
    }
}

#[derive(Deserialize)]
enum CoreStatus {
    #[serde(
        rename = "ALLOCATED",
        alias = "allocated",
        alias = "ALLOCATED_AND_IN_USE",
        alias = "allocated_and_in_use"
    )]
    Allocated,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct NewCore {
    index: u16,
    status: Vec<CoreStatus>,
}

#[derive(Deserialize)]
struct NewSocket {
    cores: Vec<NewCore>,
}

#[derive(Deserialize)]
struct NewNode {
    name: String,
    sockets: Vec<NewSocket>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NewNodes {
    whole: bool,
    allocation: Vec<NewNode>,
}

/// `nodes` is a host list in the old shape. Not untagged, which would buffer every core.
struct NewNodesOrList;

impl<'de> Visitor<'de> for NewNodesOrList {
    type Value = NewNodes;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the job's nodes")
    }

    fn visit_str<E>(self, _: &str) -> Result<NewNodes, E> {
        Ok(NewNodes::default())
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<NewNodes, A::Error> {
        NewNodes::deserialize(serde::de::value::MapAccessDeserializer::new(map))
    }
}

fn new_nodes<'de, D: Deserializer<'de>>(source: D) -> Result<NewNodes, D::Error> {
    source.deserialize_any(NewNodesOrList)
}

#[derive(Deserialize)]
struct OldSocket {
    cores: BTreeMap<String, CoreStatus>,
}

#[derive(Deserialize)]
struct OldNode {
    nodename: String,
    sockets: BTreeMap<String, OldSocket>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OldNodes {
    Named(Vec<OldNode>),
    /// 21.08 does not say which node is which.
    Nameless(IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    #[serde(deserialize_with = "new_nodes")]
    nodes: NewNodes,
    allocated_nodes: Option<OldNodes>,
}

impl From<NewNode> for Allocation {
    fn from(node: NewNode) -> Self {
        let is_held =
            |core: &&NewCore| core.status.iter().any(|status| matches!(status, CoreStatus::Allocated));
        let held = |socket: &NewSocket| {
            socket.cores.iter().filter(is_held).map(|core| u32::from(core.index)).collect()
        };
        let cores_per_socket = node.sockets.first().map_or(0, |socket| socket.cores.len() as u32);
        let shape = Shape { sockets: node.sockets.len() as u32, cores_per_socket, threads_per_core: None };
        Self {
            cores: Some(Cores::BySocket(node.sockets.iter().map(held).collect())),
            shape: Some(shape),
            host: node.name,
            ..Self::default()
        }
    }
}

impl From<OldNode> for Allocation {
    fn from(node: OldNode) -> Self {
        let held = |socket: &OldSocket| -> IndexSet {
            let held = socket.cores.iter().filter(|(_, status)| matches!(status, CoreStatus::Allocated));
            held.filter_map(|(index, _)| index.parse::<u16>().ok()).map(u32::from).collect()
        };
        let last = node
            .sockets
            .keys()
            .filter_map(|index| index.parse().ok())
            .filter(|&index| index < MAX_SOCKETS)
            .max();
        let sockets = |last: u32| {
            (0..=last)
                .map(|index| node.sockets.get(&index.to_string()).map(held).unwrap_or_default())
                .collect()
        };
        Self { cores: last.map(sockets).map(Cores::BySocket), host: node.nodename.clone(), ..Self::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawJob {
    job_id: Number,
    array_job_id: Number,
    array_task_id: Number,
    het_job_id: Number,
    job_state: Option<Words>,
    restart_cnt: Number,
    submit_time: Number,
    start_time: Number,
    end_time: Number,
    time_limit: Number,
    nodes: Text,
    job_resources: Option<Resources>,
    gres_detail: Vec<Text>,
    cpus: Number,
    tasks: Number,
    user_id: Number,
    user_name: Text,
    partition: Text,
    account: Text,
    name: Text,
    shared: Option<Words>,
    batch_flag: bool,
    dependency: Text,
    qos: Text,
    wckey: Text,
    resv_name: Text,
    features: Text,
    comment: Text,
    container: Text,
    current_working_directory: Text,
    command: Text,
    tres_alloc_str: Text,
    tres_req_str: Text,
    tres_per_job: Text,
    tres_per_node: Text,
    tres_per_task: Text,
}

fn holds_every_core(node: &Allocation) -> bool {
    matches!((&node.cores, node.shape), (Some(Cores::BySocket(sockets)), Some(shape))
        if sockets.iter().all(|cores| cores.count() == shape.cores_per_socket))
}

impl RawJob {
    fn take_allocations(&mut self) -> (Vec<Allocation>, Sharing) {
        let Resources { nodes, allocated_nodes } = self.job_resources.take().unwrap_or_default();
        let mut all: Vec<Allocation> = match allocated_nodes {
            Some(OldNodes::Named(nodes)) => nodes.into_iter().map(Allocation::from).collect(),
            _ => nodes.allocation.into_iter().map(Allocation::from).collect(),
        };
        // The strings carry no node names, so they are of use only if there is one for each node.
        if self.gres_detail.len() == all.len() {
            for (node, detail) in all.iter_mut().zip(&self.gres_detail) {
                node.gpus = gres::parse(&detail.0).unwrap_or_default();
            }
        }
        // 26.05 leaves `shared` empty. There, `whole` is set for every kind of --exclusive.
        let sharing = match Words::list(&self.shared).first().map(String::as_str) {
            Some("none" | "topo") => Sharing::Exclusive,
            Some("user") => Sharing::SingleUser,
            None if nodes.whole && all.iter().all(holds_every_core) => Sharing::Exclusive,
            None if nodes.whole => Sharing::SingleUser,
            _ => Sharing::MultiUser,
        };
        (all, sharing)
    }
}

/// Converted as it is read, so that a large document is never in memory.
#[derive(Deserialize)]
#[serde(from = "RawJob")]
struct Converted(Job);

impl From<RawJob> for Converted {
    fn from(mut raw: RawJob) -> Self {
        let (allocations, sharing) = raw.take_allocations();
        let states: Vec<State> =
            Words::list(&raw.job_state).iter().map(|word| State::from_word(word)).collect();
        let state = match states[..] {
            [State::Running, ..] if states.contains(&State::Waiting) => State::Waiting,
            [base, ..] => base,
            [] => State::Unknown,
        };
        let mut job = Job {
            id: raw.job_id.or_zero(),
            array_id: raw.array_job_id.get().filter(|&id| id > 0),
            state,
            completing: states.contains(&State::Completing),
            restarts: raw.restart_cnt.or_zero(),
            submit: raw.submit_time.or_zero(),
            start: raw.start_time.or_zero(),
            end: raw.end_time.or_zero(),
            time_limit: raw.time_limit.or_zero::<i64>() * 60,
            node_list: raw.nodes.0,
            shows_gres: raw.gres_detail.len() == allocations.len()
                && raw.gres_detail.iter().any(|gres| !gres.0.is_empty()),
            allocations,
            cpus: raw.cpus.or_zero(),
            tasks: raw.tasks.or_zero(),
            user: job::user_name(&raw.user_name.0, raw.user_id.or_zero()),
            partition: raw.partition.0,
            account: raw.account.0,
            name: raw.name.0,
            sharing,
            is_batch: raw.batch_flag,
            ..Job::default()
        };
        let digits = |number: Option<u32>| Text(number.map(|number| number.to_string()).unwrap_or_default());
        let fields = [
            ("array_task", digits(raw.array_task_id.get())),
            ("het_job", digits(raw.het_job_id.get().filter(|&id| id > 0))),
            ("dependency", raw.dependency),
            ("qos", raw.qos),
            ("wckey", raw.wckey),
            ("reservation", raw.resv_name),
            ("features", raw.features),
            ("comment", raw.comment),
            ("container", raw.container),
            ("work_dir", raw.current_working_directory),
            ("command", raw.command),
            ("tres", raw.tres_alloc_str),
            ("asked_tres", raw.tres_req_str),
            ("per_job", raw.tres_per_job),
            ("per_node", raw.tres_per_node),
            ("per_task", raw.tres_per_task),
        ];
        fields.into_iter().for_each(|(name, value)| job.set_field(name, &value.0));
        Self(job)
    }
}

#[derive(Deserialize)]
struct Document {
    jobs: Option<Vec<Converted>>,
    #[serde(default)]
    errors: Vec<serde_json::Value>,
    last_update: Option<Number>,
}

pub fn jobs<'de>(source: impl serde_json::de::Read<'de>) -> Result<Vec<Job>> {
    let mut reader = serde_json::Deserializer::new(source);
    let Document { jobs, errors, last_update } = Document::deserialize(&mut reader)?;
    reader.end()?;
    match (jobs, errors.first()) {
        (_, Some(error)) => bail!("Slurm reports an error: {}", crate::text::cut(&error.to_string(), 300)),
        (None, _) => bail!("it has no list of jobs"),
        // Slurm exits 0 and reports no error in this case.
        (Some(jobs), _) if jobs.is_empty() && last_update.is_some_and(|time| time.get() == Some(0)) => {
            bail!("its last_update is 0: slurmctld did not answer, or does not know the job")
        }
        (Some(jobs), _) if jobs.iter().any(|job| job.0.id == 0) => bail!("a job has no job_id"),
        (Some(jobs), _) => Ok(jobs.into_iter().map(|job| job.0).collect()),
    }
}
