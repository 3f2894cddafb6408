"""The part of H3 that compares a record with its owner, such as an order with the customer who listed it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from keelwatch.faults.detection import place
from keelwatch.faults.fields import ROW, Field, same, words
from keelwatch.faults.steps import CallFacts, grouped, is_volatile, shape

_COMPARED = 16
"""How many collections, or rows, of one result are compared with another's."""


def owner_conflicts(step: CallFacts, earlier: Sequence[CallFacts], said: Iterable[Mapping[str, str]]) -> Iterator[str]:
    for other in earlier:
        if _owns(step, other):
            yield from (
                f"{place(own)} differs from the copy in an earlier result" for own, _ in _miscopied(step, other)
            )
    # A record that a call has just made may rightly hold anything.
    if not (record := step.identity) or record.text not in step.subject:
        return
    parents = [other for other in earlier if record.text in other.texts - other.asked_texts]
    yield from _under_another(step, parents)
    yield from _named_with_another(step, record, said)
    if owner := next((parent for parent in reversed(parents) if _owns(parent, step)), None):
        known = step.asked_texts.union(*(other.texts | other.asked_texts for other in earlier))
        yield from _not_the_owners(step, owner, known)
        yield from (f"{place(copy)} differs from the owner's own record" for _, copy in _miscopied(owner, step))


def _owns(owner: CallFacts, step: CallFacts) -> bool:
    """Each names the other: the owner lists the record, and the record holds what the owner was asked for by."""
    record = step.identity
    if not (record and owner.whole and record.text in owner.texts and record.text not in owner.asked_texts):
        return False
    return any(field.text in owner.asked_texts for field in step.top)


def _references(step: CallFacts) -> Iterator[Field]:
    return (f for f in step.top if f.text not in step.asked_texts and not is_volatile(f.name))


def _under_another(step: CallFacts, parents: list[CallFacts]) -> Iterator[str]:
    asked = grouped((f for parent in parents for f in parent.asked if not f.row), lambda f: f.name)
    for field in _references(step):
        if field.name not in asked or any(field.text in parent.texts for parent in parents):
            continue
        if not any(same(owner, field) for owner in asked[field.name]):
            yield f"{place(field)} is not the one under which this record was found"


def _named_with_another(step: CallFacts, record: Field, said: Iterable[Mapping[str, str]]) -> Iterator[str]:
    companions = {text: form for message in said if record.text in message for text, form in message.items()}
    for field in _references(step) if companions else ():
        if field.kind == "identifier" and (form := shape(field.value)) != shape(record.value):
            named = {text for text, other in companions.items() if other == form}
            if len(named) == 1 and not named & step.texts:
                yield f"{place(field)} is not the one that the user named with this record"


def _not_the_owners(step: CallFacts, owner: CallFacts, known: set[str]) -> Iterator[str]:
    """The owner has a collection such as `cards`, and the record's `card_id` is none of them."""
    collections = grouped((field for field in owner.facts if field.route[-1:] == (ROW,)), lambda field: field.name)
    for name, members in itertools.islice(collections.items(), _COMPARED):
        if any(member.kind != "identifier" or member.text in step.subject for member in members):
            continue
        for field in step.facts:
            refers = field.kind == "identifier" and field.name.partition("_")[0] in words(name)
            if refers and field.text not in known and not same(field, members[0]):
                yield f"{place(field)} is not among those of this record's owner"


def _miscopied(owner: CallFacts, step: CallFacts) -> Iterator[tuple[Field, Field]]:
    """A row with no identifier or measure, such as a person, that is one of the owner's in all but one field."""
    records = itertools.islice((owner.top, *owner.records.values()), _COMPARED * _COMPARED)
    originals = [{field.name: field for field in record} for record in records]
    for path, row in itertools.islice(step.records.items(), _COMPARED):
        if not 3 <= len(row) <= 8 or path in step.measured or any(field.kind == "identifier" for field in row):
            continue
        differences = [
            [(original[field.name], field) for field in row if not same(original[field.name], field)]
            for original in originals
            if all(field.name in original for field in row)
        ]
        closest = min(differences, key=len, default=[])
        if len(closest) == 1 and closest[0][1].text not in step.asked_texts:
            yield closest[0]
