"""The cluster that a store is moved into: refusing one that is in use, and giving it the store's keys."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from keelwatch.errors import ConfigError
from keelwatch.provenance.keys import Keys, write_once
from keelwatch.records.base import Topic
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.copying import has_rows
from keelwatch.stream_agents.ports.state import GatedState
from keelwatch.stream_agents.state.move_progress import MoveLog, MoveProgress
from keelwatch.stream_agents.store import Store, open_cluster

_KEY_FILES = ("digest.key", "signing-*.key", "handover-*.note", "next-chain-*.key", "chain-*.key")
"""A generation counts once its chain key is there, so those are last."""
_NEW_ONLY = "A store moves only into a cluster that has never been started: choose a new `namespace`"


@contextlib.contextmanager
def open_target(cluster: Settings, source: Settings, keys: Keys) -> Iterator[tuple[Store, MoveProgress]]:
    """Claims the cluster for the store that has these keys. A cluster that it refuses keeps its data as it was."""
    if cluster.checkpoints_folder.resolve() == source.checkpoints_folder.resolve():
        raise ConfigError(
            f"the cluster would put its checkpoints among the store's, in {source.checkpoints_folder}, and the store "
            "would no longer verify. Give the cluster a `data` or a `checkpoints_dir` of its own"
        )
    with contextlib.ExitStack() as opened:
        log, state, clickhouse = open_cluster(cluster, opened)
        target, moves = Store(cluster, log, GatedState(state), clickhouse, keys), MoveLog(state)
        if not moves.get():
            _refuse_if_used(target)
            _missing_keys(source.keys_folder, cluster.keys_folder)
        if (progress := moves.begin(keys.digest.id)).store != keys.digest.id:
            raise ConfigError(f"another store was moved into this cluster. {_NEW_ONLY}")
        if not progress.done:
            _place_keys(source.keys_folder, cluster)
        yield target, progress


def _refuse_if_used(target: Store) -> None:
    settings = target.settings
    assert settings.clickhouse_url
    if target.state.ungated.names("store"):
        raise ConfigError(f"Redis holds another store's state. {_NEW_ONLY}")
    # Without the migrations, which the release that uses these tables may not know.
    with contextlib.closing(ClickHouse(settings.clickhouse_url.get_secret_value(), settings.namespace)) as clickhouse:
        if has_rows(clickhouse):
            raise ConfigError(f"ClickHouse's database {settings.namespace} holds another store's rows. {_NEW_ONLY}")
    if any(any(target.log.ends(topic).values()) for topic in get_args(Topic)):
        raise ConfigError(f"Kafka's topics hold another store's records. {_NEW_ONLY}")
    if target.checkpoints.kept()[1]:
        raise ConfigError("the cluster's place for checkpoints holds another store's. Give it an empty one")


def _missing_keys(source: Path, target: Path) -> list[Path]:
    """It refuses a target that has other keys."""
    missing = []
    for file in (file for pattern in _KEY_FILES for file in sorted(source.glob(pattern))):
        try:
            if (target / file.name).read_bytes().strip() != file.read_bytes().strip():
                raise ConfigError(
                    f"{target / file.name} is another store's key. The cluster needs those in {source}: "
                    "give it them, or an empty `keys_dir`"
                )
        except FileNotFoundError:
            missing.append(file)
        except OSError as error:
            raise ConfigError(f"cannot read the key {error.filename}: {error.strerror}") from None
    return missing


def _place_keys(source: Path, cluster: Settings) -> None:
    missing = _missing_keys(source, cluster.keys_folder)
    if missing and cluster.keys_read_only:
        names = ", ".join(file.name for file in missing)
        raise ConfigError(f"the read-only keys in {cluster.keys_folder} lack these of {source}: {names}. Add them")
    for file in missing:
        write_once(cluster.keys_folder / file.name, file.read_text("utf-8").removesuffix("\n"))
