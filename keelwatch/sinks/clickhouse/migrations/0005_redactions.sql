-- A redaction gives an event a new version of its text. That is stored at the event's place, where the views find it,
-- and names the entry that commits to it. The entry is in the key, so an old version never replaces a new one.
ALTER TABLE texts
    ADD COLUMN IF NOT EXISTS redaction_chain LowCardinality(String),
    ADD COLUMN IF NOT EXISTS redaction_seq UInt64 CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS removed UInt32 CODEC(ZSTD),
    MODIFY ORDER BY (tenant, agent_id, id, chain, seq, redaction_chain, redaction_seq);

-- Signs a call's row and its terms, so that they can be verified without reading its text again.
ALTER TABLE call_rows ADD COLUMN IF NOT EXISTS mac String;
