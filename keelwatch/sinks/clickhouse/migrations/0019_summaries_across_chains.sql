-- An incident may span the chains from before and after a move or a restore, whose names say nothing of their order.
-- The view is also made again because `checkpoints_unsent` opens as critical.
CREATE OR REPLACE VIEW incidents AS
WITH {opening_severity} AS opens_as, if(confirmed IS NULL, opens_as, {confirmed_severity}) AS by_the_rules
SELECT
    incident AS id,
    tenant,
    agent_id,
    JSONExtractString(opening, 'alert') AS kind,
    if(by_the_rules = 'critical' AND environment != 'production', 'warning', by_the_rules) AS severity,
    multiIf(
        resolved IS NOT NULL, 'resolved',
        ifNull(silenced_until > now64(6), false), 'silenced',
        acknowledged IS NOT NULL AND (opens_as = severity OR ifNull(acknowledged >= confirmed, true)), 'acknowledged',
        'open'
    ) AS state,
    if(latest = '', JSONExtractString(opening, 'summary'), latest) AS summary,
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
    resolution,
    environment,
    JSONExtract(opening, 'step', 'Nullable(String)') AS step,
    JSONExtract(opening, 'version', 'Nullable(String)') AS version,
    JSONExtract(opening, 'release', 'Nullable(String)') AS release,
    JSONExtract(opening, 'cause', 'Nullable(String)') AS cause
FROM (
    WITH
        JSONExtractString(record, if(kind = 'alert', 'state', 'action')) AS move,
        minIf((chain, seq), move = 'confirmed') AS confirmed_at,
        minIf((chain, seq), move = 'resolved') AS resolved_at,
        confirmed_at.1 = resolved_at.1 AND confirmed_at.2 > resolved_at.2 AS too_late,
        minIf({is_history}, move = 'confirmed') > maxIf({is_history}, move = 'opened') AS too_old,
        argMaxIf(chain, (received, chain), move = 'updated') AS newest_chain,
        groupArrayIf((chain, seq, JSONExtractString(record, 'summary')), move = 'updated') AS updates
    SELECT
        tenant,
        agent_id,
        JSONExtractString(record, 'incident') AS incident,
        anyIf(record, move = 'opened') AS opening,
        arraySort(each -> (each.1 = newest_chain, each.2), updates)[-1].3 AS latest,
        anyIf(findings.environment, move = 'opened') AS environment,
        minIf(received, move = 'opened') AS opened,
        if(too_late OR too_old, NULL, minOrNullIf(received, move = 'confirmed')) AS confirmed,
        maxOrNullIf(received, move = 'acknowledge') AS acknowledged,
        argMaxOrNullIf(JSONExtractString(record, 'operator'), received, move = 'acknowledge') AS acknowledged_by,
        parseDateTime64BestEffortOrNull(
            argMaxIf(JSONExtractString(record, 'until'), received, move = 'silence'), 6, 'UTC'
        ) AS silenced_until,
        minOrNullIf(received, move = 'resolved') AS resolved,
        argMinOrNullIf(JSONExtractString(record, 'summary'), received, move = 'resolved') AS resolution
    FROM findings
    WHERE kind IN ('alert', 'incident_action')
    GROUP BY tenant, agent_id, incident
    HAVING opening != ''
);
