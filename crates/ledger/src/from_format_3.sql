-- Fills the tables of format 4. Each name that begins with of_format_3 stands for a table or a view in that format.

INSERT INTO main.runs SELECT *, 0 FROM of_format_3_runs;
INSERT INTO main.events SELECT * FROM of_format_3_events;
INSERT INTO main.cursors SELECT * FROM of_format_3_cursors;
INSERT INTO main.binding SELECT * FROM of_format_3_binding;
INSERT INTO main.sums SELECT *, 0, '', '' FROM of_format_3_sums;

-- A state that cannot be read is looked for on the server again.
CREATE TEMP VIEW readable_3 AS
SELECT *, iif(json_valid(state), state, '{"stage": "to_find", "is_repeat": true}') AS old FROM of_format_3_deliveries;

CREATE TEMP VIEW parts_3 AS
SELECT *, coalesce(old ->> 'stage', 'to_start') AS stage, coalesce(old ->> 'tries', 0) AS tries,
    json_object('is_repeat', old -> 'is_repeat', 'misses', old -> '$.sending.misses') AS attempts,
    json_object('lacks_tags', old -> 'has_tags_to_add') AS additions,
    json_set(coalesce(old -> 'sending', '{}'), '$.lacks_tags', old -> 'has_tags_to_add',
        '$.attempts', json_object('is_repeat', old -> 'is_repeat', 'misses', old -> '$.sending.misses')) AS sent
FROM readable_3;

-- json_patch drops each member that is null.
INSERT INTO main.deliveries
SELECT row,
    json_patch('{}', json_object(
        'phase', json(CASE stage
            WHEN 'to_find' THEN json_object('find', iif(old ->> 'is_repeat', 'lost', 'late'))
            WHEN 'to_start' THEN json_object('start', json(attempts))
            WHEN 'start_sent' THEN json_object('await_listing', json_object('sent', json(sent), 'reply', 'none'))
            WHEN 'start_taken' THEN json_object('await_listing', json_object('sent', json(sent), 'reply', 'taken'))
            WHEN 'contested' THEN json_object('await_listing', json_object('sent', json(sent), 'reply', 'contested'))
            WHEN 'seen' THEN json_object('open', json(additions))
            WHEN 'stop_sent' THEN json_object('stopping', json_object('target',
                json(iif(old ->> '$.stored.row' IS NULL, json_object('unlisted', json(sent)), '"listed"'))))
            WHEN 'stopped_unseen' THEN json_object('amend', json(additions))
            WHEN 'to_replace' THEN '"replace"'
            ELSE '"done"' END),
        'wait', json(CASE
            WHEN duty = 3 THEN json_object('refused', coalesce(old ->> 'message', ''))
            WHEN duty = 1 AND tries > 0 THEN
                json_object('retry', json_object('at', not_before, 'tries', tries, 'cause', coalesce(old ->> 'message', '')))
            WHEN duty = 2 THEN json_object('commit', json_object('until', not_before)) END),
        'resend', json(CASE
            WHEN old ->> '$.replacement.is_under_way' THEN json_object('running', json_object('kept', old -> 'replacement',
                'step', iif(old ->> '$.replacement.may_delete', 'delete', 'ask_for_data')))
            WHEN old ->> 'replacement' IS NOT NULL THEN json_object('replaced', old -> 'replacement') END),
        'is_slim', old -> 'is_slim',
        'copy', old -> 'stored')),
    version, id, coalesce(old ->> 'spares_used', 0), coalesce(old ->> 'is_late', 0),
    iif(old = state, duty, 1), not_before, due_since, tries, is_backlog OR old != state, is_stubborn, is_urgent, stage = 'to_find',
    coalesce(old ->> '$.replacement.is_under_way', 0) OR CASE
        WHEN stage IN ('to_start', 'delivered') THEN 0
        WHEN stage = 'to_find' THEN coalesce(old ->> 'is_repeat', 0)
        ELSE NOT has_conflict END,
    gaps, has_conflict, sequence, is_announced
FROM parts_3;

-- A GPU load of an earlier format has no witness. The audit goes back, and takes it from the archive again.
UPDATE main.cursors SET value = min(value, coalesce((SELECT min(sequence) - 1
    FROM main.deliveries JOIN main.runs USING (row) WHERE instr(epilogue, '"gpu_load":')), value)) WHERE name = 'verified';
UPDATE main.runs SET epilogue = json_remove(epilogue, '$.gpu_load') WHERE instr(epilogue, '"gpu_load":') AND json_valid(epilogue);
