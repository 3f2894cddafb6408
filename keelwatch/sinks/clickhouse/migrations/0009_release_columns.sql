-- An event's labels, and the step and release that its score assigns it to. Production is NULL.

ALTER TABLE event_rows
    ADD COLUMN IF NOT EXISTS version Nullable(String) CODEC(ZSTD) AFTER dropped,
    ADD COLUMN IF NOT EXISTS environment LowCardinality(Nullable(String)) AFTER version,
    ADD COLUMN IF NOT EXISTS step LowCardinality(Nullable(String)) AFTER environment;

ALTER TABLE score_rows
    ADD COLUMN IF NOT EXISTS environment LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS step LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS release LowCardinality(Nullable(String));
