"""The tool definitions of a model call, as the SDK sends them and checks them against the approved ones.

An app offers the same tools call after call, and they can be far longer than what is said. So each is copied as bytes,
which takes the app's thread microseconds, and is masked and digested once.
"""

import json
import marshal
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from keelwatch import limits
from keelwatch.producers.sdk.encoded import compact
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records.masking import Masker
from keelwatch.records.plain import plain, uncut
from keelwatch.records.request_settings import definitions_in
from keelwatch.records.tool_definitions import digests_of

_CACHE_BYTES, _ENTRY_BYTES = 16 * limits.MIB, 300

_Result = TypeVar("_Result")


class OfferedTools(NamedTuple):
    """A copy of a list of tool definitions, which the app cannot change."""

    copies: tuple[bytes, ...]

    @classmethod
    def of(cls, definitions: object) -> Self | None:
        """None if it is no list. To read an iterator would take its items from the app."""
        if not isinstance(definitions, Collection) or isinstance(definitions, str | bytes | Mapping):
            return None
        return cls(tuple(_copied(each) for tool in definitions for each in definitions_in(tool)))

    @property
    def size(self) -> int:
        return sum(map(len, self.copies))

    def as_sent(self, masker: Masker) -> list[bytes] | None:
        """Each as JSON, masked and cut. None if one is not an object."""
        sent = self._masked(masker)
        return sent if all(definition.startswith(b"{") for definition in sent) else None

    def digests(self, masker: Masker, salt: str) -> dict[str, str]:
        """By name, as intake will work them out."""
        return _cache.call(self.size, OfferedTools._digests, self, masker, salt)

    def _masked(self, masker: Masker) -> list[bytes]:
        return [_cache.call(len(copy), _as_sent, copy, masker) for copy in self.copies]

    def _digests(self, masker: Masker, salt: str) -> dict[str, str]:
        return digests_of([json.loads(sent) for sent in self._masked(masker) if sent.startswith(b"{")], salt)


NO_LIST = OfferedTools((marshal.dumps(None),))
"""Stands for what an app gave as its tools, and is no list."""


class ToolAllowlist(NamedTuple):
    """The tool definitions that an agent which requires approval may offer, as the server's status gives them."""

    label: str
    salt: str
    digests: frozenset[str]
    any_definition: frozenset[str]
    """The names of tools that are different in every call."""
    awaited_versions: frozenset[str]
    """The labels under which anything may be offered, since their release is approved already."""

    @classmethod
    def of(cls, label: str, salt: str, by_name: Mapping[str, list[str]], awaited_versions: Sequence[str] = ()) -> Self:
        digests = frozenset(digest for approved in by_name.values() for digest in approved)
        varying = frozenset(name for name, approved in by_name.items() if not approved)
        return cls(label, salt, digests, varying, frozenset(awaited_versions))

    def refused(self, tools: OfferedTools, masker: Masker) -> list[str]:
        """The names of those that are new or changed."""
        offered = tools.digests(masker, self.salt).items()
        return [name for name, digest in offered if digest not in self.digests and name not in self.any_definition]


def _copied(definition: Any) -> bytes:
    try:
        return marshal.dumps(definition)
    except ValueError:
        # It is not made of built-in types alone: a pydantic model, say.
        return marshal.dumps(uncut(snapshot(definition)[0]))


def _as_sent(copy: bytes, masker: Masker) -> bytes:
    # In a list it is not taken for an event, whose ids are never masked.
    return compact(plain([snapshot(marshal.loads(copy))[0]], masker.mask)[0])


class _Cache:
    """Results by their arguments, up to a number of bytes: an app may make its tools anew for each call."""

    def __init__(self) -> None:
        self._results: dict[tuple[Any, ...], Any] = {}
        self._size = 0

    def call(self, size: int, function: Callable[..., _Result], *arguments: Hashable) -> _Result:
        result: _Result | None = self._results.get(key := (function, *arguments))
        if result is None:
            if self._size > _CACHE_BYTES:
                self._results, self._size = {}, 0
            result = self._results[key] = function(*arguments)
            self._size += 2 * size + _ENTRY_BYTES
        return result


_cache = _Cache()
