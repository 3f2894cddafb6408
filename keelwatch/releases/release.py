"""One release as the live state knows it: what it runs on, and whether an event fits that. It holds no text."""

from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher

from pydantic import AwareDatetime, Field

from keelwatch import limits
from keelwatch.records.base import Model
from keelwatch.records.releases import ReleaseStatus
from keelwatch.releases.configuration import Aspect, Configuration

_LEARNS_FOR = 50  # Events in which a new step may show more tools.
# A new release may show that a tool or setting of its own varies, in its first five conversations.
# A later turn counts as a quarter of one.
_STEADY, _OPENING = 20, 4
_VARIES_FROM = 4  # A tool with this many definitions, or this many choices of sampling, is made for each request.
_VERSIONS, _FINGERPRINTS, _FINGERPRINT_EVERY, _NAMED = 16, 8, 20, 3

# It has stopped when its step has gone on without it for this many events, and this many of its usual gaps.
_STOPPED_AFTER, _GAPS = 50, 10


class Approver(Model):
    """Who approved a release, why and when, and the id of the record that says so."""

    id: str
    operator: str
    reason: str
    time: AwareDatetime


class KnownRelease(Model):
    """A release of one step. `first` and `last` count its environment's events, and the `step_` ones its step's."""

    id: str
    number: int
    environment: str | None
    step: str
    named_step: str
    """The app's name for it, or empty if its prompt tells it."""
    baseline: str
    """The key of its drift detector."""
    predecessor: str | None = None
    changed: list[Aspect] = Field(default_factory=list)
    """In what it differed from the release that ran before it."""
    changes: tuple[str, ...] = ()
    keeps: str | None = None
    """An unapproved release whose change it still has, though it is planned itself."""
    status: ReleaseStatus = "initial"
    approver: Approver | None = None
    incident: str | None = None

    template: int | None = None
    has_prompt: bool = False
    model: str | None = None
    tools: dict[str, list[str]] | None = None
    """Each tool's digests. An empty list matches any."""
    own_tools: list[str] = Field(default_factory=list)
    """Those that its predecessor lacked, or defined otherwise."""
    offers_subsets: bool = False
    sampling: list[str] = Field(default_factory=list)
    version: str | None = None
    versions: list[str] = Field(default_factory=list)
    ran_unlabelled: bool = False
    steady_for: int = 0
    fingerprints: list[str] = Field(default_factory=list)
    fingerprint_changed: int = 0
    """How many events it had when the last new fingerprint came."""

    began: AwareDatetime
    began_id: str
    seen: AwareDatetime
    first: int
    last: int = 0
    step_first: int = 0
    step_last: int = 0
    events: int = 0
    runs: bool = True

    revision: int = 0
    is_sealed: bool = False
    """Its latest record says all that is known."""
    sealed_template: int = 0
    sealed_tools: list[str] = Field(default_factory=list)
    sealed_from: dict[str, AwareDatetime] = Field(default_factory=dict)
    """The events that its stored text was drawn from, with their arrival."""

    @property
    def is_approved(self) -> bool:
        return self.status != "unapproved"

    @property
    def is_bare(self) -> bool:
        """Its events show no prompt, model or tools, so that only a label can tell it from another."""
        return not (self.has_prompt or self.model or self.tools)

    def differences(self, seen: Configuration, *, learning: Collection[Aspect]) -> list[Aspect]:
        """Where the event does not fit, apart from its prompt and from the aspects that are still being learnt."""
        found: list[Aspect] = []
        if seen.model and self.model and seen.model != self.model:
            found.append("model")
        if "tools" not in learning and not all(map(self._may_learn, self.unknown_tools(seen))):
            found.append("tools")
        is_new = seen.sampling and seen.sampling not in self.sampling and 0 < len(self.sampling) < _VARIES_FROM
        if is_new and "sampling" not in learning and not self._may_vary("sampling" in self.changed):
            found.append("sampling")
        return found

    def unknown_tools(self, seen: Configuration) -> list[str]:
        if not seen.tools or (known := self.tools) is None:
            return []
        return [name for name, digest in seen.tools.items() if digest not in (known.get(name, [""]) or [digest])]

    def preference(self, seen: Configuration) -> tuple[bool, bool, float, bool, int]:
        """Among releases that an event fits equally, such as one that offers few tools, the greatest gets it."""
        lacks_the_change = self.changed == ["tools"] and not {*self.own_tools} & {*(seen.tools or ())}
        return (
            self.is_approved or seen.tools is None or not lacks_the_change,
            seen.version in self.versions if seen.version else self.ran_unlabelled,
            _likeness(seen.model, self.model),
            seen.tools is not None and seen.tools.keys() == (self.tools or {}).keys(),
            self.last,
        )

    def start_from(self, other: "KnownRelease", seen: Configuration) -> None:
        """It is as the other, but for what this event shows."""
        self.model, self.offers_subsets, self.has_prompt = (
            seen.model or other.model,
            other.offers_subsets,
            other.has_prompt,
        )
        if other.tools is not None:
            self.own_tools = other.unknown_tools(seen)
            self.tools = {name: [*digests] for name, digests in other.tools.items() if name not in self.own_tools}
        if not seen.sampling or seen.sampling in other.sampling or len(other.sampling) >= _VARIES_FROM:
            self.sampling = [*other.sampling]

    def learn(self, seen: Configuration) -> None:
        """Takes in whatever an event of its own shows for the first time."""
        self.has_prompt |= seen.has_prompt
        self.ran_unlabelled |= not seen.version
        if self.steady_for <= _STEADY and (not self.own_tools or {*self.own_tools} & {*(seen.tools or ())}):
            self.steady_for += _OPENING if seen.is_opening else 1
        if seen.model and not self.model:
            self.model, self.is_sealed = seen.model, False
        if seen.tools is not None:
            self._learn_tools(seen)
        if seen.sampling and seen.sampling not in self.sampling and len(self.sampling) < _VARIES_FROM:
            self.sampling, self.is_sealed = [*self.sampling, seen.sampling], False
        if seen.version and seen.version not in self.versions:
            self.versions = [*self.versions, seen.version][-_VERSIONS:]
        is_due = not self.fingerprints or self.events - self.fingerprint_changed >= _FINGERPRINT_EVERY
        if seen.fingerprint and seen.fingerprint not in self.fingerprints and is_due:
            self.fingerprints = [*self.fingerprints, seen.fingerprint][-_FINGERPRINTS:]
            self.fingerprint_changed, self.is_sealed = self.events, False

    def has_stopped(self, step_events: int, *, after: int = _STOPPED_AFTER) -> bool:
        usual_gap = (self.step_last - self.step_first + 1) / max(self.events, 1)
        return step_events - self.step_last >= max(after, _GAPS * usual_gap)

    def changes_from(self, other: "KnownRelease") -> Iterator[str]:
        """In words, apart from the prompt."""
        if self.model and other.model and self.model != other.model:
            yield f"the model is {self.model}, was {other.model}"
        if self.tools and other.tools is not None:
            differing = [name for name, digests in self.tools.items() if _is_other(digests, other.tools.get(name))]
            if changed := [name for name in differing if name in other.tools]:
                yield f"the definition of {_tools(changed)} changed"
            if added := [name for name in differing if name not in other.tools]:
                yield f"{_tools(added)} {'is' if len(added) == 1 else 'are'} new"
        if other.sampling and not set(self.sampling) <= set(other.sampling):
            yield f"it samples with {self.sampling[-1]}, was {' or '.join(other.sampling)}"

    def unsealed_tools(self, offered: Mapping[str, str] | None) -> list[str]:
        """Those on offer whose definition is not stored. Of one that differs every time, the first stands for all."""
        sealed, known = set(self.sealed_tools), self.tools or {}
        return [name for name in offered or () if name in known and self.tool_mark(name, offered) not in sealed]

    def tool_mark(self, name: str, offered: Mapping[str, str] | None) -> str:
        return (offered or {})[name][:8] if (self.tools or {}).get(name) else name

    @property
    def _is_young(self) -> bool:
        """It is the first of a step that came after the first day, so nothing else says what it may use."""
        return self.events < _LEARNS_FOR and self.predecessor is None and self.status != "initial"

    def _may_vary(self, is_its_own: bool) -> bool:
        return self.steady_for <= _STEADY and (is_its_own or self._is_young)

    def _may_learn(self, tool: str) -> bool:
        return self._may_vary(tool in self.own_tools) if tool in (self.tools or ()) else self._is_young

    def _learn_tools(self, seen: Configuration) -> None:
        if self.tools is None:
            self.tools, self.is_sealed = {}, False
        offered = seen.tools or {}
        self.offers_subsets |= bool(offered) and not self.tools.keys() <= offered.keys()
        for name in self.unknown_tools(seen):
            if name in self.tools or len(self.tools) < limits.TOOLS:
                digests = [*self.tools.get(name, ()), offered[name]]
                self.tools[name], self.is_sealed = digests if len(digests) < _VARIES_FROM else [], False


def _likeness(model: str | None, other: str | None) -> float:
    """A step may use several models, and a new one most likely replaces that whose name is most like its own."""
    if not model or model == other:
        return 1.0
    return SequenceMatcher(None, model, other or model).ratio()


def _is_other(digests: list[str], before: list[str] | None) -> bool:
    return before is None or bool(before and not set(digests) <= set(before))


def _tools(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return f"the tool{'s' * (len(names) > 1)} {', '.join(names[:_NAMED])}{more}"
