"""H3 across a conversation: the result agrees with what earlier steps, and the user, established."""

import itertools
import re
from collections import deque
from collections.abc import Iterator

from keelwatch.faults.detection import place
from keelwatch.faults.echoes import unasked
from keelwatch.faults.fields import ROW, Field, field_at, same, words
from keelwatch.faults.periods import Period, periods_in
from keelwatch.faults.steps import Step, grouped, is_fleeting, shape

STEPS = 32
FACTS = 2_000
"""A conversation's memory holds its last STEPS calls, or fewer if they hold more than this many values."""

_TEXTS = 16
_TEXT_CHARS = 8_000
_SAID = 64
_TOKEN = re.compile(r"\w[\w@.-]{2,64}\w")


class Established:
    """The memory of one conversation."""

    def __init__(self) -> None:
        self._steps: deque[Step] = deque(maxlen=STEPS)
        self._said: deque[dict[str, str]] = deque(maxlen=_TEXTS)
        """For each message, the shape of each identifier in it."""
        self._said_periods: deque[Period] = deque(maxlen=_SAID)
        self._echoes: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}

    def hear(self, text: str) -> None:
        text = text[:_TEXT_CHARS]
        fields = (field_at((), (), token) for token in _TOKEN.findall(text))
        identifiers = itertools.islice((field for field in fields if field.kind == "identifier"), _SAID)
        if said := {field.text: shape(field.value) for field in identifiers}:
            self._said.append(said)
        self._said_periods.extend(period for _, period in periods_in(text))

    def add(self, step: Step) -> None:
        if _size(step) > FACTS:
            return
        self._steps.append(step)
        while sum(map(_size, self._steps)) > FACTS:
            self._steps.popleft()
        self._echoes = {}
        for earlier in self._steps:
            routes = {field.text: field.route for field in reversed(earlier.top)}
            self._echoes |= {(earlier.tool, f.route): routes[f.text] for f in earlier.asked if f.text in routes}

    def conflict(self, step: Step) -> str | None:
        doubts = itertools.chain(
            unasked(step, self._echoes),
            self._changed_subject(step),
            self._changed_rows(step),
            self._other_owner(step),
            self._not_of_the_owner(step),
            self._other_topic(step),
        )
        return next(doubts, None)

    def _changed_subject(self, step: Step) -> Iterator[str]:
        """The same thing was read before, and no call since has asked for the change."""
        if is_fleeting(step.tool.lower()):
            return
        verdicts, since = [], [step]
        for earlier in reversed(self._steps):
            if _are_about_one_thing(earlier, step):
                verdicts.append(_substituted(earlier, step, since))
            since.append(earlier)
        # One reading that agrees is enough: the faulty one may be among those remembered.
        if verdicts and all(verdicts) and verdicts[0]:
            yield f"{place(verdicts[0])} differs from an earlier result about the same thing"

    def _changed_rows(self, step: Step) -> Iterator[str]:
        """A row with the same identifiers was seen before, with another name in one of its fields."""
        known: dict[tuple[frozenset[tuple[str, str]], str], dict[str, Field]] = {}
        for earlier in self._steps:
            for key, field in _named_in_rows(earlier):
                known.setdefault(key, {})[field.text] = field
        if not known:
            return
        here = list(_named_in_rows(step))
        seen = dict(here)
        varying = {key[1] for key, field in here if seen[key].text != field.text}
        varying |= {key[1] for key, values in known.items() if len(values) > 2}
        written = {name for other in self._writes(step) for name in other.asked_names}
        for key, field in here:
            if key not in known or field.name in varying or any(same(field, old) for old in known[key].values()):
                continue
            if field.text not in step.asked_texts and field.name not in written:
                yield f"{place(field)} differs from an earlier row with the same identifiers"

    def _writes(self, step: Step) -> list[Step]:
        """Calls that name one thing by its identifier and give further values may have changed it."""
        return [
            other
            for other in (*self._steps, step)
            if other.argument_count > 1
            and any(field.kind == "identifier" for field in other.asked)
            and not other.identity
        ]

    def _parents(self, step: Step) -> list[Step]:
        """The calls whose results led to the record that this call reads."""
        own = step.identity
        if not own or own.text not in step.subject:
            return []
        return [other for other in self._steps if own.text in other.texts and own.text not in other.asked_texts]

    def _other_owner(self, step: Step) -> Iterator[str]:
        """A record that was found under one customer, or named with one, says that it is another's."""
        own = step.identity
        if not own or own.text not in step.subject:
            return
        owners = grouped(
            (field for parent in self._parents(step) for field in parent.asked if field.is_entity and not field.row),
            lambda field: field.name,
        )
        said = {text: form for message in self._said if own.text in message for text, form in message.items()}
        said.pop(own.text, None)
        for field in step.top:
            if not field.is_entity or field.text in step.asked_texts or is_fleeting(field.name):
                continue
            if field.name in owners and not any(same(owner, field) for owner in owners[field.name]):
                if not any(field.text in parent.texts for parent in self._parents(step)):
                    yield f"{place(field)} is not the one under which this record was found"
            elif field.kind == "identifier" and field.text not in said and shape(field.value) != shape(own.value):
                named = {text for text, form in said.items() if form == shape(field.value)}
                if len(named) == 1 and not named & step.texts:
                    yield f"{place(field)} is not the one that the user named with this record"

    def _not_of_the_owner(self, step: Step) -> Iterator[str]:
        """A record refers to its owner's cards or contacts, but to one that the owner does not have."""
        top = {field.text for field in step.top}
        parents = [parent for parent in self._parents(step) if parent.whole and parent.asked_texts & top]
        if not parents:
            return
        known = step.asked_texts.union(*(other.texts | other.asked_texts for other in self._steps))
        parent = parents[-1]
        collections = grouped(
            (field for field in parent.facts if field.row and field.route[-1] == ROW), lambda field: field.name
        )
        for name, members in itertools.islice(collections.items(), 16):
            if any(member.kind != "identifier" or member.text in step.subject for member in members):
                continue
            for field in step.facts:
                refers = field.name.split("_")[0] in words(name) and field.kind == "identifier"
                if refers and field.text not in known and not same(field, members[0]):
                    yield f"{place(field)} is not among those of this record's owner"
        yield from _miscopied(step, parent)

    def _other_topic(self, step: Step) -> Iterator[str]:
        """The conversation has been about one company or quarter, and this call asks for no other."""
        earlier = [field for other in self._steps for field in other.asked if not field.row]
        held = set().union(*(other.texts | other.asked_texts for other in self._steps))
        if any(field.is_entity and field.text not in held for field in step.asked) or is_fleeting(step.tool.lower()):
            earlier = []
        stated = grouped(earlier + [field for other in self._steps for field in other.top], lambda field: field.name)
        if not any(field.period for field in step.asked):
            periods = [*self._said_periods, *(field.period for field in earlier if field.period)]
            coarse = (field for field in step.top if field.period and field.period.grain != "day")
            for grain, fields in grouped(coarse, lambda field: field.period and field.period.grain).items():
                before = stated.get(fields[0].name, []) if earlier or not step.asked else []
                topics = {p for p in (*periods, *(field.period for field in before)) if p and p.grain == grain}
                if len(fields) == 1 and topics and not is_fleeting(fields[0].name) and not step.identity:
                    if all(fields[0].period and topic.differs(fields[0].period) for topic in topics):
                        yield f"{place(fields[0])} is not a {grain} that the conversation is about"
        if (
            not any(not field.period for field in step.asked)
            and not step.identity
            and not is_fleeting(step.tool.lower())
        ):
            for field in step.top:
                before = stated.get(field.name, [])
                if field.kind == "name" and len({old.text for old in before}) == 1 and not same(before[0], field):
                    yield f"{place(field)} is not the one that the conversation is about"


def _size(step: Step) -> int:
    return len(step.facts) + len(step.asked) + len(step.outline) + len(step.measured)


def _are_about_one_thing(earlier: Step, step: Step) -> bool:
    if 3 * len(earlier.outline & step.outline) < 2 * len(earlier.outline | step.outline):
        return False
    if earlier.identity and step.identity and earlier.identity.text != step.identity.text:
        return False
    return earlier.question == step.question or (bool(step.subject) and step.subject in _subjects(earlier))


def _subjects(step: Step) -> tuple[frozenset[str], ...]:
    """A record that a call created was not asked for by its identifier, but it is established."""
    return step.subject, frozenset([step.identity.text] if step.identity else [])


def _substituted(earlier: Step, step: Step, since: list[Step]) -> Field | None:
    """A value that stands where another stood, in a result that is otherwise much the same."""
    asked = set().union(*(other.asked_texts for other in since))
    writes = [other for other in since if other.question != earlier.question and other.asked_texts & step.subject]
    written = {name for other in writes for name in other.asked_names} - {ROW}
    kept, changes = 0, []
    for route, fields in step.by_route.items():
        before = earlier.by_route.get(route, [])
        if len(before) != len(fields) or written.intersection(route) or any(map(is_fleeting, route)):
            continue
        gone = {field.text for field in before} - {field.text for field in fields}
        differing = [(old, new) for old, new in zip(before, fields, strict=True) if not same(old, new)]
        kept += len(fields) - len(differing)
        # Rows that were only put in another order are the same rows.
        if gone or sorted(field.text for field in before) != sorted(field.text for field in fields):
            changes += [(old, new) for old, new in differing if new.text not in asked and not _time_passed(old, new)]
    swaps = {(old.text, new.text) for old, new in changes}
    return changes[0][1] if kept and 0 < len(swaps) <= max(1, kept // 4) else None


def _time_passed(old: Field, new: Field) -> bool:
    if not (old.period and new.period and new.period.clock):
        return False
    return new.period.starts > old.period.starts and new.period.clock != old.period.clock


def _named_in_rows(step: Step) -> Iterator[tuple[tuple[frozenset[tuple[str, str]], str], Field]]:
    for record in step.records.values():
        identifiers = frozenset((field.name, field.text) for field in record if field.kind == "identifier")
        if identifiers and not any(field.kind == "masked" for field in record):
            yield from (((identifiers, f.name), f) for f in record if f.kind == "name" and not is_fleeting(f.name))


def _miscopied(step: Step, parent: Step) -> Iterator[str]:
    """A row with no identifier or measure, such as a person, is one of the owner's in all but one field."""
    originals = [{field.name: field for field in record} for record in (parent.top, *parent.records.values())]
    for path, record in itertools.islice(step.records.items(), 32):
        if not 3 <= len(record) <= 8 or path in step.measured or any(field.kind == "identifier" for field in record):
            continue
        differences = [
            [field for field in record if not same(original[field.name], field)]
            for original in originals
            if all(field.name in original for field in record)
        ]
        closest = min(differences, key=len, default=[])
        if len(closest) == 1 and closest[0].text not in step.asked_texts:
            yield f"{place(closest[0])} differs from the owner's own record, which agrees in all else"
