-- Format 1. A change needs a new format number and a migration in file.rs.

CREATE TABLE runs (
    row         INTEGER PRIMARY KEY AUTOINCREMENT,
    submit_id   INTEGER,                    -- NULL for Slurm
    job         TEXT    NOT NULL,
    start       INTEGER NOT NULL,
    attempt     INTEGER NOT NULL,
    submitted   INTEGER NOT NULL,
    number      INTEGER NOT NULL,           -- 1 for a job's first run
    id          INTEGER NOT NULL,           -- jobId in ClusterCockpit
    spares_used INTEGER NOT NULL,
    stop        INTEGER,
    outcome     TEXT,
    inferred    INTEGER NOT NULL DEFAULT 0,
    late        INTEGER NOT NULL,           -- ask the server before sending the start
    sent        INTEGER NOT NULL DEFAULT 0, -- 0 nothing, 1 the start, 2 the stop too
    due_since   INTEGER NOT NULL,
    tries       INTEGER NOT NULL DEFAULT 0,
    not_before  INTEGER NOT NULL DEFAULT 0,
    refused     INTEGER NOT NULL DEFAULT 0,
    message     TEXT                        -- why it is refused or put off
) STRICT;

-- Apart from runs, so that noting a delivery does not rewrite a job script.
CREATE TABLE records (
    row  INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE notes (
    topic   TEXT PRIMARY KEY,
    time    INTEGER NOT NULL,
    problem TEXT
) STRICT;

CREATE UNIQUE INDEX runs_by_key ON runs (job, start, attempt);
CREATE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_stop ON runs (stop);
CREATE INDEX runs_due ON runs (tries > 3, row, not_before, due_since) WHERE refused = 0 AND sent < 1 + (stop IS NOT NULL);
CREATE INDEX runs_refused ON runs (row) WHERE refused = 1;
