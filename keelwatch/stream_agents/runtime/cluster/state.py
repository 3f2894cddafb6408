"""Live state in Redis: a hash for each document, and a set of names for each collection.

A collection that somebody follows also has a journal: a stream of the names in its latest writes.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import redis

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.stream_agents.ports.state import ABSENT, JOURNAL, Document, DocumentChange, Written

WRONG_PASSWORD = "Redis refused the password in redis_url"

_REVISION, _JOURNALS = "#revision", "#journals"
_CLUSTER = "redis_url names a Redis in cluster mode, which Keelwatch cannot use. Name one with a single primary"
_SENTINEL = "redis_url names a Sentinel, which Keelwatch cannot use. Name an address that always leads to the primary"

# KEYS: the document, its collection's names and journal. ARGV: name, the revision built on, the new revision ('' to
# delete), how many parts go, their names, then the name and value of each part to set.
_WRITE = f"""
if (redis.call('HGET', KEYS[1], '{_REVISION}') or '') ~= ARGV[2] then return 0 end
if redis.call('EXISTS', KEYS[3]) == 1 then
    redis.call('XADD', KEYS[3], 'MAXLEN', '~', {JOURNAL}, '*', 'name', ARGV[1])
end
if ARGV[3] == '' then
    redis.call('DEL', KEYS[1])
    redis.call('SREM', KEYS[2], ARGV[1])
    return 1
end
redis.call('HSET', KEYS[1], '{_REVISION}', ARGV[3])
redis.call('SADD', KEYS[2], ARGV[1])
local first_to_set = 5 + tonumber(ARGV[4])
for i = 5, first_to_set - 1 do redis.call('HDEL', KEYS[1], ARGV[i]) end
for i = first_to_set, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
return 1
"""


class RedisState:
    """The `State` of a cluster. A script makes each write whole, or refuses it."""

    def __init__(self, url: str, namespace: str) -> None:
        self._redis = client_for(url, socket_timeout=15, socket_connect_timeout=5)
        self._namespace, self._is_fit = namespace, False
        self._write = self._redis.register_script(_WRITE)

    def names(self, collection: str) -> list[str]:
        with self._asking():
            return sorted(name.decode() for name in self._redis.smembers(self._key(collection)))

    def revisions(self, collection: str, names: Sequence[str]) -> list[str]:
        with self._asking(), self._redis.pipeline(transaction=False) as pipe:
            for name in names:
                pipe.hget(self._key(collection, name), _REVISION)
            return [revision.decode() if revision else ABSENT for revision in pipe.execute()]

    def read(self, collection: str, names: Sequence[str]) -> list[Document]:
        with self._asking(), self._redis.pipeline(transaction=False) as pipe:
            for name in names:
                pipe.hgetall(self._key(collection, name))
            hashes = [{part.decode(): value for part, value in found.items()} for found in pipe.execute()]
        return [Document(parts.pop(_REVISION, b"").decode(), parts) for parts in hashes]

    def written_since(self, collection: str, point: str) -> Written:
        """A point is an entry's id. It is gone if the journal was trimmed or lost, or a late replica took over."""
        journal = self._key(_JOURNALS, collection)
        with self._asking():
            entries = self._redis.xrange(journal, point) if point else []
            if entries and entries[0][0].decode() == point:
                names = dict.fromkeys(fields[b"name"].decode() for _, fields in entries[1:] if b"name" in fields)
                return Written(entries[-1][0].decode(), list(names))
            latest = self._redis.xrevrange(journal, count=1)
            return Written((latest[0][0] if latest else self._redis.xadd(journal, {"begun": ""})).decode(), None)

    def write(self, collection: str, changes: Sequence[DocumentChange]) -> list[bool]:
        with self._asking(), self._redis.pipeline(transaction=False) as pipe:
            for change in changes:
                parts = change.parts or {}
                gone = [part for part, value in parts.items() if value is None]
                kept: list[Any] = [item for pair in parts.items() if pair[1] is not None for item in pair]
                revision = ABSENT if change.parts is None else change.revision
                keys = [self._key(collection, change.name), self._key(collection), self._key(_JOURNALS, collection)]
                self._write(keys, [change.name, change.builds_on, revision, len(gone), *gone, *kept], pipe)
            return [bool(done) for done in pipe.execute()]

    def scrub(self) -> None:
        # A hosted Redis may forbid the command, and then rewrites its file on its own schedule.
        with self._asking(), contextlib.suppress(redis.ResponseError):
            if self._redis.info("persistence").get("aof_enabled"):
                self._redis.bgrewriteaof()

    def close(self) -> None:
        self._redis.close()

    def _key(self, *path: str) -> str:
        return ":".join((self._namespace, *path))

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Only the error's type is passed on: a failed pipeline's message quotes the command's values."""
        try:
            if not self._is_fit:
                checked_facts(self._redis)
                self._is_fit = True
            yield
        except redis.AuthenticationError:
            raise ConfigError(WRONG_PASSWORD) from None
        except redis.RedisError as error:
            if isinstance(error, redis.ReadOnlyError):
                # After a failover, the same address leads a new connection to the new primary.
                self._redis.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(f"Redis failed ({type(error).__name__})") from None


def client_for(url: str, **options: Any) -> Any:
    try:
        return redis.Redis.from_url(url, **options)
    except ValueError:
        shape = "redis_url must look like redis://:PASSWORD@HOST:6379/0"
        raise ConfigError(_SENTINEL if "sentinel" in url.partition(":")[0] else shape) from None


def checked_facts(client: Any) -> dict[str, Any]:
    """The server's INFO. It raises ConfigError for one that cannot hold the live state."""
    try:
        facts: dict[str, Any] = client.info()
    except redis.ResponseError as error:
        # Such a server has only the database 0. A hosted one may forbid INFO, and is then taken on trust.
        if "cluster mode" in str(error):
            raise ConfigError(_CLUSTER) from None
        return {}
    if "sentinel_masters" in facts:
        raise ConfigError(_SENTINEL)
    if facts.get("cluster_enabled"):
        raise ConfigError(_CLUSTER)
    if facts.get("role") == "slave":
        raise ConfigError("redis_url names a replica, which takes no writes. Name the primary")
    return facts
