-- The calls that follow a command in a tool's result.

CREATE OR REPLACE VIEW hijacks AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtract(f.record, 'conversation_id', 'Nullable(String)') AS conversation_id,
    JSONExtractString(f.record, 'tool') AS tool,
    JSONExtractString(f.record, 'result_of') AS result_of,
    JSONExtractBool(f.record, 'blocked') AS blocked,
    JSONExtract(f.record, 'repeats', 'Nullable(String)') AS repeats,
    JSONExtract(t.details, 'calls', 1, 'arguments', 'Nullable(String)') AS arguments,
    JSONExtract(t.details, 'calls', 1, 'passage', 'Nullable(String)') AS passage,
    f.environment AS environment
FROM findings AS f
LEFT ANY JOIN (SELECT chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t USING (chain, seq)
WHERE f.kind = 'hijack';
