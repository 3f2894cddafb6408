"""The part of H3 that looks within one call: the result is about what the arguments asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from keelwatch.faults.detection import place
from keelwatch.faults.fields import Field, same, words
from keelwatch.faults.steps import CallFacts, grouped, shape

_FROM = {"start", "from", "since", "after", "begin", "min"}
_UNTIL = {"end", "to", "until", "before", "through", "max"}
# Such tools answer with anything but what they are given.
_AWAY = {"remove", "delete", "exclude", "similar", "related", "alternative", "nearest", "nearby", "recommend", "next"}
_AWAY |= {"previous", "parent", "copy", "clone", "duplicate", "fork", "convert", "translate", "resolve", "merge"}
_SCALARS = 32


def echo_conflicts(step: CallFacts, earlier: Sequence[CallFacts]) -> Iterator[str]:
    if not step.whole or _AWAY & words(step.tool):
        return
    echoes: dict[tuple[str, ...], tuple[str, ...]] = {}
    for other in earlier:
        if other.tool == step.tool:
            routes = {field.text: field.route for field in reversed(other.top)}
            echoes |= {field.route: routes[field.text] for field in other.asked if field.text in routes}
    for argument in [field for field in step.asked if not field.row][:_SCALARS]:
        peers = _peers(step, argument, echoes.get(argument.route))
        top = [field for field in peers if not field.row]
        if mismatch := _top_mismatch(step, argument, top) if top else _row_mismatch(step, argument, peers):
            yield f"{place(mismatch)} is not the {place(argument)} that the call asked for"
    for argument in step.asked[:_SCALARS] if step.in_prose else ():
        if _prose_names_another(step, argument):
            yield f"the result speaks of another {place(argument)} than the call asked for"
    for listed in grouped((field for field in step.asked if field.row), lambda field: field.route).values():
        if mismatch := _list_mismatch(step, listed):
            yield f"{place(mismatch)} is not among those that the call listed"
    if mismatch := _out_of_range(step):
        yield f"{place(mismatch)} is outside the range that the call asked for"


def _peers(step: CallFacts, argument: Field, echoed_at: tuple[str, ...] | None) -> list[Field]:
    """The fields that stand for this argument. `echoed_at` is where the tool gave it back in an earlier call."""
    if named := step.by_name.get(argument.name):
        return named
    if echoed_at and (learnt := step.by_route.get(echoed_at)):
        return learnt
    if argument.text in step.texts:
        return []
    if argument.period and argument.period.grain != "day" and not words(argument.name) & (_FROM | _UNTIL):
        # "quarter" comes back as "period". A result has many days, but seldom a quarter that is not its own.
        return [field for field in step.top if field.period and field.period.grain == argument.period.grain]
    own = step.identity
    # order_id comes back as id, but so does the id of an order's new refund, so the schemes must match.
    if own and words(own.name) < words(argument.name) and _letters(own) and _letters(own) == _letters(argument):
        return [own]
    return []


def _letters(field: Field) -> str:
    return field.text.rstrip("0123456789")


def _top_mismatch(step: CallFacts, argument: Field, peers: list[Field]) -> Field | None:
    if any(same(argument, peer) for peer in peers):
        return None
    renamed = any(field.text == argument.text and field.name not in step.asked_names for field in step.top)
    return None if renamed else peers[0]


def _rows(argument: Field, peers: list[Field]) -> tuple[list[list[Field]], list[list[Field]]]:
    """The rows that have this field, and those of them that lack the argument's value."""
    rows = list(grouped(peers, lambda field: field.row).values())
    return rows, [row for row in rows if not any(same(argument, peer) for peer in row)]


def _row_mismatch(step: CallFacts, argument: Field, peers: list[Field]) -> Field | None:
    """Rows that differ among themselves were not selected by this argument, and prove nothing."""
    rows, missed = _rows(argument, peers)
    if missed and len(missed) == len(rows):
        shared = set.intersection(*({field.text for field in row} for row in rows))
        return next((field for field in rows[0] if field.text in shared), None)
    if len(missed) != 1:
        return None
    # Two days may be the start of a series. Otherwise a few rows suffice, if the tool selects by another argument.
    paths = [row[0].row for row in rows]
    others = [other for other in step.asked if other is not argument and not other.row][:4]
    selects = len(rows) > (2 if argument.period else 1) and any(
        [row[0].row for row in theirs] == paths and not lacking
        for theirs, lacking in (_rows(other, step.by_name.get(other.name, [])) for other in others)
    )
    return missed[0][0] if selects or len(rows) > 3 else None


def _prose_names_another(step: CallFacts, argument: Field) -> bool:
    if period := argument.period:
        if words(argument.name) & (_FROM | _UNTIL):
            return False
        peers = [field for field in step.in_prose if field.period and field.period.grain == period.grain]
    else:
        scheme = (shape(argument.value), argument.text[0])
        peers = [
            field
            for field in step.in_prose
            if field.text[0].isalpha() and (shape(field.value), field.text[0]) == scheme
        ]
    mismatches = [field for field in peers if field.text not in step.asked_texts]
    return bool(mismatches) and not any(same(argument, peer) for peer in peers)


def _list_mismatch(step: CallFacts, listed: list[Field]) -> Field | None:
    peers = step.by_route.get(listed[0].route)
    peers = peers or [field for field in step.by_name.get(listed[0].name, ()) if field.row]
    if len(peers) != len(listed):
        return None
    wanted = Counter(field.text for field in listed)
    missing = wanted - Counter(field.text for field in peers)
    unmatched = [field for field in listed if field.text in missing]
    for peer in peers:
        wanted[peer.text] -= 1
        if wanted[peer.text] < 0 and not any(same(field, peer) for field in unmatched):
            return peer
    return None


def _out_of_range(step: CallFacts) -> Field | None:
    bounds = [field for field in step.asked if field.period and field.period.has_year and not field.row]
    first = next((field for field in bounds if words(field.name) & _FROM), None)
    last = next((field for field in bounds if words(field.name) & _UNTIL), None)
    if not (first and first.period and last and last.period and first.period.grain == last.period.grain):
        return None
    low, high = min(first.period.days()), max(last.period.days())
    columns = [
        column
        for column in step.by_route.values()
        if column[0].row and all(f.period and f.period.has_year and f.period.grain == last.period.grain for f in column)
    ]
    # One column was selected by the range. The others, such as when each row was made, may hold anything.
    strays = [
        [field for field in column if field.period and not any(low <= day <= high for day in field.period.days())]
        for column in columns
    ]
    for column, outside in zip(columns, strays, strict=True):
        if all(strays) and (column[0].name in words(first.name) or 2 * len(outside) < len(column)):
            return outside[0]
    return None
