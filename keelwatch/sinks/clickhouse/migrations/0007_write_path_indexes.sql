-- Indexes by which a batch finds what concerns it, and reads nothing else of the history.

-- Where the ledger has an erasure or a redaction that names a record or a conversation. An erasure by age stands
-- under the empty name, with its time in microseconds. A row only says where to look: the signed entry decides.
CREATE TABLE IF NOT EXISTS tombstones (
    tenant LowCardinality(String),
    agent_id String,
    name String CODEC(ZSTD),
    before Int64 CODEC(ZSTD),
    chain LowCardinality(String),
    seq UInt64 CODEC(ZSTD)
) ENGINE = ReplacingMergeTree ORDER BY (tenant, agent_id, name, before, chain, seq)
SETTINGS {durable}, index_granularity = 512;

CREATE MATERIALIZED VIEW IF NOT EXISTS tombstones_feed TO tombstones AS
SELECT tenant, agent_id, named.1 AS name, named.2 AS before, chain, seq
FROM finding_rows
ARRAY JOIN arrayPushBack(
    arrayMap(name -> (name, toInt64(0)), if(kind = 'redaction', [ifNull(event_id, '')], arrayConcat(
        JSONExtract(record, 'ids', 'Array(String)'), JSONExtract(record, 'conversations', 'Array(String)')))),
    ('', toUnixTimestamp64Micro(parseDateTime64BestEffortOrZero(JSONExtractString(record, 'before'), 6, 'UTC')))
) AS named
WHERE kind IN ('erasure', 'redaction') AND named != ('', 0);

-- The same for older rows. It comes second, so that a row which is written meanwhile is not missed.
INSERT INTO tombstones
SELECT tenant, agent_id, named.1 AS name, named.2 AS before, chain, seq
FROM finding_rows
ARRAY JOIN arrayPushBack(
    arrayMap(name -> (name, toInt64(0)), if(kind = 'redaction', [ifNull(event_id, '')], arrayConcat(
        JSONExtract(record, 'ids', 'Array(String)'), JSONExtract(record, 'conversations', 'Array(String)')))),
    ('', toUnixTimestamp64Micro(parseDateTime64BestEffortOrZero(JSONExtractString(record, 'before'), 6, 'UTC')))
) AS named
WHERE kind IN ('erasure', 'redaction') AND named != ('', 0);

-- A projection is a second order of a table's rows, inside each of its parts, so it cannot disagree with the table.
-- The engine builds it for older parts in the background, and reads those as before until then.
ALTER TABLE event_rows
    MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild', lightweight_mutation_projection_mode = 'rebuild';

ALTER TABLE event_rows ADD PROJECTION IF NOT EXISTS by_conversation (
    SELECT tenant, conversation_id, agent_id, id, received, chain, seq, offset, copy, purpose
    ORDER BY tenant, ifNull(conversation_id, ''), toStartOfHour(received), offset
);

ALTER TABLE event_rows MATERIALIZE PROJECTION by_conversation;

ALTER TABLE finding_rows
    MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild', lightweight_mutation_projection_mode = 'rebuild';

ALTER TABLE finding_rows ADD PROJECTION IF NOT EXISTS by_event (
    SELECT tenant, agent_id, kind, event_id, id ORDER BY tenant, agent_id, kind, ifNull(event_id, '')
);

ALTER TABLE finding_rows MATERIALIZE PROJECTION by_event;
