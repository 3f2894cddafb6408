"""Brings the database up to date with the numbered files in migrations/, and holds its views to them."""

import functools
import math
import re
from importlib.resources import files

from keelwatch.errors import ConfigError
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.clickhouse.rules import RULES

# Inserts and merges are on disk before they count. A part that was replaced is kept long enough to be taken
# back if its successor is damaged, and no longer, since it may hold text that was erased.
_DURABLE = (
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 5, "
    "cleanup_delay_period = 1, max_cleanup_delay_period = 2, cleanup_delay_period_random_add = 0, "
    "max_suspicious_broken_parts_bytes = 1099511627776"
)
_VIEW = re.compile(r"^CREATE (?:VIEW IF NOT EXISTS|OR REPLACE VIEW) (\w+) AS\s(.*?);$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"^--.*$", re.MULTILINE)
_FEED = re.compile(
    r"^(?:CREATE MATERIALIZED VIEW IF NOT EXISTS|ALTER TABLE) (\w+)_feed (?:TO \w+ AS|MODIFY QUERY)\s(.*?);$",
    re.MULTILINE | re.DOTALL,
)


def migrations() -> dict[int, str]:
    found = (files(__package__) / "migrations").iterdir()
    return dict(sorted((int(file.name[:4]), _filled_in(file.read_text("utf-8"))) for file in found))


def _filled_in(migration: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda name: {"durable": _DURABLE, **RULES}[name[1]], migration)


def migrate(clickhouse: ClickHouse, *, up_to: float = math.inf) -> list[int]:
    """Returns the numbers applied. Workers race here and may die midway, so each statement can run twice.

    Views are made last, and only in their newest form. A worker that lags behind would otherwise put an older one back.
    """
    clickhouse.command(
        "CREATE TABLE IF NOT EXISTS migrations (number UInt32) ENGINE = ReplacingMergeTree ORDER BY number"
    )
    applied = {number for (number,) in clickhouse.rows("SELECT number FROM migrations")}
    known = migrations()
    if unknown := applied - known.keys():
        raise ConfigError(f"this store has schema {max(unknown)}, from a newer Keelwatch. Upgrade to open it")
    due = [number for number in known if number not in applied and number <= up_to]
    if not due:
        return due
    for number in due:
        for statement in _COMMENT.sub("", _VIEW.sub("", known[number])).split(";\n"):
            if statement.strip():
                clickhouse.command(statement)
    restore_views(clickhouse, up_to=up_to)
    clickhouse.insert("migrations", ["number"], [(number,) for number in due])
    return due


def changed_view(clickhouse: ClickHouse) -> str | None:
    """The first view that is gone, or is not what the migrations made. Those after it may read from it."""
    sql = "SELECT name, as_select FROM system.tables WHERE database = currentDatabase() AND engine = 'View'"
    stored: dict[str, str] = dict(clickhouse.rows(sql))
    qualified = re.compile(rf"\b(FROM|JOIN) `?{clickhouse.database}`?\.")
    sql = "SELECT version(), table, name, type FROM system.columns WHERE database = currentDatabase() ORDER BY ALL"
    basis = hash(tuple(clickhouse.rows(sql)))
    for name, query in _views().items():
        spelling, columns = _as_made(clickhouse, query, basis)
        # A view casts to the types that it was declared with, so the same query can give other values.
        if qualified.sub(r"\1 ", stored.get(name, "")) != spelling or _columns(clickhouse, name) != columns:
            return name
    return None


@functools.lru_cache(64)
def _as_made(clickhouse: ClickHouse, query: str, _basis: int) -> tuple[str, list[Row]]:
    """How the engine spells a view's query, and the columns that it gives.

    That is slow to work out, and is kept until the engine's version or a column of any table changes.
    """
    ((spelling,),) = clickhouse.rows("SELECT formatQuerySingleLine({query:String})", query=query)
    return spelling, _columns(clickhouse, f"({query})")


def _columns(clickhouse: ClickHouse, source: str) -> list[Row]:
    return [row[:2] for row in clickhouse.rows(f"DESCRIBE {source}")]


def restore_views(clickhouse: ClickHouse, *, up_to: float = math.inf) -> None:
    for name, query in _views(up_to).items():
        clickhouse.command(f"CREATE OR REPLACE VIEW {name} AS {query}")


def refill_derived_tables(clickhouse: ClickHouse) -> None:
    """Fills the tables that materialized views feed. Rows may be written meanwhile: one that comes twice is one."""
    for table, query in feeds().items():
        clickhouse.command(f"DROP VIEW IF EXISTS {table}_feed")
        clickhouse.command(f"CREATE MATERIALIZED VIEW {table}_feed TO {table} AS {query}")
        # A tombstone too many does no harm, and while one is missing a replay could store erased text.
        if table != "tombstones":
            clickhouse.command(f"TRUNCATE TABLE {table}")
        clickhouse.command(f"INSERT INTO {table} {query}")


def feeds() -> dict[str, str]:
    """For each table that a materialized view feeds, the query that gives its rows."""
    return {table: query for migration in migrations().values() for table, query in _FEED.findall(migration)}


def _views(up_to: float = math.inf) -> dict[str, str]:
    """Each view's newest query, in the order in which they were first made."""
    applicable = (migration for number, migration in migrations().items() if number <= up_to)
    return {name: query for migration in applicable for name, query in _VIEW.findall(migration)}
