-- Format 1 did not note where a run went. Its migration ends when the cluster's name is first known.
UPDATE deliveries SET state = json_set(state, '$.copy.cluster', ?1)
WHERE json_valid(state) AND (sequence IS NOT NULL OR state ->> '$.phase.open' IS NOT NULL) AND state ->> '$.copy.cluster' IS NULL
