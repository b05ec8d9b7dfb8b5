//! Writes a run's record and epilogue. Runs with the same script share one copy of it.

use std::borrow::Cow;

use base::model::{Epilogue, Run, meta};
use rusqlite::Connection;

use crate::{Result, Sql};

/// The run must be redacted already.
pub(super) fn write_record(db: &Connection, row: i64, run: &Run) -> Result<()> {
    let mut record = Cow::Borrowed(run);
    let mut script = None;
    if let Some(text) = run.meta(meta::JOB_SCRIPT) {
        script = Some(script_row(db, text)?);
        let meta = &mut record.to_mut().meta;
        meta.retain(|(key, _)| key != meta::JOB_SCRIPT);
    }
    let earlier_script = db.value("SELECT script FROM records WHERE row = ?1", [row])?;
    let insert = "INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3)";
    db.run(insert, (row, serde_json::to_string(&record)?, script))?;
    delete_script_if_unused(db, earlier_script)
}

/// The epilogue must be redacted already.
pub(super) fn write_epilogue(db: &Connection, row: i64, epilogue: &Epilogue) -> Result<()> {
    let json = Some(serde_json::to_string(epilogue)?).filter(|_| !epilogue.is_empty());
    db.run("UPDATE runs SET epilogue = ?2 WHERE row = ?1", (row, json))?;
    Ok(())
}

fn script_row(db: &Connection, text: &str) -> Result<i64> {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    let known = "SELECT script FROM scripts WHERE digest = ?1";
    if let Some(row) = db.value(known, [digest.as_ref()])? {
        return Ok(row);
    }
    let insert = "INSERT INTO scripts (digest, text) VALUES (?1, ?2)";
    Ok(db.prepare_cached(insert)?.insert((digest.as_ref(), text))?)
}

pub(super) fn delete_script_if_unused(db: &Connection, script: Option<i64>) -> Result<()> {
    let Some(script) = script else {
        return Ok(());
    };
    let unused = "DELETE FROM scripts WHERE script = ?1 AND NOT EXISTS (SELECT 1 FROM records WHERE script = ?1)";
    db.run(unused, [script]).map(drop)
}
