"""An embedded ClickHouse that logs all that it can."""

import contextlib

import chdb

from keelwatch.sinks.clickhouse.connection import ClickHouse

LOGS = ("query_log", "query_thread_log", "query_views_log", "processors_profile_log", "text_log")


@contextlib.contextmanager
def logging_engine(folder):
    """Gives another client of the engine, and Keelwatch's."""
    tables = "".join(f"<{name}><database>system</database><table>{name}</table></{name}>" for name in LOGS)
    logger = f"<logger><level>trace</level><log>{folder}/log</log></logger>"
    (config := folder / "config.xml").write_text(f"<clickhouse>{logger}{tables}</clickhouse>")
    with (
        contextlib.closing(chdb.connect(f"{folder}/engine?config-file={config}&memory_worker_period_ms=1000")) as other,
        contextlib.closing(ClickHouse(folder / "engine", "keelwatch")) as clickhouse,
    ):
        yield other, clickhouse
