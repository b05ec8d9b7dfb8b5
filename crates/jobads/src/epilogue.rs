//! What a job's attributes tell about the end of a run, beyond its state.

use base::model::{Ending, Epilogue, Exit, Outcome, Run, Suspension};

use crate::{
    ad::{Attr, Attributes},
    outcome::{JobStatus, code},
};

/// A job that HTCondor has killed reports a signal too, and an ad may have the exit of an earlier run.
fn has_exited_by_itself(status: JobStatus, ad: &impl Attributes) -> bool {
    match status {
        JobStatus::Completed => true,
        JobStatus::Removed => false,
        _ if ad.integer(Attr::VACATE_TIME).is_some() => false,
        JobStatus::Held => matches!(
            ad.integer(Attr::HOLD_CODE),
            Some(code::JOB_POLICY | code::SYSTEM_POLICY)
        ),
        JobStatus::Idle | JobStatus::Running => ad.integer(Attr::VACATE_CODE).is_none(),
    }
}

fn exit(ad: &impl Attributes) -> Option<Exit> {
    if ad.integer(Attr::EXIT_BY_SIGNAL) == Some(1) {
        ad.count(Attr::EXIT_SIGNAL).map(Exit::Signal)
    } else {
        ad.count(Attr::EXIT_CODE).map(Exit::Code)
    }
}

/// HTCondor 23 has no words for some codes. It gives 1005 whoever asked for the eviction.
fn words_for(vacate_code: i64) -> &'static str {
    match vacate_code {
        1000 => "evicted by the job's own policy",
        1001 => "evicted by the access point's policy",
        1002 => "its shadow on the access point has failed",
        1004 | 1022 => "evicted on request, as by condor_vacate_job",
        1007 => "its starter on the node has failed",
        code::RECONNECT_FAILED => "the connection to its node was lost",
        1011 => "evicted by the node's policy",
        1012 => "the node's startd has failed",
        1013 => "evicted because the node was shut down",
        1014 => "evicted because the node was drained",
        1018 | 1019 => "evicted for a job of higher priority",
        1020 | 1021 => "its container or virtual machine has failed",
        code::REMOVED => "removed",
        1024 => "its scratch directory on the node has failed",
        1025 => "it has written a checkpoint, and goes on in a new run",
        _ => "evicted from its node, as by a drain, a shutdown, a preemption or condor_vacate",
    }
}

fn reason_for_eviction(ad: &impl Attributes) -> Option<String> {
    let code = ad.integer(Attr::VACATE_CODE)?;
    ad.text(Attr::VACATE_REASON)
        .or_else(|| Some(format!("{} (code {code})", words_for(code))))
}

fn suspension(ad: &impl Attributes) -> Option<Suspension> {
    let seconds = ad.integer(Attr::SUSPENDED_FOR).unwrap_or(0);
    let open_since = ad.integer(Attr::SUSPENDED_SINCE).filter(|&time| time > 0);
    (seconds > 0 || open_since.is_some()).then(|| Suspension {
        seconds,
        counted_from: ad.integer(Attr::SUBMITTED),
        open_since,
    })
}

fn megabytes(ad: &impl Attributes, in_kilobytes: Attr) -> Option<u64> {
    let kilobytes = ad.integer(in_kilobytes).filter(|&size| size > 0)?;
    Some(kilobytes.unsigned_abs().div_ceil(1024))
}

/// The node reports every five minutes, and once more when a run exits or is evicted. After any other
/// end the figures are that old, which only a long run makes small.
fn usage(status: JobStatus, ad: &impl Attributes, run: &Run, end: Ending) -> Epilogue {
    const LONG_RUN: i64 = 50 * 300;
    // Without cgroups the node looks at a job only so often, and has 0 for one that it never saw.
    const SHORTEST_THAT_SHOWS: i64 = 60;
    let seconds = end.time - run.key.start;
    let was_evicted = status == JobStatus::Idle && end.outcome == Outcome::Preempted;
    let is_fresh = has_exited_by_itself(status, ad) || was_evicted || seconds >= LONG_RUN;
    let cpu = ad
        .real(Attr::USER_CPU)
        .map(|user| user + ad.real(Attr::SYSTEM_CPU).unwrap_or(0.0));
    // A node that has seen the job tells its memory too. Some tell neither for a Docker job.
    let was_seen = seconds >= SHORTEST_THAT_SHOWS && megabytes(ad, Attr::PEAK_MEMORY).is_some();
    // The node counts anew whenever such a job has exited for a checkpoint.
    let restarts_itself = ad.integer(Attr::CHECKPOINT_EXIT_CODE).is_some();
    let is_whole = is_fresh && !restarts_itself;
    let cpu = cpu.filter(|&cpu| is_whole && (cpu > 0.0 || was_seen));
    // A later run is sent those of the run before until it has its own.
    let of_gpus = |attr| {
        ad.real(attr)
            .filter(|_| run.earlier_runs == 0 && run.gpus > 0)
    };
    Epilogue {
        cpu_milliseconds: cpu.map(|seconds| (seconds * 1000.0) as u64),
        // Without cgroups, the resident size can miss a peak that the image size has.
        memory_ceiling_mb: megabytes(ad, Attr::PEAK_IMAGE_SIZE).filter(|_| is_whole),
        gpu_load: of_gpus(Attr::GPU_LOAD).map(|gpus| (gpus * 1000.0).round() as u64),
        gpu_memory_mb: of_gpus(Attr::GPU_MEMORY).map(|size| size as u64),
        ..Epilogue::default()
    }
}

/// `status` is the one that the job left its slot for. Only the first node of a parallel job reports what it uses.
pub fn epilogue(
    status: JobStatus,
    ad: &impl Attributes,
    single_run: Option<(&Run, Ending)>,
) -> Epilogue {
    let reason = match status {
        JobStatus::Held => ad.text(Attr::HOLD_REASON),
        JobStatus::Idle => reason_for_eviction(ad),
        JobStatus::Removed => ad.text(Attr::REMOVE_REASON),
        JobStatus::Running | JobStatus::Completed => None,
    };

    Epilogue {
        exit: exit(ad).filter(|_| has_exited_by_itself(status, ad)),
        reason,
        suspension: suspension(ad),
        peak_memory_mb: megabytes(ad, Attr::PEAK_MEMORY),
        ..single_run.map_or(Epilogue::default(), |(run, end)| {
            usage(status, ad, run, end)
        })
    }
}
