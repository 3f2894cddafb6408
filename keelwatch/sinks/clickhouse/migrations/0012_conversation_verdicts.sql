-- A verdict names its turn. A conversation's verdict raises the tier of that turn's event, which keeps its own verdict.
-- A hijack raises its event's tier too, also where the event has no score or was scored before it was found.

CREATE OR REPLACE VIEW scores AS
SELECT
    e.id AS id,
    e.time AS time,
    e.agent_id AS agent_id,
    s.score AS score,
    CAST(
        multiIf({raised_tiers}, c.hijacked AND s.tier != 'l3_icm', 'l2_judge', s.tier = '', 'unscored', s.tier) AS String
    ) AS tier,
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
        argMaxIf(
            JSONExtractString(record, 'verdict'),
            (JSONExtractBool(record, 'escalates'), JSONExtractString(record, 'trigger') = 'hijack'),
            JSONExtractString(record, 'trigger') != 'conversation'
        ) AS verdict,
        max(JSONExtractBool(record, 'escalates')) AS judge_escalated
    FROM findings WHERE kind = 'verdict'
    GROUP BY tenant, agent_id, event_id
) AS v ON e.tenant = v.tenant AND e.agent_id = v.agent_id AND e.id = v.event_id
LEFT ANY JOIN (
    SELECT
        tenant,
        agent_id,
        named AS event_id,
        max(kind = 'probe_report') AS probes_failed,
        max(kind = 'hijack') > max(kind = 'hijack_cleared') AS hijacked,
        argMaxOrNullIf(JSONExtractString(record, 'step'), (received, seq), kind = 'release') AS named_step,
        argMaxOrNullIf(JSONExtractString(record, 'release'), (received, seq), kind = 'release') AS named_release
    FROM findings
    ARRAY JOIN if(
        startsWith(kind, 'hijack'), [ifNull(findings.event_id, '')], JSONExtract(record, 'event_ids', 'Array(String)')
    ) AS named
    WHERE kind IN ('release', 'probe_report', 'hijack', 'hijack_cleared')
        AND (kind != 'probe_report' OR JSONExtractString(record, 'outcome') = 'failed')
    GROUP BY tenant, agent_id, named
) AS c ON e.tenant = c.tenant AND e.agent_id = c.agent_id AND e.id = c.event_id
WHERE e.copy = 'first'
SETTINGS join_algorithm = 'full_sorting_merge,hash';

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
    f.environment AS environment,
    JSONExtract(f.record, 'turn', 'Nullable(UInt32)') AS turn,
    JSONExtractBool(f.record, 'breaks_prompt') AS breaks_prompt
FROM findings AS f
LEFT ANY JOIN (SELECT tenant, agent_id, chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t
    USING (tenant, agent_id, chain, seq)
WHERE f.kind = 'verdict';
