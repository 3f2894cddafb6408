"""Live state: SQLite when embedded, Redis in a cluster.

A document is a few named parts, so that a small change does not rewrite a large baseline. Every
write names the revision that it builds on, so a worker that stalled cannot move state backwards.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from pydantic import ValidationError

from keelwatch.errors import ConfigError, UnavailableError
from keelwatch.records.base import Model

T = TypeVar("T")

ABSENT = ""
"""The revision of a document that does not exist."""
JOURNAL = 10_000
"""How many of a collection's latest writes are remembered, at least, for `State.written_since`."""
_READ_AT_ONCE = 500


class Document(NamedTuple):
    """A document of the live state, as it was read."""

    revision: str
    parts: dict[str, bytes]


@dataclass(frozen=True)
class DocumentChange:
    """A write to one document, which holds only if that is still at the revision `builds_on`."""

    name: str
    builds_on: str
    parts: Mapping[str, bytes | None] | None
    """The parts that changed, with None for one to delete. None deletes the document."""
    revision: str = field(default_factory=lambda: secrets.token_hex(8))


class Written(NamedTuple):
    """The documents of a collection that were written or deleted after some point."""

    point: str
    """The present one, to ask with next time."""
    names: list[str] | None
    """None if that is not known, so that any may have been."""


class State(Protocol):
    """The port to the live state. Its methods raise UnavailableError while it cannot be reached."""

    def names(self, collection: str) -> list[str]: ...

    def revisions(self, collection: str, names: Sequence[str]) -> list[str]: ...

    def read(self, collection: str, names: Sequence[str]) -> list[Document]: ...

    def written_since(self, collection: str, point: str) -> Written:
        """Its cost does not depend on how many documents there are. Begin with the point ""."""

    def write(self, collection: str, changes: Sequence[DocumentChange]) -> list[bool]:
        """Each change is made whole, or not at all if its document has moved on."""

    def scrub(self) -> None:
        """Drops what its files still hold of values that were replaced."""

    def close(self) -> None: ...


class GatedState:
    """A `State` that refuses to answer once it was lost. An empty one would say that no agent is quarantined."""

    _ALWAYS = frozenset({"store", "heads"})

    def __init__(self, state: State) -> None:
        self.ungated = state
        self._generation = ABSENT

    def is_whole(self) -> bool:
        return self._mark() != ABSENT

    def mark_whole(self) -> None:
        self.ungated.write("store", [DocumentChange("whole", ABSENT, {"json": Stored().model_dump_json().encode()})])

    def mark_lost(self) -> None:
        self.ungated.write("store", [DocumentChange("whole", self._mark(), None)])

    def names(self, collection: str) -> list[str]:
        return self._gated(collection, lambda: self.ungated.names(collection))

    def revisions(self, collection: str, names: Sequence[str]) -> list[str]:
        return self._gated(collection, lambda: self.ungated.revisions(collection, names)) if names else []

    def read(self, collection: str, names: Sequence[str]) -> list[Document]:
        return self._gated(collection, lambda: self.ungated.read(collection, names)) if names else []

    def written_since(self, collection: str, point: str) -> Written:
        """A point from before a loss says nothing of the state that was rebuilt."""
        then, _, own = point.partition(" ")

        def read() -> Written:
            now = self._mark()
            found = self.ungated.written_since(collection, own if then == now else "")
            return Written(f"{now} {found.point}", found.names)

        return self._gated(collection, read)

    def write(self, collection: str, changes: Sequence[DocumentChange]) -> list[bool]:
        if not changes:
            return []
        self._gated(collection, lambda: None)
        return self.ungated.write(collection, changes)

    def scrub(self) -> None:
        self.ungated.scrub()

    def close(self) -> None:
        self.ungated.close()

    def _mark(self) -> str:
        return self.ungated.revisions("store", ["whole"])[0]

    def _gated(self, collection: str, read: Callable[[], T]) -> T:
        """The mark is the same before and after a read, or the read may have fallen between a loss and a rebuild."""
        while True:
            before, result = self._generation, read()
            if collection in self._ALWAYS:
                return result
            self._generation = after = self._mark()
            if after == ABSENT:
                raise UnavailableError("the live state is being rebuilt from the ledger")
            if after == before:
                return result


class Stored(Model):
    """A small document that is kept as JSON."""

    v: Literal[1] = 1


S = TypeVar("S", bound=Stored)
M = TypeVar("M", bound=Model)


def parse_stored(model: type[M], value: bytes) -> M:
    try:
        return model.model_validate_json(value, extra="ignore")
    except ValidationError:
        raise ConfigError(
            f"the live state holds a {model.__name__} that this release cannot read. "
            "If a newer Keelwatch wrote it, upgrade"
        ) from None


class Collection(Generic[S]):
    """The documents of one type in the live state, each under a name."""

    def __init__(self, state: State, name: str, model: type[S]) -> None:
        self._state, self._name, self._model = state, name, model

    def get(self, name: str) -> S | None:
        return self.get_many([name]).get(name)

    def get_many(self, names: Iterable[str]) -> dict[str, S]:
        return {name: value for name, (_, value) in self.checkout(names).items() if value is not None}

    def names(self) -> list[str]:
        return self._state.names(self._name)

    def all(self) -> dict[str, S]:
        return self.get_many(self.names())

    def checkout(self, names: Iterable[str]) -> dict[str, tuple[str, S | None]]:
        """Each document with its revision, to be given back to `commit`."""
        wanted = list(names)
        return {
            name: (found.revision, parse_stored(self._model, found.parts["json"]) if found.parts else None)
            for name, found in zip(wanted, self._state.read(self._name, wanted), strict=True)
        }

    def commit(self, documents: Mapping[str, tuple[str, S | None]]) -> bool:
        """Whether all were written. None deletes."""
        changes = [
            DocumentChange(name, revision, None if value is None else {"json": value.model_dump_json().encode()})
            for name, (revision, value) in documents.items()
        ]
        return all(self._state.write(self._name, changes))

    def shortlist(self, wanted: Callable[[str, S], object]) -> "Shortlist[S]":
        return Shortlist(self._state, self._name, self._model, wanted)

    def update(self, name: str, change: Callable[[S | None], S | None]) -> S | None:
        """Applies `change` to the current value, again if another writer came between."""
        while True:
            revision, before = self.checkout([name])[name]
            after = change(before and before.model_copy(deep=True))
            if after == before or self.commit({name: (revision, after)}):
                return after


class Cached(Collection[S]):
    """A collection with a cache, for a reader that wants every document again and again. Threads may share one."""

    def __init__(self, state: State, name: str, model: type[S]) -> None:
        super().__init__(state, name, model)
        # Replaced whole and never changed: the point that it is of, every revision, and the documents.
        self._known: tuple[str, dict[str, str], dict[str, S]] = "", {}, {}

    def current(self) -> dict[str, S]:
        """Only what has changed is read. The result is shared, so change none of it."""
        point, revisions, documents = self._known
        point, changed = self._state.written_since(self._name, point)
        if changed is None:
            names = self.names()
            stored = dict(zip(names, self._state.revisions(self._name, names), strict=True))
            changed = [name for name in stored | revisions if stored.get(name) != revisions.get(name)]
        if changed:
            revisions, documents = revisions.copy(), documents.copy()
        for start in range(0, len(changed), _READ_AT_ONCE):
            for name, (revision, document) in self.checkout(changed[start : start + _READ_AT_ONCE]).items():
                revisions[name] = revision
                if document is None:
                    del revisions[name]
                if document is not None and self._is_wanted(name, document):
                    documents[name] = document
                else:
                    documents.pop(name, None)
        self._known = point, revisions, documents = point, revisions, self._still_wanted(documents)
        return documents

    def _is_wanted(self, name: str, document: S) -> bool:
        return True

    def _still_wanted(self, documents: dict[str, S]) -> dict[str, S]:
        return documents


class FollowedNames:
    """The wanted names of a collection whose documents are too large to be cached. Threads may share one."""

    def __init__(self, state: State, collection: str, wanted: Callable[[str], object]) -> None:
        self._state, self._collection, self._wanted = state, collection, wanted
        self._known: tuple[str, frozenset[str]] = "", frozenset()

    def current(self) -> frozenset[str]:
        """Only the names that were written since the last call are looked at."""
        point, names = self._known
        point, changed = self._state.written_since(self._collection, point)
        if changed is None:
            names = frozenset(filter(self._wanted, self._state.names(self._collection)))
        elif due := [*filter(self._wanted, changed)]:
            revisions = zip(due, self._state.revisions(self._collection, due), strict=True)
            names = names.difference(due).union(name for name, revision in revisions if revision != ABSENT)
        self._known = point, names
        return names


class Shortlist(Cached[S]):
    """A cache of only the documents that a job has work on, so that the others cost it nothing.

    One that is not `wanted` is looked at again only when it is written. So time may end a want, but not begin one.
    """

    def __init__(self, state: State, name: str, model: type[S], wanted: Callable[[str, S], object]) -> None:
        super().__init__(state, name, model)
        self._wanted = wanted

    def _is_wanted(self, name: str, document: S) -> bool:
        return bool(self._wanted(name, document))

    def _still_wanted(self, documents: dict[str, S]) -> dict[str, S]:
        return {name: each for name, each in documents.items() if self._wanted(name, each)}
