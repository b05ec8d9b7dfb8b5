-- Format 2. A change needs a new format number and a migration in migration.rs.

-- What happened.
CREATE TABLE runs (
    row       INTEGER PRIMARY KEY AUTOINCREMENT,
    submit_id INTEGER,          -- NULL for Slurm
    job       TEXT    NOT NULL,
    start     INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    submitted INTEGER NOT NULL,
    number    INTEGER NOT NULL, -- 1 for a job's first run
    stop      INTEGER,
    outcome   TEXT,
    inferred  INTEGER NOT NULL DEFAULT 0,
    epilogue  TEXT,             -- exit code and the like, as JSON
    family    INTEGER,          -- its array or heterogeneous job
    suspended INTEGER NOT NULL DEFAULT 0, -- seconds
    is_summed INTEGER NOT NULL DEFAULT 0  -- it was pruned before, and has been imported again
) STRICT;

-- Format 1 has this table too, without the last column.
CREATE TABLE IF NOT EXISTS records (
    row    INTEGER PRIMARY KEY,
    json   TEXT NOT NULL,
    script INTEGER
) STRICT;

-- One for all tasks of an array.
CREATE TABLE scripts (
    script INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    text   TEXT NOT NULL
) STRICT;

-- How far ClusterCockpit has each run. Another destination gets a table of its own.
CREATE TABLE deliveries (
    row         INTEGER PRIMARY KEY,
    id          INTEGER NOT NULL,           -- jobId in ClusterCockpit
    spares_used INTEGER NOT NULL,
    late        INTEGER NOT NULL,           -- ask the server before sending the start
    due_since   INTEGER NOT NULL,
    goal        INTEGER NOT NULL DEFAULT 1, -- what there is to send, counted as in sent
    sent        INTEGER NOT NULL DEFAULT 0, -- 0 nothing, 1 the start, 2 the stop too
    tries       INTEGER NOT NULL DEFAULT 0,
    not_before  INTEGER NOT NULL DEFAULT 0,
    refused     INTEGER NOT NULL DEFAULT 0,
    message     TEXT,                       -- why it is refused or put off
    cluster     TEXT,                       -- where the server has it
    digest      INTEGER,                    -- of the user, project and resources that the server has
    gaps        INTEGER NOT NULL DEFAULT 0, -- one bit for each cause of missing ids
    stopped_by  INTEGER NOT NULL DEFAULT 0, -- 0 unknown, 1 our request, 2 somebody before this ledger, 3 the same in the record of an earlier run
    sequence    INTEGER,                    -- the order in which runs were delivered
    conflict    TEXT,                       -- how the server's record differs
    replacing   INTEGER NOT NULL DEFAULT 0, -- the server's record is to be deleted and sent again
    kept_tags   TEXT,                       -- the tags of the record that was deleted, as JSON
    gpu_ids     TEXT                        -- those that the server has for each node, as JSON
) STRICT;

-- Runs whose record on the server is still to get its epilogue.
CREATE TABLE amendments (
    row        INTEGER PRIMARY KEY,
    server_row INTEGER,                     -- where the answer to the stop had the job
    tries      INTEGER NOT NULL DEFAULT 0,
    not_before INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The starts and stops that are still to be published for other consumers.
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    row      INTEGER NOT NULL,
    is_stop  INTEGER NOT NULL
) STRICT;

-- Runs that the administrator has dropped, and that must not come back by themselves.
CREATE TABLE forgotten (
    job     TEXT    NOT NULL,
    start   INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    PRIMARY KEY (job, start, attempt)
) STRICT;

-- What the pruned runs have used, by local day.
CREATE TABLE sums (
    day          INTEGER NOT NULL, -- its first second
    user         TEXT    NOT NULL,
    project      TEXT    NOT NULL,
    partition    TEXT    NOT NULL,
    state        TEXT    NOT NULL,
    begun        INTEGER NOT NULL, -- runs that started on that day
    carried      INTEGER NOT NULL, -- runs that had started before it
    core_seconds REAL    NOT NULL,
    gpu_seconds  REAL    NOT NULL,
    PRIMARY KEY (day, user, project, partition, state)
) STRICT, WITHOUT ROWID;

-- A hash of the key of each run in those sums, so that a back-fill counts none twice.
CREATE TABLE summed (hash INTEGER PRIMARY KEY) STRICT;

-- One row: the source, the cluster and the submit id, and what they were before.
CREATE TABLE binding (json TEXT NOT NULL) STRICT;

CREATE TABLE cursors (
    name  TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT;

-- The health of the service's activities. Format 1 has it too.
CREATE TABLE IF NOT EXISTS notes (
    topic   TEXT PRIMARY KEY,
    time    INTEGER NOT NULL,
    problem TEXT
) STRICT;

CREATE UNIQUE INDEX runs_by_key ON runs (job, start, attempt);
CREATE INDEX runs_by_stop ON runs (stop);
CREATE INDEX runs_by_family ON runs (family) WHERE family IS NOT NULL;
CREATE INDEX records_by_script ON records (script) WHERE script IS NOT NULL;
CREATE INDEX deliveries_by_id ON deliveries (id);
CREATE INDEX deliveries_in_order ON deliveries (sequence) WHERE sequence IS NOT NULL;
CREATE INDEX deliveries_due ON deliveries (tries > 3, row, not_before, due_since) WHERE refused = 0 AND sent < goal + 2 * replacing;
CREATE INDEX deliveries_live ON deliveries (due_since) WHERE refused = 0 AND sent < goal AND replacing = 0 AND tries <= 3 AND NOT (late AND sent = 0 AND goal = 2);
CREATE INDEX deliveries_refused ON deliveries (row) WHERE refused = 1;
CREATE INDEX deliveries_in_conflict ON deliveries (row) WHERE conflict IS NOT NULL;
CREATE INDEX deliveries_with_gaps ON deliveries (gaps) WHERE gaps != 0;
