"""Brings the database up to date with the numbered files in migrations/."""

import math
from importlib.resources import files

from keelwatch.errors import ConfigError
from keelwatch.sinks.clickhouse import ClickHouse


def migrations() -> dict[int, str]:
    found = (files(__package__) / "migrations").iterdir()
    return dict(sorted((int(file.name[:4]), file.read_text("utf-8")) for file in found))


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
