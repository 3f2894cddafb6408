-- On ClickHouse 26.3 a filter on a joined column turns the join into a semi join, which the merge join cannot do.
-- These views are as before, but fall back on a hash join, so that they work for a client that sets nothing.

CREATE OR REPLACE VIEW scores AS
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
    e.seq AS seq
FROM scores AS e
LEFT ANY JOIN texts AS t
    ON e.tenant = t.tenant AND e.agent_id = t.agent_id AND e.id = t.id AND e.chain = t.chain AND e.seq = t.seq
    AND e.received = t.received AND e.time = t.time
SETTINGS join_algorithm = 'full_sorting_merge,hash';
