-- Format 1 as format 2 would have it.

CREATE TEMP VIEW runs AS
SELECT row, submit_id, job, start, attempt, submitted, number, stop, outcome, inferred, NULL AS epilogue,
       (SELECT json ->> 'array_id' FROM main.records WHERE records.row = old.row) AS family, 0 AS suspended, 0 AS is_summed
FROM main.old_runs AS old;

CREATE TEMP VIEW deliveries_2 AS
SELECT row, id, spares_used, late, due_since, 1 + (stop IS NOT NULL) AS goal, sent, tries, not_before, refused, message,
       NULL AS cluster, NULL AS digest, 0 AS gaps, iif(sent = 2, iif(late, 2, 1), 0) AS stopped_by,
       iif(sent = 2, row, NULL) AS sequence, NULL AS conflict, 0 AS replacing, NULL AS kept_tags, NULL AS gpu_ids
FROM main.old_runs;

CREATE TEMP VIEW cursors (name, value) AS
SELECT 'history', time FROM main.notes WHERE topic = 'history'
UNION ALL SELECT 'history_floor', time FROM main.notes WHERE topic = 'history'
UNION ALL SELECT 'complete_since', time FROM main.notes WHERE topic = 'horizon'
UNION ALL SELECT 'usage_from', time FROM main.notes WHERE topic = 'horizon'
UNION ALL SELECT 'verified', coalesce(max(row), 0) FROM main.old_runs;

CREATE TEMP VIEW binding (json) AS
SELECT json_object('submit_id', submit_id) FROM main.old_runs ORDER BY row DESC LIMIT 1;

CREATE TEMP VIEW amendments_2 (row) AS SELECT NULL WHERE 0;
CREATE TEMP VIEW events_2 (sequence, row, is_stop) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TEMP VIEW sums_2 (day, user, project, partition, state, begun, carried, core_seconds, gpu_seconds) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;
