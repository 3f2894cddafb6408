-- An approval that another change overtook did nothing.
CREATE OR REPLACE VIEW approvals AS
SELECT
    id,
    time,
    tenant,
    agent_id,
    environment,
    JSONExtractString(record, 'operator') AS operator,
    JSONExtractString(record, 'reason') AS reason,
    JSONExtractString(record, 'scope') AS scope,
    JSONExtract(record, 'release', 'Nullable(String)') AS release,
    JSONExtract(record, 'version', 'Nullable(String)') AS version,
    JSONExtract(record, 'step', 'Nullable(String)') AS step,
    JSONExtractFloat(record, 'minutes') AS minutes,
    chain,
    seq
FROM findings
WHERE kind = 'approval'
    AND id NOT IN (SELECT JSONExtractString(record, 'action_id') FROM findings WHERE kind = 'stale_action');
