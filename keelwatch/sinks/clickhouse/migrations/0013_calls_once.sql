-- By which a late report or a replayed file finds the first report of its call, and a response the one before it.
ALTER TABLE event_rows
    ADD COLUMN IF NOT EXISTS call_key Nullable(String) CODEC(ZSTD) AFTER step,
    ADD COLUMN IF NOT EXISTS reported_as Array(String) CODEC(ZSTD) AFTER call_key;

-- Older rows have no key, so it is not built for them.
ALTER TABLE event_rows
    ADD INDEX IF NOT EXISTS by_response left(ifNull(call_key, ''), 12) TYPE bloom_filter(0.001) GRANULARITY 8;
