-- Format 3 as format 4 would have it.

CREATE TEMP VIEW erased_runs (hash) AS SELECT NULL WHERE 0;
CREATE TEMP VIEW erased_spans (user_digest, project, since, until, erased_at) AS SELECT NULL, NULL, NULL, NULL, NULL WHERE 0;
