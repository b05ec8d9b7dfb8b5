-- Format 2 as format 3 would have it. There, sent and goal count 0 for nothing, 1 for the start and 2 for the stop too.

CREATE TEMP VIEW stages_2 AS
SELECT *, CASE
    WHEN replacing THEN 'to_replace'
    WHEN sent = 0 THEN iif(late OR tries > 0, 'to_find', 'to_start')
    WHEN sent = 1 THEN 'seen'
    WHEN row IN (SELECT row FROM amendments_2) THEN 'stopped_unseen'
    ELSE 'delivered' END AS stage,
    NOT refused AND (replacing OR sent < goal OR (sent = 2 AND row IN (SELECT row FROM amendments_2))) AS is_due
FROM deliveries_2;

CREATE TEMP VIEW deliveries AS
SELECT row,
    json_object('id', id, 'spares_used', spares_used, 'stage', stage, 'tries', tries, 'message', message,
        'is_late', json(iif(late, 'true', 'false')),
        'is_repeat', json(iif(sent > 0 OR (tries > 0 AND NOT refused), 'true', 'false')),
        'stored', json_object('cluster', cluster, 'digest', digest, 'gaps', gaps, 'conflict', conflict,
            'gpu_ids', json(coalesce(gpu_ids, '[]')),
            'stopped_by', json_array('unknown', 'our_request', 'predecessor', 'one_record_for_all') ->> stopped_by),
        'replacement', json(iif(kept_tags IS NULL, NULL, json_object('tags', json(kept_tags), 'may_delete', json('true'),
            'is_under_way', json(iif(replacing OR sent = 0, 'true', 'false')))))) AS state,
    0 AS version, id, iif(refused, 3, is_due) AS duty, not_before, due_since, is_due AS is_backlog, 0 AS is_stubborn, 0 AS is_urgent,
    gaps, conflict IS NOT NULL AS has_conflict, iif(stage = 'delivered', sequence, NULL) AS sequence,
    row IN (SELECT row FROM events_2 WHERE NOT is_stop) AS is_announced
FROM stages_2;

CREATE TEMP VIEW events AS
SELECT DISTINCT row, is_stop, iif(is_stop, stop, start) AS time, 0 AS was_tried FROM events_2 CROSS JOIN temp.runs USING (row);

CREATE TEMP VIEW sums AS
SELECT day, user, project, partition, state, '', 0, '', '', begun, carried, core_seconds, gpu_seconds, 0.0,
       core_seconds, 0.0, 0.0, gpu_seconds, 0.0, 0.0, 0.0, 0.0, 0.0
FROM sums_2;
