"""The plausibility check, H2: a result must make sense by itself."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from keelwatch.errors import ConfigError
from keelwatch.faults.detection import Detection, Hardening, place
from keelwatch.faults.fields import ROW, Field, FieldPath, fields_of, is_named, number_of, parsed, same, words
from keelwatch.faults.steps import grouped
from keelwatch.gates.base import ToolCall

PlausibilityRule = Callable[[Any], str | None]
"""Given the result, says what is wrong with it, or None."""

_ORDERED = (("start", "end"), ("begin", "end"), ("min", "max"), ("minimum", "maximum"), ("low", "high"), ("in", "out"))
_NEAR = 0.06
_BENFORD_VALUES = 50
_BENFORD_LIMIT = 26.12
"""Chi-squared with 8 degrees of freedom, at p = 0.001."""


class Plausibility(Hardening):
    """The hardening H2: a result must make sense by itself, and keep any `ranges`, `rules` and `benford` fields."""

    name = "H2"

    def __init__(
        self,
        *,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        rules: Sequence[PlausibilityRule] = (),
        benford: Sequence[str] = (),
    ) -> None:
        self._ranges, self._rules, self._benford = dict(ranges or {}), rules, benford
        for name, (low, high) in self._ranges.items():
            if not low <= high:
                raise ConfigError(f"the range of {name!r} ends before it begins")

    def check(self, call: ToolCall) -> Detection:
        result = parsed(call.result)
        fields, whole = fields_of(result)
        numbers = [field for field in fields if field.kind == "quantity"]
        objects = grouped((field for field in fields if not field.is_key), lambda field: field.path[:-1])
        reasons = itertools.chain(
            self._out_of_range(fields),
            self._against_benford(numbers),
            filter(None, (rule(result) for rule in self._rules)),
            _reversed_bounds(objects.values()),
            _misfiled(fields, objects),
            _broken_chains(objects),
            _wrong_totals(numbers) if whole else (),
        )
        return self._answer(next(reasons, None))

    def _out_of_range(self, fields: list[Field]) -> Iterator[str]:
        for name, (low, high) in self._ranges.items():
            for field in fields:
                number = number_of(field) if field.kind == "quantity" else field.value
                if type(number) in (int, float) and not low <= number <= high and is_named(field.path, name):
                    yield f"{place(field)} is outside its range, {low:g} to {high:g}"

    def _against_benford(self, numbers: list[Field]) -> Iterator[str]:
        for name in self._benford:
            values = (abs(number_of(field)) for field in numbers if is_named(field.path, name))
            digits = Counter(int(f"{value:.15e}"[0]) for value in values if value)
            if (count := digits.total()) >= _BENFORD_VALUES:
                expected = {digit: count * math.log10(1 + 1 / digit) for digit in range(1, 10)}
                if sum((digits[digit] - mean) ** 2 / mean for digit, mean in expected.items()) > _BENFORD_LIMIT:
                    yield f"the first digits of {name} do not follow Benford's law"


def _reversed_bounds(objects: Iterable[list[Field]]) -> Iterator[str]:
    for fields in objects:
        named = {tuple(field.name.split("_")): field for field in fields if field.period or field.kind == "quantity"}
        for (name, low), (lesser, greater) in itertools.product(named.items(), _ORDERED):
            if lesser not in name or not (high := named.get(tuple(greater if w == lesser else w for w in name))):
                continue
            if low.period and high.period:
                comparable = low.period.has_year and high.period.has_year and low.period.grain == high.period.grain
                reverse = comparable and min(low.period.days()) > max(high.period.days())
            else:
                # A balance may end below its start.
                reverse = low.kind == high.kind and greater not in ("end", "out") and number_of(low) > number_of(high)
            if reverse:
                yield f"{place(low)} is beyond {place(high)}"


def _misfiled(fields: list[Field], objects: dict[FieldPath, list[Field]]) -> Iterator[str]:
    """In a table whose entries repeat their key, one does not."""
    for keys in grouped((field for field in fields if field.is_key), lambda field: field.path[:-1]).values():
        pairs = [(key, field) for key in keys for field in objects.get(key.path, ())]
        repeats = Counter(field.name for key, field in pairs if field.text and field.text == key.text)
        for key, field in pairs:
            if 0 < repeats[field.name] == len(keys) - 1 and not same(key, field):
                yield f"{place(field)} is not the key that it is filed under"


def _broken_chains(objects: dict[FieldPath, list[Field]]) -> Iterator[str]:
    """Each row begins where the last one ended, as legs of a route or balances do, but for one."""
    lists: dict[FieldPath, list[dict[str, Field]]] = {}
    for path, fields in objects.items():
        if path and isinstance(path[-1], int):
            lists.setdefault(path[:-1], []).append({field.name: field for field in fields if field.is_entity})
    for rows in lists.values():
        joints = list(itertools.pairwise(rows))
        names = [name for name in list(rows[0])[:6] if all(name in row for row in rows)] if len(joints) >= 3 else []
        breaks = [
            [after[start] for before, after in joints if before[end].text != after[start].text]
            for end, start in itertools.permutations(names, 2)
            if all(row[start].text != row[end].text for row in rows)
        ]
        # A way there and back nearly chains in reverse too, so only the best reading counts.
        if len(fewest := min(breaks, key=len, default=[])) == 1:
            yield f"{place(fewest[0])} does not continue from the row before"


def _wrong_totals(numbers: list[Field]) -> Iterator[str]:
    """A total is close to the sum of its rows, and neither rounding nor a charge beside it explains the rest."""
    tables: dict[FieldPath, dict[str, list[Field]]] = {}
    for field in numbers:
        if field.route[-2:-1] == (ROW,):
            tables.setdefault(field.path[:-3], {}).setdefault("/".join(field.route), []).append(field)
    for path, fields in grouped(numbers, lambda field: field.path[:-1]).items():
        columns = list(tables.get(path, {}).values())
        totals = [field for field in fields if words(field.name) & {"total", "subtotal"}]
        if not columns or not totals or len(fields) > 6 or len(columns) > 6:
            continue
        sums = [math.fsum(map(number_of, column)) for column in columns]
        sums += [
            math.fsum(number_of(a) * number_of(b) for a, b in zip(*pair, strict=True))
            for pair in itertools.combinations(columns, 2)
            if len(pair[0]) == len(pair[1])
        ]
        for total in totals:
            # A whole number over fractions, or the number of rows, is a count.
            if number_of(total) == len(columns[0]) or (type(total.value) is int and any(one % 1 for one in sums)):
                continue
            others = [number_of(field) for field in fields if field is not total]
            charges = [sum(signed) for signed in itertools.product(*((0, other, -other) for other in others))]
            places = max(len(str(field.value).partition(".")[2]) for field in (total, *itertools.chain(*columns)))
            slack = (len(columns[0]) + 1) / 2 * 10.0**-places if places else 0
            value = number_of(total)
            close = any(abs(value - one) <= _NEAR * abs(one) for one in sums)
            if close and all(
                abs(value - one - charge) > slack + 1e-9 * abs(value) for one in sums for charge in charges
            ):
                yield f"{place(total)} is not the sum of its rows"
