-- `last_time` is that of the event that came last, which may be an old one. `last_happened` is the latest of all,
-- where a time that cannot be right counts as the arrival.
ALTER TABLE event_rollups ADD COLUMN IF NOT EXISTS last_happened SimpleAggregateFunction(max, DateTime64(6, 'UTC'));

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
    groupBitmapStateIf(seq, environment IS NOT NULL) AS other_seqs,
    maxIf(if(time BETWEEN toDateTime64('2010-01-01', 6, 'UTC') AND received, time, received), environment IS NULL)
        AS last_happened
FROM event_rows
WHERE copy = 'first'
GROUP BY tenant, agent_id, chain, month;

-- `seqs` is given again, since `keelwatch verify` refuses a row that covers no entry.
INSERT INTO event_rollups (tenant, agent_id, chain, month, seqs, last_happened)
SELECT
    tenant,
    agent_id,
    chain,
    toStartOfMonth(received) AS month,
    groupBitmapState(seq),
    max(if(time BETWEEN toDateTime64('2010-01-01', 6, 'UTC') AND received, time, received))
FROM event_rows
WHERE copy = 'first' AND environment IS NULL
GROUP BY tenant, agent_id, chain, month;
