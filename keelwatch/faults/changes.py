"""The part of H3 that compares two readings of one thing: it has changed, though no call asked for that."""

from collections.abc import Iterator, Sequence

from keelwatch.faults.detection import place
from keelwatch.faults.fields import ROW, Field, same
from keelwatch.faults.steps import CallFacts, is_volatile

_RowField = tuple[frozenset[tuple[str, str]], str]
"""A row's identifiers, and the name of another of its fields."""


def change_conflicts(step: CallFacts, earlier: Sequence[CallFacts]) -> Iterator[str]:
    if is_volatile(step.tool):
        return
    # A call that named this thing and did not return it may have changed anything about it.
    own = {field.text for field in step.facts if field.kind == "identifier"}
    blind = [n for n, other in enumerate(earlier) if not other.facts and other.asked_texts & own]
    earlier = earlier[max(blind, default=-1) + 1 :]
    readings = [n for n, other in enumerate(earlier) if _are_about_one_thing(other, step)][-3:]
    substitutes = [_substituted(earlier[n], step, earlier[n + 1 :]) for n in readings]
    # One reading that agrees is enough, since the faulty one may be among those remembered.
    if substitutes and all(substitutes) and substitutes[-1]:
        yield f"{place(substitutes[-1])} differs from an earlier result about the same thing"
    yield from _changed_rows(step, earlier)
    yield from _unlike_its_row(step, earlier)


def _are_about_one_thing(before: CallFacts, step: CallFacts) -> bool:
    shared = len(before.outline & step.outline)
    if 3 * shared < 2 * (len(before.outline) + len(step.outline) - shared):
        return False
    if before.identity and step.identity and before.identity.text != step.identity.text:
        return False
    if before.question == step.question:
        return True
    # With no identifier of its own, a result may be another page or another view.
    return bool(before.identity and step.identity and step.subject) and step.subject in (
        before.subject,
        before.identity and {before.identity.text},
    )


def _substituted(before: CallFacts, step: CallFacts, between: Sequence[CallFacts]) -> Field | None:
    """A value that stands where another stood, in a result that is otherwise much the same."""
    since = [*between, step]
    asked = set().union(*(other.asked_texts for other in since))
    writes = [other for other in since if other.question != before.question and other.asked_texts & step.subject]
    written = {name for other in writes for name in other.asked_names} - {ROW}
    paged = before.tool == step.tool and before.question != step.question
    kept, changes = 0, []
    for route, fields in step.by_route.items():
        olds = before.by_route.get(route, [])
        if len(olds) != len(fields) or written.intersection(route) or any(map(is_volatile, route)):
            continue
        differing = [(old, new) for old, new in zip(olds, fields, strict=True) if not same(old, new)]
        kept += len(fields) - len(differing)
        reordered = sorted(field.text for field in olds) == sorted(field.text for field in fields)
        if not reordered and not (paged and ROW in route):
            changes += [(old, new) for old, new in differing if not _time_passed(old, new)]
    # Who asks for another owner_id gets another owner_name too.
    explained = {_stem(field) for field in step.top if field.text in asked - before.texts}
    changes = [(old, new) for old, new in changes if new.text not in asked and _stem(new) not in explained]
    swaps = {(old.text, new.text) for old, new in changes}
    return changes[0][1] if kept > 1 and 0 < len(swaps) <= max(1, kept // 4) else None


def _stem(field: Field) -> str:
    return "".join(field.route[-2:][:1]).partition("_")[0]


def _time_passed(old: Field, new: Field) -> bool:
    if not (old.period and new.period and new.period.clock):
        return False
    return new.period.starts > old.period.starts and new.period.clock != old.period.clock


def _changed_rows(step: CallFacts, earlier: Sequence[CallFacts]) -> Iterator[str]:
    """A row with the same identifiers was seen before, with another name in one of its fields."""
    known: dict[_RowField, dict[str, Field]] = {}
    for other in earlier:
        for key, field in _names_in_rows(other):
            known.setdefault(key, {})[field.text] = field
    here = list(_names_in_rows(step)) if known else []
    last = dict(here)
    # Where one row has had several names already, the identifiers do not decide that field.
    varying = {field.name for key, field in here if last[key].text != field.text}
    varying |= {name for (_, name), values in known.items() if len(values) > 2}
    for key, field in here:
        if key not in known or field.name in varying or any(same(field, old) for old in known[key].values()):
            continue
        row = {text for _, text in key[0]}
        if not any(field.text in other.asked_texts and row & other.asked_texts for other in (*earlier, step)):
            yield f"{place(field)} differs from an earlier row with the same identifiers"


def _unlike_its_row(step: CallFacts, earlier: Sequence[CallFacts]) -> Iterator[str]:
    """A record is read for the first time, and differs from the row that a search gave for it."""
    record = step.identity
    if not record or record.text not in step.subject or step.argument_count > 1:
        return
    own = {field.name: field for field in reversed(step.top) if len(field.path) == len(record.path)}
    for other in reversed(earlier):
        if record.text in other.asked_texts:
            return
        for row in other.records.values():
            first = next((field for field in row if field.kind == "identifier"), None)
            if not first or first.text != record.text or any(field.name not in own for field in row):
                continue
            for old in row:
                if not (same(old, new := own[old.name]) or is_volatile(new.name) or _time_passed(old, new)):
                    yield f"{place(new)} differs from this record's row in an earlier result"
            return


def _names_in_rows(step: CallFacts) -> Iterator[tuple[_RowField, Field]]:
    for record in step.records.values():
        identifiers = frozenset((field.name, field.text) for field in record if field.kind == "identifier")
        if identifiers and not any(field.kind == "masked" for field in record):
            yield from (((identifiers, f.name), f) for f in record if f.kind == "name" and not is_volatile(f.name))
