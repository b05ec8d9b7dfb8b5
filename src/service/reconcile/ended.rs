//! Chooses the delivered runs that are to be seen on the server, and plans what follows.
//!
//! Each run is verified once. A server that is restored from a backup loses all that it took after
//! some moment. So if it still has the last verified run that our own request ended, it has all
//! before that too, and if it does not, the audit goes on backwards until it finds one.

use super::{Plan, Repair};
use crate::{
    cockpit::audit::{Audit, Finding},
    cockpit::{Transport, comparison::Verdict},
    config::schema::MOST_PARALLEL_REQUESTS,
    ledger::{Cursor, Ledger, Outline, StoppedBy},
    service::Result,
};

/// The rest waits for the next reconciliation.
const MOST_NEW_RUNS: u32 = 50_000;
const BATCH: u32 = 500;
/// Seconds after its end in which a run is seen again, if it has no archive yet.
const TIME_TO_ARCHIVE: i64 = 600;

/// Returns whether the server has some of them as it should, and none otherwise.
fn verify<T: Transport>(audit: &mut Audit<T>, runs: Vec<Outline>, plan: &mut Plan) -> Result<bool> {
    let mut is_sound = true;
    let mut has_proof = false;
    for (run, finding) in audit.examine(runs)? {
        match finding {
            Finding::Unknown => {
                *plan.cursors.entry(Cursor::Unverified).or_default() += 1;
                continue;
            }
            Finding::Listed(Verdict::Agrees | Verdict::KnowsBetter, archived) => {
                let load = archived.gpu_load.map(|load| (run.row, load));
                plan.gpu_loads.extend(load);
                if archived.is_pending {
                    plan.unarchived.extend(run.sequence.zip(run.end));
                }
                has_proof = true;
                plan.note_conflict(&run, None);
                plan.note_gap(&run, archived.gap);
                continue;
            }
            Finding::Missing => plan.send_again(&run, Repair::Missing),
            Finding::Listed(Verdict::StillRunning, _) => plan.send_again(&run, Repair::StopAgain),
            Finding::Listed(Verdict::Differs(how), _) => plan.note_conflict(&run, Some(how)),
        }
        is_sound = false;
    }
    Ok(is_sound && has_proof)
}

fn can_bear_witness(run: &Outline) -> bool {
    run.delivery.stored.stopped_by == StoppedBy::OurRequest
        && run.delivery.stored.conflict.is_none()
}

fn verify_backwards<T: Transport>(
    audit: &mut Audit<T>,
    ledger: &Ledger,
    verified: i64,
    plan: &mut Plan,
) -> Result<()> {
    let mut runs = ledger.delivered_up_to(verified, BATCH)?;
    if let Some(witness) = runs.iter().position(can_bear_witness) {
        // The server may have taken the runs that were under way together in another order.
        runs.truncate(witness + MOST_PARALLEL_REQUESTS as usize);
    }
    while let Some(earliest) = runs.last().and_then(|run| run.sequence) {
        runs.retain(|run| run.delivery.stored.conflict.is_none());
        if verify(audit, runs, plan)? {
            break;
        }
        runs = ledger.delivered_up_to(earliest - 1, BATCH)?;
    }
    Ok(())
}

pub fn verify_the_latest<T: Transport>(
    audit: &mut Audit<T>,
    ledger: &Ledger,
    plan: &mut Plan,
) -> Result<()> {
    let verified = ledger.cursor(Cursor::Verified)?.unwrap_or(0);
    let new = ledger.delivered_after(verified, MOST_NEW_RUNS)?;
    let latest = new.last().and_then(|run| run.sequence);
    verify(audit, new, plan)?;
    verify_backwards(audit, ledger, verified, plan)?;
    let to_see_again = plan.unarchived.iter().filter_map(|&(sequence, end)| {
        (sequence > verified && audit.now - end.time < TIME_TO_ARCHIVE).then_some(sequence - 1)
    });
    if let Some(sequence) = to_see_again.min().or(latest) {
        plan.cursors.insert(Cursor::Verified, sequence);
    }
    Ok(())
}

pub fn verify_since<T: Transport>(
    audit: &mut Audit<T>,
    ledger: &Ledger,
    since: i64,
    plan: &mut Plan,
) -> Result<()> {
    plan.cursors.insert(Cursor::Unverified, 0);
    let mut after_row = 0;
    loop {
        let runs = ledger.delivered_since(since, after_row, 10 * BATCH)?;
        let Some(last) = runs.last() else {
            return Ok(());
        };
        after_row = last.row;
        verify(audit, runs, plan)?;
    }
}
