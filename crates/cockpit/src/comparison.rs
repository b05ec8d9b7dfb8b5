//! The one comparison of a run with the server's job. Sender, audit, `resend` and `explain` differ
//! only in what they do with the result.

use base::model::{Ending, Node, Outcome, Run, hostlist::short_name, meta};
use serde::Serialize;

use crate::{
    Content, Delivery, ServerJob, Start,
    delivery::StoppedBy,
    server_job::{before_1_5, describe_ending},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agrees,
    /// The server has another ending, and a better witness for it.
    KnowsBetter,
    StillRunning,
    /// The server has an ending that we had inferred, and the scheduler has since told otherwise.
    OurGuess(String),
    Differs(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub field: String,
    pub server: String,
    pub ledger: String,
}

impl Difference {
    pub fn new(field: &str, server: impl ToString, ledger: impl ToString) -> Self {
        Self {
            field: field.into(),
            server: server.to_string(),
            ledger: ledger.to_string(),
        }
    }
}

/// In any version's words. An older one adds a second to a run of no length.
fn has_ending(job: &ServerJob, end: Ending) -> bool {
    let length = end.time - job.start_time;
    let states = [end.outcome, before_1_5(end.outcome)].map(Outcome::name);
    states.contains(&job.job_state.as_str()) && [length, length.max(1)].contains(&job.duration)
}

/// So the server and other bridges close a job whose end they do not know.
fn was_swept(job: &ServerJob) -> bool {
    job.job_state == "failed" && job.duration <= 1
}

/// The ending that an earlier ledger had from the scheduler, if it is better than the ledger's `end`.
///
/// A new or restored ledger has a guess, or what the history says now. A controller that has crashed may
/// have forgotten the true end since, and an owner may have edited it.
pub fn ending_to_take_back(
    job: &ServerJob,
    end: Option<Ending>,
    delivery: &Delivery,
) -> Option<Ending> {
    let told = job.ending_told_to_us()?;
    let end = end?;
    let was_sent_by_an_earlier_ledger = delivery.is_late() && delivery.copy().cluster.is_none();
    let history_differs = was_sent_by_an_earlier_ledger && !was_swept(job) && !has_ending(job, end);
    (end.inferred || history_differs).then_some(told)
}

/// `end` is the ledger's.
pub fn of_ending(job: &ServerJob, end: Option<Ending>, delivery: &Delivery) -> Verdict {
    let differs = |truth: &str| {
        let ending = job.describe_ending();
        let difference = format!("the server has it as {ending}, but it {truth}");
        if job.has_our_guess() {
            Verdict::OurGuess(difference)
        } else {
            Verdict::Differs(difference)
        }
    };
    let had_a_witness =
        delivery.copy().stopped_by == StoppedBy::Predecessor && !job.has_our_guess();
    match delivery.ending(end) {
        None if job.is_running() => Verdict::Agrees,
        None => differs("is running"),
        Some(_) if job.is_running() => Verdict::StillRunning,
        Some(end) if has_ending(job, end) => Verdict::Agrees,
        Some(end) if end.inferred && job.has_our_guess() => Verdict::KnowsBetter,
        Some(end) if !was_swept(job) && (end.inferred || had_a_witness) => Verdict::KnowsBetter,
        Some(end) => differs(&format!("was {}", describe_ending(end, job.start_time))),
    }
}

/// cc-slurm-adapter keeps a requeued job running until its last end. Slurm starts none again within seconds.
pub fn includes_later_runs(job: &ServerJob, end: Option<Ending>) -> bool {
    job.is_of_an_older_bridge()
        && end.is_some_and(|end| !end.inferred && job.start_time + job.duration > end.time + 5)
}

/// Of the ending, and of the content that the server took.
pub fn of_record(job: &ServerJob, end: Option<Ending>, delivery: &Delivery) -> Verdict {
    let digest = delivery.copy().digest;
    match of_ending(job, end, delivery) {
        Verdict::Agrees | Verdict::KnowsBetter
            if digest.is_some_and(|digest| digest != job.content.digest()) =>
        {
            Verdict::Differs("the server's record is not the one that ccsync sent".into())
        }
        verdict => verdict,
    }
}

/// All that would change if `start` took the job's place. It is empty if nothing that matters would.
pub fn differences(
    job: &ServerJob,
    start: &Start,
    end: Option<Ending>,
    delivery: &Delivery,
) -> Vec<Difference> {
    let mut all = vec![Difference::new("cluster", &job.cluster, &start.cluster)];
    for ((field, server), (_, ledger)) in job.content.fields().iter().zip(start.content.fields()) {
        all.push(Difference::new(field, server, ledger));
    }
    let has_another_ending = matches!(
        of_ending(job, end, delivery),
        Verdict::Differs(_) | Verdict::OurGuess(_)
    );
    if has_another_ending || includes_later_runs(job, end) {
        let ours = end.map_or("running".into(), |end| describe_ending(end, job.start_time));
        all.push(Difference::new("ending", job.describe_ending(), ours));
    }
    let of_key =
        |(key, ours): (&String, _)| Difference::new(key, job.meta(key).unwrap_or(""), ours);
    let meta_data = start.meta_data.iter().map(of_key);
    let (name, further): (Vec<_>, _) = meta_data.partition(|one| one.field == meta::JOB_NAME);
    all.extend(name);
    // The rest is not worth a replacement.
    if all.iter().all(|one| one.server == one.ledger) {
        return Vec::new();
    }
    all.extend(further);
    let array_id = start.array_job_id.unwrap_or(0);
    all.push(Difference::new("arrayJobId", job.array_job_id, array_id));
    all.push(Difference::new("walltime", job.walltime, start.walltime));
    all.retain(|one| one.server != one.ledger);
    all
}

/// Our own record is from the run's start, and an owner can edit a job's ad ever after. `placed` is
/// what the run would be sent as. Returns whether the run has changed.
pub fn believe(run: &mut Run, placed: &Content, record: &Content) -> bool {
    let before = run.clone();
    run.project = record.project.clone();
    run.gpus = record.num_acc;
    if placed.nodes_with_cpu_ids() == 0 && record.nodes_with_cpu_ids() == 0 {
        run.cpus = record.num_hwthreads;
    }
    let hosts = record.resources.iter().map(|node| &node.hostname);
    let ours = run.nodes.iter().map(|node| short_name(&node.host));
    if !ours.eq(hosts.clone().map(|host| short_name(host))) {
        run.nodes = hosts.cloned().map(Node::named).collect();
    } else if record.gpu_ids() > 0 && placed.gpu_ids_by_node() != record.gpu_ids_by_node() {
        // Only the addresses are the schedd's word.
        for node in &mut run.nodes {
            if node.gpu_addresses.is_empty() {
                node.gpus.clear();
            }
        }
    }
    *run != before
}
