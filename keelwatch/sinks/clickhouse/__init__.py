"""The connection to ClickHouse, and its schema."""
