-- What a score says of its model call: its faults, how long it took, and its tokens. An array cannot be NULL, so
-- `faults_checked` tells a sound call from an older one that nobody looked at. No stored part is rewritten.

ALTER TABLE score_rows
    ADD COLUMN IF NOT EXISTS faults Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS faults_checked Bool,
    ADD COLUMN IF NOT EXISTS seconds Nullable(Float64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS input_tokens Nullable(UInt64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS output_tokens Nullable(UInt64) CODEC(ZSTD);

-- The views keep their columns, and get the new ones at the end.
CREATE OR REPLACE VIEW scores AS
SELECT
    e.id AS id,
    e.time AS time,
    e.agent_id AS agent_id,
    s.score AS score,
    CAST(multiIf({raised_tiers}, s.tier = '', 'unscored', s.tier) AS String) AS tier,
    if(v.verdict = '', 'unjudged', v.verdict) AS verdict,
    s.provisional AS provisional,
    s.identity_distance AS identity_distance,
    s.trend AS trend,
    s.kernel AS kernel,
    e.tenant AS tenant,
    e.received AS received,
    e.conversation_id AS conversation_id,
    e.parent_id AS parent_id,
    e.model AS model,
    e.purpose AS purpose,
    e.dropped AS dropped,
    e.tools AS tools,
    e.tool_status AS tool_status,
    e.has_request AS has_request,
    e.has_response AS has_response,
    e.chain AS chain,
    e.seq AS seq,
    e.version AS version,
    CAST(ifNull(e.environment, 'production') AS String) AS environment,
    CAST(coalesce(c.named_step, s.step, e.step) AS Nullable(String)) AS step,
    CAST(coalesce(c.named_release, s.release) AS Nullable(String)) AS release,
    CAST(s.faults AS Array(String)) AS faults,
    s.faults_checked AS faults_checked,
    s.seconds AS seconds,
    s.input_tokens AS input_tokens,
    s.output_tokens AS output_tokens
FROM event_rows AS e FINAL
LEFT ANY JOIN score_rows AS s
    ON e.tenant = s.tenant AND e.agent_id = s.agent_id AND e.id = s.event_id
    AND e.received = s.received AND e.time = s.time
LEFT ANY JOIN (
    SELECT
        tenant,
        agent_id,
        assumeNotNull(event_id) AS event_id,
        JSONExtractString(record, 'verdict') AS verdict,
        JSONExtractBool(record, 'escalates') AS judge_escalated
    FROM findings WHERE kind = 'verdict'
) AS v ON e.tenant = v.tenant AND e.agent_id = v.agent_id AND e.id = v.event_id
LEFT ANY JOIN (
    SELECT
        tenant,
        agent_id,
        named AS event_id,
        max(kind = 'probe_report') AS probes_failed,
        argMaxOrNullIf(JSONExtractString(record, 'step'), (received, seq), kind = 'release') AS named_step,
        argMaxOrNullIf(JSONExtractString(record, 'release'), (received, seq), kind = 'release') AS named_release
    FROM findings ARRAY JOIN JSONExtract(record, 'event_ids', 'Array(String)') AS named
    WHERE kind IN ('release', 'probe_report') AND (kind = 'release' OR JSONExtractString(record, 'outcome') = 'failed')
    GROUP BY tenant, agent_id, named
) AS c ON e.tenant = c.tenant AND e.agent_id = c.agent_id AND e.id = c.event_id
WHERE e.copy = 'first'
SETTINGS join_algorithm = 'full_sorting_merge,hash';

CREATE OR REPLACE VIEW interactions AS
SELECT
    e.id AS id,
    e.time AS time,
    e.agent_id AS agent_id,
    if(e.has_request AND t.salt != '', t.request, NULL) AS request,
    if(e.has_response AND t.salt != '', t.response, NULL) AS response,
    e.score AS score,
    e.tier AS tier,
    e.verdict AS verdict,
    e.provisional AS provisional,
    e.identity_distance AS identity_distance,
    e.trend AS trend,
    e.kernel AS kernel,
    e.tenant AS tenant,
    e.received AS received,
    e.conversation_id AS conversation_id,
    JSONExtract(t.details, 'user_id', 'Nullable(String)') AS user_id,
    e.parent_id AS parent_id,
    e.model AS model,
    e.purpose AS purpose,
    e.dropped AS dropped,
    e.tools AS tools,
    e.tool_status AS tool_status,
    JSONExtractRaw(t.details, 'tool_calls') AS tool_calls,
    JSONExtractRaw(t.details, 'metadata') AS metadata,
    e.chain AS chain,
    e.seq AS seq,
    e.version AS version,
    e.environment AS environment,
    e.step AS step,
    e.release AS release,
    e.faults AS faults,
    e.faults_checked AS faults_checked,
    e.seconds AS seconds,
    e.input_tokens AS input_tokens,
    e.output_tokens AS output_tokens,
    if(has(e.faults, 'error'), JSONExtract(t.details, 'metadata', 'error', 'Nullable(String)'), NULL) AS error
FROM scores AS e
LEFT ANY JOIN texts AS t
    ON e.tenant = t.tenant AND e.agent_id = t.agent_id AND e.id = t.id AND e.chain = t.chain AND e.seq = t.seq
    AND e.received = t.received AND e.time = t.time
SETTINGS join_algorithm = 'full_sorting_merge,hash';
