-- Format 4. A change needs a new format number and a migration in migration.rs.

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
    is_summed INTEGER NOT NULL DEFAULT 0, -- it was pruned before, and has been imported again
    is_erased INTEGER NOT NULL DEFAULT 0
) STRICT;

-- Format 1 has this table too, without the last column.
CREATE TABLE IF NOT EXISTS records (
    row    INTEGER PRIMARY KEY,
    json   TEXT NOT NULL,
    script INTEGER
) STRICT;

-- One for all tasks of an array.
CREATE TABLE IF NOT EXISTS scripts (
    script INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    text   TEXT NOT NULL
) STRICT;

-- How far ClusterCockpit has each run. Another destination gets a table of its own.
CREATE TABLE deliveries (
    row            INTEGER PRIMARY KEY,
    state          TEXT,                       -- the type cockpit::Delivery, as JSON; NULL until the sender has turned to it
    version        INTEGER NOT NULL DEFAULT 0,
    id             INTEGER NOT NULL DEFAULT 0,
    spares_used    INTEGER NOT NULL DEFAULT 0,
    is_late        INTEGER NOT NULL DEFAULT 0,
    duty           INTEGER NOT NULL DEFAULT 0, -- 0 rest, 1 send, 2 watch for the server's commit, 3 refused
    not_before     INTEGER NOT NULL DEFAULT 0,
    due_since      INTEGER NOT NULL DEFAULT 0,
    failures       INTEGER NOT NULL DEFAULT 0, -- this and the next columns follow from the state, for queries
    is_backlog     INTEGER NOT NULL DEFAULT 0,
    is_stubborn    INTEGER NOT NULL DEFAULT 0,
    is_urgent      INTEGER NOT NULL DEFAULT 0,
    is_to_be_found INTEGER NOT NULL DEFAULT 0,
    may_be_open    INTEGER NOT NULL DEFAULT 0,
    gaps           INTEGER NOT NULL DEFAULT 0,
    has_conflict   INTEGER NOT NULL DEFAULT 0,
    sequence       INTEGER,                    -- the order in which runs were delivered
    is_announced   INTEGER NOT NULL DEFAULT 0  -- its start has, or had, an event
) STRICT;

-- The times in which runs may have ended unseen.
CREATE TABLE blind_times (
    since    INTEGER NOT NULL,
    until    INTEGER NOT NULL,
    noted_at INTEGER NOT NULL,
    next     TEXT    NOT NULL -- who is still to be asked: history, server or nobody
) STRICT;

-- The runs that could not be read, with their bytes. They are kept as long as other runs are.
CREATE TABLE damaged_runs (
    time   INTEGER NOT NULL,
    job    TEXT,
    record BLOB
) STRICT;

-- The nodes on which Slurm's accounting has been seen to measure GPUs.
CREATE TABLE hosts_with_watched_gpus (host TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The running jobs that the watch has found idle, by a hash of their key.
CREATE TABLE idle_runs (
    hash      INTEGER PRIMARY KEY,
    since     INTEGER NOT NULL,
    last_seen INTEGER NOT NULL
) STRICT;

-- When somebody was last told of something, by a hash of what that was. It names nobody.
CREATE TABLE notices (
    hash    INTEGER PRIMARY KEY,
    sent_at INTEGER NOT NULL
) STRICT;

-- What a run still lacks. Nothing is sent for it meanwhile.
CREATE TABLE IF NOT EXISTS holds (
    row   INTEGER NOT NULL,
    lack  TEXT    NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (row, lack)
) STRICT, WITHOUT ROWID;

-- The starts and stops that are still to be published for other consumers.
CREATE TABLE events (
    row       INTEGER NOT NULL,
    is_stop   INTEGER NOT NULL,
    time      INTEGER NOT NULL,
    was_tried INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (row, is_stop)
) STRICT;

-- Runs that the administrator has dropped, and that must not come back by themselves.
CREATE TABLE IF NOT EXISTS forgotten (
    job     TEXT    NOT NULL,
    start   INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    PRIMARY KEY (job, start, attempt)
) STRICT;

-- A hash of the key of each run that `ccsync erase` has removed. No history brings it back.
CREATE TABLE erased_runs (hash INTEGER PRIMARY KEY) STRICT;

-- The same for runs that the ledger never had, or has only in its sums.
CREATE TABLE erased_spans (
    user_digest BLOB    NOT NULL, -- SHA-256 of the name
    project     TEXT,             -- NULL for all
    since       INTEGER NOT NULL,
    until       INTEGER NOT NULL,
    erased_at   INTEGER NOT NULL  -- a run that ends later is recorded
) STRICT;

-- What the pruned runs have used, by local day.
CREATE TABLE sums (
    day          INTEGER NOT NULL, -- its first second
    user         TEXT    NOT NULL,
    project      TEXT    NOT NULL,
    partition    TEXT    NOT NULL,
    state        TEXT    NOT NULL,
    host         TEXT    NOT NULL,
    is_further_host INTEGER NOT NULL, -- from format 3: these runs are counted under their first host too
    gpu_model    TEXT    NOT NULL,
    qos          TEXT    NOT NULL,
    begun        INTEGER NOT NULL, -- runs that started on that day
    carried      INTEGER NOT NULL, -- runs that had started before it
    core_seconds REAL    NOT NULL,
    gpu_seconds  REAL    NOT NULL,
    billing_seconds REAL NOT NULL,
    -- Of the runs that are not short: the type Shares, in seconds and MB-seconds.
    cpu_allocated    REAL NOT NULL, cpu_measured    REAL NOT NULL, cpu_idle    REAL NOT NULL,
    gpu_allocated    REAL NOT NULL, gpu_measured    REAL NOT NULL, gpu_idle    REAL NOT NULL,
    memory_allocated REAL NOT NULL, memory_measured REAL NOT NULL, memory_idle REAL NOT NULL,
    host_set     INTEGER NOT NULL, -- in place of host, for runs on several; else 0
    size         TEXT    NOT NULL,
    waits        TEXT    NOT NULL, -- the type Wait, for each run that started on that day
    PRIMARY KEY (day, user, project, partition, state, host, is_further_host, gpu_model, qos, host_set, size)
) STRICT, WITHOUT ROWID;

CREATE TABLE host_sets (
    hash  INTEGER PRIMARY KEY,
    hosts TEXT    NOT NULL -- one on each line
) STRICT;

-- The type Capacity, in seconds, for the part of each hour from first to last.
CREATE TABLE capacity (
    hour    INTEGER PRIMARY KEY,
    first   INTEGER NOT NULL,
    last    INTEGER NOT NULL,
    seconds REAL    NOT NULL,
    cpus REAL NOT NULL, cpus_down REAL NOT NULL, cpus_allocated REAL NOT NULL,
    gpus REAL NOT NULL, gpus_down REAL NOT NULL, gpus_allocated REAL NOT NULL
) STRICT;

-- Its one row lets a report on another machine link to the jobs.
CREATE TABLE server (
    id  INTEGER PRIMARY KEY CHECK (id = 1),
    url TEXT    NOT NULL
) STRICT;

-- A hash of the key of each run in those sums, so that a back-fill counts none twice.
CREATE TABLE IF NOT EXISTS summed (hash INTEGER PRIMARY KEY) STRICT;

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
CREATE INDEX deliveries_due ON deliveries (is_stubborn, row, not_before) WHERE duty = 1;
CREATE INDEX deliveries_live ON deliveries (due_since) WHERE duty = 1 AND is_urgent;
CREATE INDEX deliveries_watched ON deliveries (row, not_before) WHERE duty = 2;
CREATE INDEX deliveries_refused ON deliveries (row) WHERE duty = 3;
CREATE INDEX deliveries_in_backlog ON deliveries (row, duty, not_before, due_since) WHERE is_backlog;
CREATE INDEX deliveries_in_conflict ON deliveries (row) WHERE has_conflict;
CREATE INDEX events_in_order ON events (time);
CREATE INDEX deliveries_with_gaps ON deliveries (gaps) WHERE gaps != 0;
CREATE INDEX runs_awaiting_usage ON runs (stop) WHERE instr(epilogue, '"awaits_usage":true');
