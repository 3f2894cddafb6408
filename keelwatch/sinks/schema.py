"""Brings the database up to date with the numbered files in migrations/."""

import math
from importlib.resources import files

from keelwatch.errors import ConfigError
from keelwatch.sinks.clickhouse import ClickHouse

# Inserts and merges are on disk before they count. A part that was replaced is kept long enough to be taken
# back if its successor is damaged, and no longer, since it may hold text that was erased.
_DURABLE = (
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5, "
    "cleanup_delay_period = 1, max_cleanup_delay_period = 2, cleanup_delay_period_random_add = 0, "
    "max_suspicious_broken_parts_bytes = 1099511627776"
)


def migrations() -> dict[int, str]:
    found = (files(__package__) / "migrations").iterdir()
    return dict(sorted((int(file.name[:4]), file.read_text("utf-8").replace("{durable}", _DURABLE)) for file in found))


def migrate(clickhouse: ClickHouse, *, up_to: float = math.inf) -> list[int]:
    """Returns the numbers applied. Workers race here and may die midway, so each statement can run twice."""
    clickhouse.command(
        "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = ReplacingMergeTree ORDER BY number"
    )
    applied = {number for (number,) in clickhouse.rows("SELECT number FROM migrations")}
    known = migrations()
    if unknown := applied - known.keys():
        raise ConfigError(f"this store has schema {max(unknown)}, from a newer Keelwatch. Upgrade to open it")
    due = [number for number in known if number not in applied and number <= up_to]
    for number in due:
        for statement in known[number].split(";\n"):
            if statement.strip():
                clickhouse.command(statement)
        clickhouse.insert("migrations", ["number"], [(number,)])
    return due
