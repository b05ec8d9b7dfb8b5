-- The tables of format 2, under the names that from_format_2.sql reads.

CREATE TEMP VIEW runs AS SELECT * FROM main.old_runs;
CREATE TEMP VIEW cursors AS SELECT * FROM main.old_cursors;
CREATE TEMP VIEW binding AS
SELECT iif(json ->> '$.source.told' LIKE '%@_%',
    json_set(json, '$.source', json_object('maybe_with_host', json ->> '$.source.told')), json) AS json
FROM main.old_binding;
CREATE TEMP VIEW deliveries_2 AS SELECT * FROM main.old_deliveries;
CREATE TEMP VIEW amendments_2 AS SELECT * FROM main.old_amendments;
CREATE TEMP VIEW events_2 AS SELECT * FROM main.old_events;
CREATE TEMP VIEW sums_2 AS SELECT * FROM main.old_sums;
