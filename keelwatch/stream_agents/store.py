"""Everything that one deployment keeps: its log, live state, ledger and keys."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from keelwatch.errors import ConfigError, StoreBusyError, UnavailableError
from keelwatch.provenance.keys import Keys
from keelwatch.queries.history import SealedHistory
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.clickhouse.optional_reads import OptionalReads
from keelwatch.sinks.clickhouse.schema import migrate
from keelwatch.sinks.ledger import Ledger
from keelwatch.stream_agents.ports.log import Log
from keelwatch.stream_agents.ports.state import Collection, GatedState, State, Stored
from keelwatch.stream_agents.state.agent_keys import AgentKeyStore
from keelwatch.stream_agents.state.agents import AgentRegistry
from keelwatch.stream_agents.state.alarm import LedgerAlarm
from keelwatch.stream_agents.state.api_keys import ApiKeys
from keelwatch.stream_agents.state.breaker import Breakers
from keelwatch.stream_agents.state.chain_heads import ChainHeads
from keelwatch.stream_agents.state.checkpoints import Checkpoints
from keelwatch.stream_agents.state.erasure_mark import ErasureMark
from keelwatch.stream_agents.state.incidents import Incidents
from keelwatch.stream_agents.state.last_seen import LastSeenStore
from keelwatch.stream_agents.state.move_progress import MoveLog
from keelwatch.stream_agents.state.probe_queue import ProbeQueue
from keelwatch.stream_agents.state.readiness import ReadinessStore

logger = logging.getLogger(__name__)

_CONNECT_WITHIN = 10.0
SCRATCH = ".keelwatch-scratch"
"""The folder in an embedded store for work in progress, which may hold text. It is emptied when the store opens."""


class Store:
    """One deployment's log, live state, ledger and keys, with the ports over them. A stage is given only its own."""

    def __init__(self, settings: Settings, log: Log, state: GatedState, clickhouse: ClickHouse, keys: Keys) -> None:
        self.settings, self.log, self.state, self.clickhouse, self.keys = settings, log, state, clickhouse, keys
        self.ledger, self.history = Ledger(clickhouse), SealedHistory(clickhouse)
        self.heads, self.verified = ChainHeads(state, keys), ChainHeads(state, keys, "verified")
        self.incidents, self.last_seen = Incidents(state), LastSeenStore(state)
        self.readiness, self.erasures = ReadinessStore(state), ErasureMark(state)
        self.breakers, self.alarm = Breakers(log, state, settings.breaker), LedgerAlarm(log, state)
        self.checkpoints = Checkpoints(settings, self.heads, self.ledger, keys, self.alarm)
        self.probes, self.api_keys = ProbeQueue(state, settings), ApiKeys(log, state, settings, keys)
        self.agent_keys = AgentKeyStore(log, state, self.api_keys)

    @functools.cached_property
    def registry(self) -> AgentRegistry:
        """Made when first used: it reads the identity files, which a backup or a restore does without."""
        return AgentRegistry(self.state, self.settings)


class StoreIdentity(Stored):
    """The id of the key that a store was made with, on which every process of a deployment must agree."""

    digest_key: str


@contextlib.contextmanager
def open_store(settings: Settings) -> Iterator[Store]:
    with contextlib.ExitStack() as opened:
        log, state, clickhouse = (open_cluster if settings.kafka else _embedded)(settings, opened)
        MoveLog(state).refuse_if_unfinished()
        identity = Collection(state, "store", StoreIdentity)
        # A cluster that exists can do without ClickHouse for a while, so its processes must be able to start again.
        if not (settings.kafka and identity.get("founding")):
            clickhouse.connect()
        else:
            OptionalReads(_CONNECT_WITHIN).attempt(clickhouse.ping)
        if settings.kafka:
            opened.enter_context(ErasureMark(state).followed())
        yield Store(settings, log, GatedState(state), clickhouse, _keys(settings, identity, clickhouse))


def _migrate(clickhouse: ClickHouse) -> None:
    try:
        migrate(clickhouse)
    except UnavailableError as error:
        if clickhouse.too_old:
            raise ConfigError(f"{error}. {clickhouse.too_old}: upgrade it") from None
        raise
    if clickhouse.too_old:
        logger.warning("%s. Queries may fail: upgrade it", clickhouse.too_old)


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Takes an embedded store's folder for this process alone, and clears what a crash left in it."""
    with contextlib.ExitStack() as held:
        with _usable(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / "lock").acquire(blocking=False))
            # The engine sorts large results in its tmp, and never clears it.
            for leftovers in (folder / SCRATCH, folder / "clickhouse" / "tmp"):
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(leftovers)
            (folder / SCRATCH).mkdir(mode=0o700)
        yield


@contextlib.contextmanager
def _usable(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise StoreBusyError(f"another Keelwatch process is using {folder}") from None
    except OSError as error:
        raise ConfigError(f"cannot keep a store in {folder}: {error.strerror}") from None


def _embedded(settings: Settings, opened: contextlib.ExitStack) -> tuple[Log, State, ClickHouse]:
    from keelwatch.stream_agents.runtime.embedded.log import SqliteLog
    from keelwatch.stream_agents.runtime.embedded.state import SqliteState

    folder = settings.data
    opened.enter_context(holding(folder))
    with _usable(folder):
        # Private one by one, because the user may name a folder that exists and that others can read.
        for part in (folder / "live", folder / "clickhouse"):
            part.mkdir(mode=0o700, exist_ok=True)
    return (
        opened.enter_context(contextlib.closing(SqliteLog(folder / "live" / "log.db"))),
        opened.enter_context(contextlib.closing(SqliteState(folder / "live" / "state.db"))),
        opened.enter_context(contextlib.closing(ClickHouse(folder / "clickhouse", settings.namespace, _migrate))),
    )


def open_cluster(settings: Settings, opened: contextlib.ExitStack) -> tuple[Log, State, ClickHouse]:
    from keelwatch.stream_agents.runtime.cluster.log import KafkaLog
    from keelwatch.stream_agents.runtime.cluster.state import RedisState

    assert settings.redis_url and settings.clickhouse_url
    redis_url, clickhouse_url = (url.get_secret_value() for url in (settings.redis_url, settings.clickhouse_url))
    return (
        opened.enter_context(contextlib.closing(KafkaLog(settings))),
        opened.enter_context(contextlib.closing(RedisState(redis_url, settings.namespace))),
        opened.enter_context(contextlib.closing(ClickHouse(clickhouse_url, settings.namespace, _migrate))),
    )


def _keys(settings: Settings, identity: Collection[StoreIdentity], clickhouse: ClickHouse) -> Keys:
    """A process with keys of its own would sign entries that nobody else can verify, so it is refused."""
    founded = identity.get("founding")
    signed_with = [] if founded else clickhouse.rows("SELECT key_id FROM ledger LIMIT 1000")
    keys = Keys(settings.keys_folder, create=not (founded or signed_with or settings.keys_read_only))
    ours = StoreIdentity(digest_key=keys.digest.id)
    strange = signed_with and not any(keys.knows(key_id) for (key_id,) in set(signed_with))
    if strange or identity.update("founding", lambda found: found or ours) != ours:
        raise ConfigError(
            f"the keys in {settings.keys_folder} are not the ones that this store was made with. "
            "Every process of a deployment needs the same keys"
        )
    return keys
