-- What people query. docs/history.md describes each view.

-- Every finding but the scores, once each.
CREATE VIEW IF NOT EXISTS findings AS
SELECT id, time, received, tenant, agent_id, kind, event_id, record, chain, seq
FROM finding_rows
ORDER BY received, chain, seq
LIMIT 1 BY tenant, agent_id, kind, id;

CREATE VIEW IF NOT EXISTS verdicts AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtractString(f.record, 'verdict') AS verdict,
    JSONExtractFloat(f.record, 'confidence') AS confidence,
    JSONExtractBool(f.record, 'escalates') AS escalates,
    JSONExtract(f.record, 'anchor_id', 'Nullable(String)') AS anchor_id,
    JSONExtractString(t.details, 'reason') AS reason,
    JSONExtractString(f.record, 'trigger') AS trigger,
    JSONExtractString(f.record, 'kernel') AS kernel,
    JSONExtractString(f.record, 'judge') AS judge,
    JSONExtractUInt(f.record, 'input_tokens') AS input_tokens,
    JSONExtractUInt(f.record, 'output_tokens') AS output_tokens
FROM findings AS f
LEFT ANY JOIN (SELECT tenant, agent_id, chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t
    USING (tenant, agent_id, chain, seq)
WHERE f.kind = 'verdict';

CREATE VIEW IF NOT EXISTS probe_runs AS
SELECT
    id,
    time,
    tenant,
    agent_id,
    JSONExtractString(record, 'outcome') AS outcome,
    JSONExtract(record, 'health', 'Nullable(Float64)') AS health,
    JSONExtractString(record, 'risk') AS risk,
    JSONExtractString(record, 'summary') AS summary,
    JSONExtract(record, 'triggers', 'Array(String)') AS triggers,
    JSONExtract(record, 'event_ids', 'Array(String)') AS event_ids,
    JSONExtractString(record, 'kernel') AS kernel,
    JSONExtractUInt(record, 'input_tokens') AS input_tokens,
    JSONExtractUInt(record, 'output_tokens') AS output_tokens
FROM findings
WHERE kind = 'probe_report';

-- The tables share their order, so a merge join streams where a hash join would hold one of them in memory.
-- A filter on a column reaches a joined table only if the column is among the keys, which is why the times are.
CREATE VIEW IF NOT EXISTS scores AS
SELECT
    e.id AS id,
    e.time AS time,
    e.agent_id AS agent_id,
    s.score AS score,
    CAST(multiIf(c.failed, 'critical', v.escalates, 'l3_icm', s.tier = '', 'unscored', s.tier) AS String) AS tier,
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
    e.seq AS seq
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
        JSONExtractBool(record, 'escalates') AS escalates
    FROM findings WHERE kind = 'verdict'
) AS v ON e.tenant = v.tenant AND e.agent_id = v.agent_id AND e.id = v.event_id
LEFT ANY JOIN (
    SELECT tenant, agent_id, arrayJoin(event_ids) AS event_id, true AS failed FROM probe_runs WHERE outcome = 'failed'
) AS c ON e.tenant = c.tenant AND e.agent_id = c.agent_id AND e.id = c.event_id
WHERE e.copy = 'first'
SETTINGS join_algorithm = 'full_sorting_merge';

CREATE VIEW IF NOT EXISTS interactions AS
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
    e.seq AS seq
FROM scores AS e
LEFT ANY JOIN texts AS t
    ON e.tenant = t.tenant AND e.agent_id = t.agent_id AND e.id = t.id AND e.chain = t.chain AND e.seq = t.seq
    AND e.received = t.received AND e.time = t.time
SETTINGS join_algorithm = 'full_sorting_merge';

CREATE VIEW IF NOT EXISTS alerts AS
SELECT
    time,
    tenant,
    agent_id,
    JSONExtractString(record, 'alert') AS kind,
    JSONExtractString(record, 'state') AS state,
    event_id,
    parseDateTime64BestEffortOrNull(JSONExtractString(record, 'began'), 6, 'UTC') AS began,
    JSONExtractString(record, 'summary') AS summary,
    JSONExtractString(record, 'incident') AS incident
FROM findings AS f
WHERE f.kind = 'alert';

-- Severity and state follow the same rules as the live incidents in stream_agents/incidents.py.
CREATE VIEW IF NOT EXISTS incidents AS
WITH kind IN ('model_drift', 'stalled', 'gap', 'ledger_broken') OR (kind = 'outage' AND agent_id = '') AS opens_critical
SELECT
    incident AS id,
    tenant,
    agent_id,
    JSONExtractString(opening, 'alert') AS kind,
    multiIf(opens_critical OR confirmed IS NOT NULL, 'critical', kind = 'traffic_shift', 'info', 'warning') AS severity,
    multiIf(
        resolved IS NOT NULL, 'resolved',
        ifNull(silenced_until > now64(6), false), 'silenced',
        acknowledged IS NOT NULL AND (opens_critical OR ifNull(acknowledged >= confirmed, true)), 'acknowledged',
        'open'
    ) AS state,
    JSONExtractString(opening, 'summary') AS summary,
    JSONExtract(opening, 'model', 'Nullable(String)') AS model,
    JSONExtract(opening, 'agents', 'Array(String)') AS agents,
    JSONExtract(opening, 'event_id', 'Nullable(String)') AS event_id,
    parseDateTime64BestEffortOrNull(JSONExtractString(opening, 'began'), 6, 'UTC') AS began,
    opened,
    confirmed,
    acknowledged,
    acknowledged_by,
    silenced_until,
    resolved,
    resolution
FROM (
    WITH JSONExtractString(record, if(kind = 'alert', 'state', 'action')) AS step
    SELECT
        tenant,
        agent_id,
        JSONExtractString(record, 'incident') AS incident,
        anyIf(record, step = 'opened') AS opening,
        minIf(received, step = 'opened') AS opened,
        minOrNullIf(received, step = 'confirmed') AS confirmed,
        maxOrNullIf(received, step = 'acknowledge') AS acknowledged,
        argMaxOrNullIf(JSONExtractString(record, 'operator'), received, step = 'acknowledge') AS acknowledged_by,
        parseDateTime64BestEffortOrNull(
            argMaxIf(JSONExtractString(record, 'until'), received, step = 'silence'), 6, 'UTC'
        ) AS silenced_until,
        minOrNullIf(received, step = 'resolved') AS resolved,
        argMinOrNullIf(JSONExtractString(record, 'summary'), received, step = 'resolved') AS resolution
    FROM findings
    WHERE kind IN ('alert', 'incident_action')
    GROUP BY tenant, agent_id, incident
    HAVING opening != ''
);

CREATE VIEW IF NOT EXISTS certificates AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtractUInt(f.record, 'verified') AS verified,
    JSONExtractUInt(f.record, 'refuted') AS refuted,
    JSONExtractUInt(f.record, 'refused') AS refused,
    nullIf(JSONExtractRaw(t.details, 'certificate'), '') AS certificate
FROM findings AS f
LEFT ANY JOIN (SELECT tenant, agent_id, chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t
    USING (tenant, agent_id, chain, seq)
WHERE f.kind = 'certificate';

CREATE VIEW IF NOT EXISTS rejected AS
SELECT
    f.received AS received,
    f.tenant AS tenant,
    JSONExtractString(f.record, 'place') AS place,
    JSONExtractString(f.record, 'reason') AS reason,
    JSONExtractString(t.details, 'input') AS input
FROM findings AS f
LEFT ANY JOIN (SELECT chain, seq, details FROM texts WHERE agent_id = '') AS t USING (chain, seq)
WHERE f.kind = 'rejection'
UNION ALL
SELECT
    received,
    tenant,
    concat(source, ', agent ', agent_id, ', id ', id),
    concat('the id was already used for other content; this copy is entry ', toString(seq), ' of ', chain),
    ''
FROM event_rows FINAL
WHERE copy = 'conflict';
