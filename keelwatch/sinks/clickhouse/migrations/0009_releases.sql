-- An event's labels, and the step and release that its score assigns it to. Production is NULL.

ALTER TABLE event_rows
    ADD COLUMN IF NOT EXISTS version Nullable(String) CODEC(ZSTD) AFTER dropped,
    ADD COLUMN IF NOT EXISTS environment LowCardinality(Nullable(String)) AFTER version,
    ADD COLUMN IF NOT EXISTS step LowCardinality(Nullable(String)) AFTER environment;

ALTER TABLE score_rows
    ADD COLUMN IF NOT EXISTS environment LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS step LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS release LowCardinality(Nullable(String));

-- The rollups describe production. Events of other environments are only counted, in `other_seqs`.
-- Every older row is production's, so nothing is filled again. MODIFY QUERY leaves no moment without a feed.
ALTER TABLE event_rollups ADD COLUMN IF NOT EXISTS other_seqs AggregateFunction(groupBitmap, UInt64);

ALTER TABLE event_rollups_feed MODIFY QUERY
SELECT
    tenant,
    agent_id,
    chain,
    toStartOfMonth(received) AS month,
    maxIf(received, environment IS NULL) AS last_received,
    argMaxStateIf(time, seq, environment IS NULL) AS last_time,
    argMaxStateIf(CAST(ifNull(model, '') AS String), if(model IS NULL, 0, seq), environment IS NULL) AS last_model,
    groupUniqArrayIf(256)(parent_id, environment IS NULL) AS parents,
    groupBitmapStateIf(seq, environment IS NULL) AS seqs,
    groupBitmapStateIf(seq, environment IS NOT NULL) AS other_seqs
FROM event_rows
WHERE copy = 'first'
GROUP BY tenant, agent_id, chain, month;

ALTER TABLE score_rollups_feed MODIFY QUERY
SELECT
    tenant,
    agent_id,
    chain,
    toStartOfMonth(received) AS month,
    max(received) AS last_received,
    max(seq) AS last_seq,
    max(if(score IS NULL, 0, seq)) AS last_scored_seq,
    argMaxState(ifNull(trend, nan), seq) AS last_trend,
    argMaxState(toUInt8(provisional), seq) AS learning,
    groupArraySortedState(200)(-toInt64(seq * 100000 + ifNull(toUInt32(round(score * 10000)), 99999))) AS recent
FROM score_rows
WHERE environment IS NULL
GROUP BY tenant, agent_id, chain, month;

-- The views keep their columns, and get the new ones at the end.
CREATE OR REPLACE VIEW findings AS
SELECT
    id, time, received, tenant, agent_id, kind, event_id, record, chain, seq,
    ifNull(JSONExtract(record, 'environment', 'Nullable(String)'), 'production') AS environment
FROM finding_rows
ORDER BY received, chain, seq
LIMIT 1 BY tenant, agent_id, kind, id;

-- A release names its first events, which were scored before it was told apart. Failed probes name events too, and
-- one join serves both.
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
    CAST(coalesce(c.named_release, s.release) AS Nullable(String)) AS release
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
    e.release AS release
FROM scores AS e
LEFT ANY JOIN texts AS t
    ON e.tenant = t.tenant AND e.agent_id = t.agent_id AND e.id = t.id AND e.chain = t.chain AND e.seq = t.seq
    AND e.received = t.received AND e.time = t.time
SETTINGS join_algorithm = 'full_sorting_merge,hash';

-- As in the live state, an incident is not confirmed once it is resolved, nor a present one by an old log.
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
        minIf({is_history}, move = 'confirmed') > maxIf({is_history}, move = 'opened') AS too_old
    SELECT
        tenant,
        agent_id,
        JSONExtractString(record, 'incident') AS incident,
        anyIf(record, move = 'opened') AS opening,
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

CREATE OR REPLACE VIEW alerts AS
SELECT
    time,
    tenant,
    agent_id,
    JSONExtractString(record, 'alert') AS kind,
    JSONExtractString(record, 'state') AS state,
    event_id,
    parseDateTime64BestEffortOrNull(JSONExtractString(record, 'began'), 6, 'UTC') AS began,
    JSONExtractString(record, 'summary') AS summary,
    JSONExtractString(record, 'incident') AS incident,
    environment,
    JSONExtract(record, 'step', 'Nullable(String)') AS step,
    JSONExtract(record, 'version', 'Nullable(String)') AS version,
    JSONExtract(record, 'release', 'Nullable(String)') AS release,
    JSONExtract(record, 'cause', 'Nullable(String)') AS cause
FROM findings AS f
WHERE f.kind = 'alert';

CREATE OR REPLACE VIEW verdicts AS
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
    JSONExtractUInt(f.record, 'output_tokens') AS output_tokens,
    f.environment AS environment
FROM findings AS f
LEFT ANY JOIN (SELECT tenant, agent_id, chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t
    USING (tenant, agent_id, chain, seq)
WHERE f.kind = 'verdict';

CREATE OR REPLACE VIEW probe_runs AS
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
    JSONExtractUInt(record, 'output_tokens') AS output_tokens,
    environment
FROM findings
WHERE kind = 'probe_report';

CREATE OR REPLACE VIEW certificates AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtractUInt(f.record, 'verified') AS verified,
    JSONExtractUInt(f.record, 'refuted') AS refuted,
    JSONExtractUInt(f.record, 'refused') AS refused,
    nullIf(JSONExtractRaw(t.details, 'certificate'), '') AS certificate,
    f.environment AS environment
FROM findings AS f
LEFT ANY JOIN (SELECT tenant, agent_id, chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t
    USING (tenant, agent_id, chain, seq)
WHERE f.kind = 'certificate';

CREATE OR REPLACE VIEW suspect_results AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtractString(f.record, 'tool') AS tool,
    JSONExtractString(f.record, 'hardening') AS hardening,
    JSONExtractString(t.details, 'reason') AS reason,
    f.environment AS environment
FROM findings AS f
LEFT ANY JOIN (SELECT chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t USING (chain, seq)
WHERE f.kind = 'suspect_result';

CREATE OR REPLACE VIEW tool_calls AS
SELECT
    e.id AS id,
    e.time AS time,
    e.agent_id AS agent_id,
    e.conversation_id AS conversation_id,
    CAST(e.tools[1] AS String) AS tool,
    if(e.has_request AND t.salt != '', t.request, NULL) AS arguments,
    if(e.has_response AND t.salt != '', t.response, NULL) AS result,
    CAST(assumeNotNull(e.tool_status) AS String) AS status,
    JSONExtract(t.details, 'tool_use', 'gates', 'Array(Tuple(name String, phase String, passed Bool, message String))')
        AS gates,
    JSONExtract(t.details, 'tool_use', 'error', 'Nullable(String)') AS error,
    JSONExtract(t.details, 'tool_use', 'seconds', 'Nullable(Float64)') AS seconds,
    JSONExtract(t.details, 'tool_use', 'fault', 'Nullable(String)') AS fault,
    JSONExtract(t.details, 'user_id', 'Nullable(String)') AS user_id,
    e.purpose AS purpose,
    e.tenant AS tenant,
    e.received AS received,
    e.chain AS chain,
    e.seq AS seq,
    e.version AS version,
    CAST(ifNull(e.environment, 'production') AS String) AS environment,
    CAST(e.step AS Nullable(String)) AS step
FROM event_rows AS e FINAL
LEFT ANY JOIN (
    SELECT chain, seq, salt, request, response, details FROM texts
    WHERE (tenant, agent_id, id) IN (SELECT tenant, agent_id, id FROM event_rows WHERE tool_status IS NOT NULL)
) AS t ON e.chain = t.chain AND e.seq = t.seq
WHERE e.copy = 'first' AND e.tool_status IS NOT NULL;

-- The highest revision of each.
CREATE OR REPLACE VIEW releases AS
SELECT
    JSONExtractString(record, 'release') AS release,
    JSONExtractUInt(record, 'number') AS number,
    tenant,
    agent_id,
    environment,
    JSONExtractString(record, 'step') AS step,
    JSONExtractString(record, 'status') AS status,
    JSONExtract(record, 'predecessor', 'Nullable(String)') AS predecessor,
    parseDateTime64BestEffortOrNull(JSONExtractString(record, 'began'), 6, 'UTC') AS began,
    JSONExtractString(record, 'began_id') AS began_id,
    JSONExtract(record, 'version', 'Nullable(String)') AS version,
    JSONExtract(record, 'model', 'Nullable(String)') AS model,
    JSONExtract(record, 'template', 'Nullable(String)') AS template_digest,
    JSONExtract(record, 'tools', 'Map(String, Array(String))') AS tool_digests,
    JSONExtract(record, 'sampling', 'Array(String)') AS sampling,
    JSONExtract(record, 'fingerprints', 'Array(String)') AS fingerprints,
    JSONExtract(record, 'changes', 'Array(String)') AS changes,
    JSONExtract(record, 'approval', 'Nullable(String)') AS approval,
    JSONExtract(record, 'operator', 'Nullable(String)') AS operator,
    JSONExtract(record, 'reason', 'Nullable(String)') AS reason,
    parseDateTime64BestEffortOrNull(JSONExtractString(record, 'approved'), 6, 'UTC') AS approved,
    JSONExtract(record, 'incident', 'Nullable(String)') AS incident,
    JSONExtractUInt(record, 'revision') AS revision,
    chain,
    seq
FROM findings
WHERE kind = 'release'
ORDER BY tenant, agent_id, number, revision DESC, seq
LIMIT 1 BY tenant, agent_id, release;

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
WHERE kind = 'approval';

-- For each release, the report on the most events.
CREATE OR REPLACE VIEW release_reports AS
SELECT
    time,
    tenant,
    agent_id,
    environment,
    JSONExtractString(record, 'release') AS release,
    JSONExtractString(record, 'predecessor') AS predecessor,
    JSONExtractUInt(record, 'events') AS events,
    JSONExtractBool(record, 'final') AS is_final,
    JSONExtractString(record, 'outcome') AS outcome,
    JSONExtractString(record, 'summary') AS summary,
    JSONExtract(record, 'changes', 'Array(String)') AS changes,
    JSONExtractFloat(record, 'evidence') AS evidence,
    JSONExtract(record, 'before_ids', 'Array(String)') AS before_ids,
    JSONExtract(record, 'after_ids', 'Array(String)') AS after_ids
FROM findings
WHERE kind = 'release_report'
ORDER BY tenant, agent_id, release, events DESC, received DESC, seq DESC
LIMIT 1 BY tenant, agent_id, release;
