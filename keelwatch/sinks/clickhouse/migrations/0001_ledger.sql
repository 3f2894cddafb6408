-- Each table is a ReplacingMergeTree whose key holds the entry's position, so a replayed batch
-- leaves no second row. The ledger's key holds the hash too, so a row that differs shows.
-- Partitions follow arrival, because an app's clock can say anything.

CREATE TABLE IF NOT EXISTS ledger (
    chain LowCardinality(String),
    seq UInt64 CODEC(Delta, ZSTD),
    offset UInt64 CODEC(Delta, ZSTD),
    format UInt8,
    record String CODEC(ZSTD),
    hash String CODEC(ZSTD),
    peak String CODEC(ZSTD),
    key_id LowCardinality(String),
    mac String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(Delta, ZSTD)
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (chain, seq, hash)
SETTINGS {durable};

CREATE TABLE IF NOT EXISTS texts (
    chain LowCardinality(String),
    seq UInt64,
    tenant LowCardinality(String),
    agent_id String,
    id String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(ZSTD),
    time DateTime64(6, 'UTC') CODEC(ZSTD),
    salt String CODEC(ZSTD),
    request String CODEC(ZSTD),
    response String CODEC(ZSTD),
    details String CODEC(ZSTD),
    INDEX by_seq seq TYPE minmax
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, agent_id, id, chain, seq)
SETTINGS {durable}, index_granularity = 512;

-- Each agent's latest snapshot replaces the one before.
CREATE TABLE IF NOT EXISTS snapshots (
    chain LowCardinality(String),
    seq UInt64,
    tenant LowCardinality(String),
    agent_id String,
    id String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(ZSTD),
    time DateTime64(6, 'UTC') CODEC(ZSTD),
    salt String CODEC(ZSTD),
    request String CODEC(ZSTD),
    response String CODEC(ZSTD),
    details String CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(received) ORDER BY (tenant, agent_id)
SETTINGS {durable}, index_granularity = 8;

-- Small granules, because each batch looks up its ids here to find the copies among them.
CREATE TABLE IF NOT EXISTS event_rows (
    chain LowCardinality(String),
    seq UInt64,
    tenant LowCardinality(String),
    agent_id String,
    id String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(ZSTD),
    time DateTime64(6, 'UTC') CODEC(ZSTD),
    offset UInt64,
    source LowCardinality(String),
    digest String CODEC(ZSTD),
    conversation_id Nullable(String),
    parent_id Nullable(String),
    model LowCardinality(Nullable(String)),
    tools Array(LowCardinality(String)),
    tool_status LowCardinality(Nullable(String)),
    has_request Bool,
    has_response Bool,
    purpose LowCardinality(String),
    dropped UInt32,
    copy Enum8('first' = 0, 'duplicate' = 1, 'conflict' = 2),
    INDEX by_seq seq TYPE minmax
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, agent_id, id, chain, seq)
SETTINGS {durable}, index_granularity = 512;

CREATE TABLE IF NOT EXISTS score_rows (
    chain LowCardinality(String),
    seq UInt64,
    tenant LowCardinality(String),
    agent_id String,
    event_id String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(ZSTD),
    score Nullable(Float64) CODEC(ZSTD),
    tier LowCardinality(String),
    provisional Bool,
    identity_distance Nullable(Float64) CODEC(ZSTD),
    trend Nullable(Float64) CODEC(ZSTD),
    kernel LowCardinality(Nullable(String)),
    time DateTime64(6, 'UTC') CODEC(ZSTD),
    model LowCardinality(Nullable(String)),
    l1 Float64 CODEC(ZSTD),
    l2 Float64 CODEC(ZSTD),
    l3 Float64 CODEC(ZSTD),
    INDEX by_seq seq TYPE minmax
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, agent_id, event_id, chain, seq)
SETTINGS {durable};

CREATE TABLE IF NOT EXISTS finding_rows (
    chain LowCardinality(String),
    seq UInt64,
    tenant LowCardinality(String),
    agent_id String,
    id String CODEC(ZSTD),
    received DateTime64(6, 'UTC') CODEC(ZSTD),
    time DateTime64(6, 'UTC') CODEC(ZSTD),
    kind LowCardinality(String),
    event_id Nullable(String),
    record String CODEC(ZSTD),
    INDEX by_seq seq TYPE minmax
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(received) ORDER BY (tenant, agent_id, kind, id, chain, seq)
SETTINGS {durable};
