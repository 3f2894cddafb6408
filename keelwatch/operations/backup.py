"""A backup of the embedded store is one zip file: its keys, checkpoints, log, live state and tables."""

import contextlib
import json
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from keelwatch.drafts import drafted
from keelwatch.errors import BadInputError, ConfigError, UnavailableError
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.copying import stored_tables
from keelwatch.sinks.clickhouse.schema import migrate, migrations
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.runtime.embedded.runner import Runner
from keelwatch.stream_agents.runtime.embedded.state import SqliteState
from keelwatch.stream_agents.store import SCRATCH, Store, holding

VERSION = 1
_MANIFEST = "keelwatch-backup.json"
_FOLDERS = ("keys", "checkpoints", "live")


def back_up(store: Store, runner: Runner, path: Path) -> None:
    """Events are taken in meanwhile, and are sealed afterwards."""
    settings = store.settings
    try:
        with (
            drafted(path) as draft,
            tempfile.TemporaryDirectory(dir=settings.data / SCRATCH) as scratch,
            runner.holding("seal"),
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        ):
            # In this order each part is as new as those before it, which is what they need of each other.
            for file in settings.checkpoints_folder.glob("*.checkpoint"):
                archive.write(file, f"checkpoints/{file.name}")
            for file in _copy_live(store, Path(scratch)):
                archive.write(file, f"live/{file.name}")
            for file in (*settings.keys_folder.glob("*.key"), *settings.keys_folder.glob("*.note")):
                archive.write(file, f"keys/{file.name}")
            for table in stored_tables(store.clickhouse):
                with archive.open(f"tables/{table}", "w", force_zip64=True) as member:
                    store.clickhouse.dump(table, member)
            manifest = {"v": VERSION, "time": datetime.now(UTC).isoformat(), "schema": max(migrations())}
            archive.writestr(_MANIFEST, json.dumps(manifest))
    except (OSError, sqlite3.Error) as error:
        raise UnavailableError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


def _copy_live(store: Store, folder: Path) -> list[Path]:
    """Both at one instant: a stage's output, its state and its acknowledgement must agree."""
    log, state = store.log, store.state.ungated
    assert isinstance(log, SqliteLog) and isinstance(state, SqliteState)
    with log.database.transaction() as log_db, state.database.transaction() as state_db:
        for name, source in (("log.db", log_db), ("state.db", state_db)):
            with contextlib.closing(sqlite3.connect(folder / name)) as copy:
                source.backup(copy)
    return [folder / "log.db", folder / "state.db"]


def restore(path: Path, data: Path, database: str) -> datetime:
    """Into a folder that holds no store. Returns the time of the backup."""
    if any((data / part).exists() for part in (*_FOLDERS, "clickhouse")):
        raise ConfigError(f"{data} holds a store already. Restore into a new folder, or move that one away")
    # Put together beside its place, so that a damaged backup leaves no half of a store.
    with holding(data), tempfile.TemporaryDirectory(dir=data / SCRATCH) as scratch, _opened(path) as archive:
        manifest, draft = json.loads(archive.read(_MANIFEST)), Path(scratch)
        if manifest["v"] != VERSION or manifest["schema"] not in migrations():
            raise ConfigError(f"{path} was made by a newer Keelwatch. Upgrade to restore it")
        for part in (*_FOLDERS, "clickhouse"):
            (draft / part).mkdir(mode=0o700)
        for name in archive.namelist():
            if (folder := name.partition("/")[0]) in _FOLDERS:
                (target := draft / folder / Path(name).name).touch(0o600)
                with archive.open(name) as member, target.open("wb") as file:
                    shutil.copyfileobj(member, file)
        with contextlib.closing(SqliteLog(draft / "live" / "log.db")) as log:
            log.begin_epoch()
        with contextlib.closing(ClickHouse(draft / "clickhouse", database)) as clickhouse:
            migrate(clickhouse, up_to=manifest["schema"])
            for table in stored_tables(clickhouse):
                with archive.open(f"tables/{table}") as member:
                    clickhouse.load(table, member)
        for part in (*_FOLDERS, "clickhouse"):
            (draft / part).rename(data / part)
    return datetime.fromisoformat(manifest["time"])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
            yield archive
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError):
        raise BadInputError(f"{path} is not a whole backup of Keelwatch") from None
    except OSError as error:
        raise ConfigError(f"cannot restore {path}: {error.strerror}") from None
