"""H3 within one call: the result is about what the arguments asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping

from keelwatch.faults.detection import place
from keelwatch.faults.fields import Field, same, spelling, words
from keelwatch.faults.steps import Step, grouped

_FROM = {"start", "from", "since", "after", "begin", "min"}
_UNTIL = {"end", "to", "until", "before", "through", "max"}
# Such tools answer with anything but what they are given.
_AWAY = {"remove", "delete", "exclude", "similar", "related", "alternative", "nearest", "nearby", "recommend", "next"}
_AWAY |= {"previous", "parent", "copy", "clone", "duplicate", "fork", "convert", "translate", "resolve", "merge"}
_SCALARS = 32

Echoes = Mapping[tuple[str, tuple[str, ...]], tuple[str, ...]]
"""For a tool and the route of an argument, where in the result that argument came back before."""


def unasked(step: Step, echoes: Echoes) -> Iterator[str]:
    if not step.whole or _AWAY & words(spelling(step.tool)):
        return
    for argument in [field for field in step.asked if not field.row][:_SCALARS]:
        peers = _peers(step, argument, echoes)
        top = [field for field in peers if not field.row]
        if stranger := _top_stranger(step, argument, top) if top else _row_stranger(argument, peers):
            yield f"{place(stranger)} is not the {place(argument)} that the call asked for"
    for listed in grouped((field for field in step.asked if field.row), lambda field: field.route).values():
        if stranger := _list_stranger(step, listed):
            yield f"{place(stranger)} is not among those that the call listed"
    if stranger := _out_of_range(step):
        yield f"{place(stranger)} is outside the range that the call asked for"


def _peers(step: Step, argument: Field, echoes: Echoes) -> list[Field]:
    """The fields of the result that stand for this argument."""
    if named := step.by_name.get(argument.name):
        return named
    if learnt := step.by_route.get(echoes.get((step.tool, argument.route), ())):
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


def _top_stranger(step: Step, argument: Field, peers: list[Field]) -> Field | None:
    if any(same(argument, peer) for peer in peers):
        return None
    renamed = any(field.text == argument.text and field.name not in step.asked_names for field in step.top)
    return None if renamed else peers[0]


def _row_stranger(argument: Field, peers: list[Field]) -> Field | None:
    """Rows that differ among themselves were not selected by this argument, and prove nothing."""
    rows = list(grouped(peers, lambda field: field.row).values())
    missed = [row for row in rows if not any(same(argument, peer) for peer in row)]
    if not missed:
        return None
    if len(missed) < len(rows):
        return missed[0][0] if len(missed) == 1 and len(rows) > 3 else None
    shared = set.intersection(*({field.text for field in row} for row in rows))
    return next((field for field in rows[0] if field.text in shared), None)


def _list_stranger(step: Step, listed: list[Field]) -> Field | None:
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


def _out_of_range(step: Step) -> Field | None:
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
