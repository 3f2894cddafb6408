"""The embedded store that is moved: finding it, and bringing it to rest."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from keelwatch.errors import ConfigError, StoreBusyError, UnavailableError
from keelwatch.operations.erasure import keep_erased
from keelwatch.provenance.keys import Keys
from keelwatch.records.base import Record, Topic
from keelwatch.settings import Settings
from keelwatch.stream_agents.pipeline import Pipeline, open_pipeline
from keelwatch.stream_agents.ports.log import SLOTS
from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
from keelwatch.stream_agents.stage import readable
from keelwatch.stream_agents.store import Store, holding
from keelwatch.stream_agents.topology import STAGES, stages_of

_STALLED_AFTER = 120.0
_TASKS_AT_ONCE = 2_000
_CLUSTER_ONLY = ("kafka", "redis_url", "clickhouse_url", "checkpoint_bucket", "retention_days")


def source_settings(cluster: Settings, data: Path, keys_dir: Path | None, checkpoints_dir: Path | None) -> Settings:
    """The store's own places. Whatever waits in its log is scored by the cluster's settings."""
    databases = [table.parent.name for table in (data / "clickhouse" / "metadata").glob("*/ledger.sql")]
    if not databases:
        raise ConfigError(f"there is no store in {data}")
    if len(databases) > 1:
        raise ConfigError(f"{data} has been used with several namespaces: {', '.join(sorted(databases))}")
    places = {"data": data, "keys_dir": keys_dir, "checkpoints_dir": checkpoints_dir, "namespace": databases[0]}
    return cluster.model_copy(update=places | dict.fromkeys(_CLUSTER_ONLY))


def check_source(settings: Settings, cluster: Settings) -> Keys:
    """Returns its keys. It does not open the store, which would bring an old one to this release."""
    try:
        with holding(settings.data):
            if not settings.keys_folder.is_dir():
                raise ConfigError(f"the store's keys are not in {settings.keys_folder}. Name their folder with --keys")
            # Without its checkpoints, a ledger that was cut short would get new ones.
            if not (settings.checkpoints_folder.is_dir() or cluster.checkpoint_bucket):
                raise ConfigError(
                    f"the store's checkpoints are not in {settings.checkpoints_folder}. Name their folder with "
                    "--checkpoints, or an empty one if they are in a bucket"
                )
            return Keys(settings.keys_folder, create=False)
    except StoreBusyError as busy:
        raise StoreBusyError(f"{busy}. Stop it, and then move the store") from None


@contextlib.contextmanager
def open_source(settings: Settings) -> Iterator[Store]:
    """With every record sealed, all erased text gone, and no stage running.

    What waits is finished here and not in the cluster: the store may be served again, and would seal it differently.
    """
    with open_pipeline(settings, calls_out=False) as pipeline:
        assert pipeline.runner
        _drain(pipeline)
        keep_erased(pipeline)
        _drain(pipeline)
        pipeline.runner.close()
        yield pipeline.store


def waiting_tasks(store: Store) -> Iterator[list[Record]]:
    """What waits for the stages that call out, a batch at a time. It is in no ledger, and stays in the log."""
    assert isinstance(store.log, SqliteLog)
    for stage, topic in ((name, topic) for name, spec in STAGES.items() if spec.calls_out for topic in spec.reads):
        start = 0
        while batch := store.log.read(stage, topic, _TASKS_AT_ONCE, start=start):
            yield [record for _, record in readable(batch)]
            start = batch[-1].offset // SLOTS + 1


def _drain(pipeline: Pipeline) -> None:
    """A stage appends before it acknowledges, so all is done once nothing waits and the log has not grown."""
    log, stages = pipeline.store.log, [name for name in stages_of(cluster=False) if not STAGES[name].calls_out]

    def ends() -> list[dict[str, int]]:
        return [log.ends(topic) for topic in get_args(Topic)]

    def backlogs() -> list[int]:
        return [*map(pipeline.backlog, stages)]

    while True:
        before = ends(), backlogs()
        if not any(before[1]) and ends() == before[0]:
            return
        if not pipeline.settle(_STALLED_AFTER) and (ends(), backlogs()) == before:
            raise UnavailableError(f"the store's stages made no progress for {_STALLED_AFTER:.0f} s")
