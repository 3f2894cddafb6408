"""The embedded runtime: one process, with SQLite for the log and the live state."""
