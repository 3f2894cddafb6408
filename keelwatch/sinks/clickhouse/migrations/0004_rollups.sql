-- A row for each agent, chain and month, so that the fleet is read without reading its events.
-- A materialized view sees a replayed row twice. So nothing here is a sum: each column is a set, or a maximum.
-- Granules are small, since a page reads the sets of a few scattered agents, and only merged parts are wide.

CREATE TABLE IF NOT EXISTS event_rollups (
    tenant LowCardinality(String),
    agent_id String,
    chain LowCardinality(String),
    month Date,
    last_received SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    last_time AggregateFunction(argMax, DateTime64(6, 'UTC'), UInt64),
    last_model AggregateFunction(argMax, String, UInt64),
    parents SimpleAggregateFunction(groupUniqArrayArray(256), Array(String)),
    seqs AggregateFunction(groupBitmap, UInt64)
) ENGINE = AggregatingMergeTree PARTITION BY month ORDER BY (tenant, agent_id, chain)
SETTINGS {durable}, index_granularity = 16, min_bytes_for_wide_part = 0, min_rows_for_wide_part = 2500;

CREATE MATERIALIZED VIEW IF NOT EXISTS event_rollups_feed TO event_rollups AS
SELECT
    tenant,
    agent_id,
    chain,
    toStartOfMonth(received) AS month,
    max(received) AS last_received,
    argMaxState(time, seq) AS last_time,
    argMaxState(CAST(ifNull(model, '') AS String), if(model IS NULL, 0, seq)) AS last_model,
    groupUniqArray(256)(parent_id) AS parents,
    groupBitmapState(seq) AS seqs
FROM event_rows
WHERE copy = 'first'
GROUP BY tenant, agent_id, chain, month;

-- Each of `recent` is -(seq * 100000 + score * 10000), with 99999 for no score. One number sorts many times
-- faster than a pair, and the sign puts the newest first.
CREATE TABLE IF NOT EXISTS score_rollups (
    tenant LowCardinality(String),
    agent_id String,
    chain LowCardinality(String),
    month Date,
    last_received SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    last_seq SimpleAggregateFunction(max, UInt64),
    last_scored_seq SimpleAggregateFunction(max, UInt64),
    last_trend AggregateFunction(argMax, Float64, UInt64),
    learning AggregateFunction(argMax, UInt8, UInt64),
    recent AggregateFunction(groupArraySorted(200), Int64)
) ENGINE = AggregatingMergeTree PARTITION BY month ORDER BY (tenant, agent_id, chain)
SETTINGS {durable}, index_granularity = 16, min_bytes_for_wide_part = 0, min_rows_for_wide_part = 2500;

CREATE MATERIALIZED VIEW IF NOT EXISTS score_rollups_feed TO score_rollups AS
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
GROUP BY tenant, agent_id, chain, month;
