//! What a run's record needs to know of its nodes.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use base::{
    model::{Cores, Machine, Sharing, hostlist},
    sys::{command::Tools, time::Lately},
};

use crate::{Allocation, Job, parse::gres::Kind, tools::nodes};

/// A question that has failed, or a node that Slurm does not show, must not hold up each poll.
const LEAST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct NodeFacts {
    machines: HashMap<String, Machine>,
    transient: HashSet<String>,
    asked: Lately,
    failed: Lately,
    /// A cloud node may have booted under a new name since the last question.
    names_may_be_old: bool,
}

impl NodeFacts {
    /// The next run on a transient node then costs one question, which serves all runs until the next call.
    pub fn doubt_names(&mut self) {
        self.names_may_be_old = true;
    }

    fn learn(&mut self, tools: &Tools) {
        let by_host = |machine: Machine| (machine.host.clone(), machine);
        match nodes::ask_in_full(tools, &[]) {
            Ok(nodes) => {
                self.machines = nodes.machines.into_iter().map(by_host).collect();
                self.transient = nodes.transient;
            }
            Err(cause) => {
                log::warn!("cannot read the nodes' names and processors: {cause:#}");
                self.failed = Lately::now();
            }
        }
        self.asked = Lately::now();
        self.names_may_be_old = false;
    }

    fn must_ask_about(&self, node: &Allocation) -> bool {
        let is_unknown = !self.machines.contains_key(&node.host);
        if self.names_may_be_old && (is_unknown || self.transient.contains(&node.host)) {
            return !self.failed.is_within(LEAST_PAUSE);
        }
        is_unknown && !self.asked.is_within(LEAST_PAUSE)
    }

    pub fn add_to(&mut self, tools: &Tools, job: &mut Job) {
        if job.allocations.is_empty() {
            let hosts = hostlist::expand(&job.node_list).unwrap_or_default();
            job.allocations = hosts.into_iter().map(Allocation::on).collect();
        }
        if job.allocations.iter().any(|node| self.must_ask_about(node)) {
            self.learn(tools);
        }
        // A job with --exclusive holds all GPUs of its nodes, which its record no longer shows once it has ended.
        let holds_all_gpus = job.sharing == Sharing::Exclusive
            && job.gpu_count(Kind::Usual, 1) > 0
            && job.allocations.iter().all(|node| node.gpus.count() == 0);
        for node in &mut job.allocations {
            if let Some(machine) = self.machines.get(&node.host) {
                node.shape = machine.shape.or(node.shape);
                node.gres_of_node = machine.gres.as_str().into();
                node.hostname = machine.other_name.clone();
                if holds_all_gpus {
                    node.gpus.unnamed += machine.gpus.total as u32;
                }
            }
            // scontrol prints wrong ids, and exits 0, when PrivateData hides the nodes from it.
            if node.shape.is_none() && matches!(node.cores, Some(Cores::Threads(_))) {
                node.cores = None;
            }
        }
        if self.holds_every_usable_cpu(job) {
            job.sharing = Sharing::Exclusive;
        }
    }

    fn holds_every_usable_cpu(&self, job: &Job) -> bool {
        let of_node = |node: &Allocation| Some(self.machines.get(&node.host)?.cpus.total);
        let usable: Option<u64> = job.allocations.iter().map(of_node).sum();
        job.allocated_cpus() > 0 && usable == Some(job.allocated_cpus().into())
    }
}
