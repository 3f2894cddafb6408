-- A search reads every text, and spends most of its time decompressing. LZ4 is about twice as fast as ZSTD, both ways.
-- `details` keeps ZSTD, which finds the history that a chat sends again. Older parts change as they are merged.
ALTER TABLE texts MODIFY COLUMN request CODEC(LZ4), MODIFY COLUMN response CODEC(LZ4);
