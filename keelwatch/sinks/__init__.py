"""Writes records out: the ledger in ClickHouse, checkpoints and notifications."""
