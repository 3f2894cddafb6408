-- These views take the effective tier and the severity from the code's own rules. rules.py fills them in.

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
        JSONExtractBool(record, 'escalates') AS judge_escalated
    FROM findings WHERE kind = 'verdict'
) AS v ON e.tenant = v.tenant AND e.agent_id = v.agent_id AND e.id = v.event_id
LEFT ANY JOIN (
    SELECT tenant, agent_id, arrayJoin(event_ids) AS event_id, true AS probes_failed
    FROM probe_runs WHERE outcome = 'failed'
) AS c ON e.tenant = c.tenant AND e.agent_id = c.agent_id AND e.id = c.event_id
WHERE e.copy = 'first'
SETTINGS join_algorithm = 'full_sorting_merge,hash';

-- As in the live state, an incident is not confirmed once it is resolved, nor a present one by an old log.
CREATE OR REPLACE VIEW incidents AS
WITH {opening_severity} AS opens_as
SELECT
    incident AS id,
    tenant,
    agent_id,
    JSONExtractString(opening, 'alert') AS kind,
    if(confirmed IS NULL, opens_as, {confirmed_severity}) AS severity,
    multiIf(
        resolved IS NOT NULL, 'resolved',
        ifNull(silenced_until > now64(6), false), 'silenced',
        acknowledged IS NOT NULL AND (opens_as = severity OR ifNull(acknowledged >= confirmed, true)), 'acknowledged',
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
    WITH
        JSONExtractString(record, if(kind = 'alert', 'state', 'action')) AS step,
        minIf((chain, seq), step = 'confirmed') AS confirmed_at,
        minIf((chain, seq), step = 'resolved') AS resolved_at,
        confirmed_at.1 = resolved_at.1 AND confirmed_at.2 > resolved_at.2 AS too_late,
        minIf({is_history}, step = 'confirmed') > maxIf({is_history}, step = 'opened') AS too_old
    SELECT
        tenant,
        agent_id,
        JSONExtractString(record, 'incident') AS incident,
        anyIf(record, step = 'opened') AS opening,
        minIf(received, step = 'opened') AS opened,
        if(too_late OR too_old, NULL, minOrNullIf(received, step = 'confirmed')) AS confirmed,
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
