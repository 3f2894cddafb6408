-- The index that recall searches. The tools stage writes it, and a call leaves it when its text is erased.
CREATE TABLE IF NOT EXISTS call_rows (
    tenant LowCardinality(String),
    call UInt64,
    conversation_id String CODEC(ZSTD),
    agent_id LowCardinality(String),
    id String,
    received DateTime64(6, 'UTC'),
    time DateTime64(6, 'UTC'),
    offset UInt64,
    tool LowCardinality(String),
    status LowCardinality(String),
    commitment String,
    entities Array(UInt32)
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, call)
SETTINGS {durable}, index_granularity = 256, min_compress_block_size = 8192, min_bytes_for_wide_part = 1048576;

CREATE TABLE IF NOT EXISTS call_terms (
    tenant LowCardinality(String),
    term UInt32,
    call UInt64,
    weight UInt8,
    received DateTime('UTC')
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, term, call)
SETTINGS {durable}, index_granularity = 256, min_compress_block_size = 8192;

-- What people query. docs/recall.md describes both views.
CREATE VIEW IF NOT EXISTS tool_calls AS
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
    e.seq AS seq
FROM event_rows AS e FINAL
LEFT ANY JOIN (
    SELECT chain, seq, salt, request, response, details FROM texts
    WHERE (tenant, agent_id, id) IN (SELECT tenant, agent_id, id FROM event_rows WHERE tool_status IS NOT NULL)
) AS t ON e.chain = t.chain AND e.seq = t.seq
WHERE e.copy = 'first' AND e.tool_status IS NOT NULL;

CREATE VIEW IF NOT EXISTS suspect_results AS
SELECT
    f.time AS time,
    f.tenant AS tenant,
    f.agent_id AS agent_id,
    assumeNotNull(f.event_id) AS event_id,
    JSONExtractString(f.record, 'tool') AS tool,
    JSONExtractString(f.record, 'hardening') AS hardening,
    JSONExtractString(t.details, 'reason') AS reason
FROM findings AS f
LEFT ANY JOIN (SELECT chain, seq, details FROM texts WHERE startsWith(chain, 'findings/')) AS t USING (chain, seq)
WHERE f.kind = 'suspect_result';
