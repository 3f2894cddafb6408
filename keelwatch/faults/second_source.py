"""The check against a second source, H1."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keelwatch.faults.detection import Detection, Hardening, place
from keelwatch.faults.fields import Field, fields_of, is_named, number_of, parsed
from keelwatch.faults.perturbation import PERTURBED_VALUES
from keelwatch.faults.steps import grouped
from keelwatch.gates.base import ToolCall


class SecondSource(Hardening):
    """The hardening H1: a result must agree with what another source says.

    `source` answers the same call, with any of the same fields, or returns None where it cannot.
    Numbers may differ by the fraction `tolerance`, rows may come in any order, and `ignore` names fields to skip.
    """

    name = "H1"

    def __init__(
        self, source: Callable[[ToolCall], Any], *, tolerance: float = 0.001, ignore: Sequence[str] = ()
    ) -> None:
        self._source, self._tolerance, self._ignore = source, tolerance, ignore

    def check(self, call: ToolCall) -> Detection:
        second = self._source(call._replace(result=None))
        return self._answer(None if second is None or second == call.result else self._difference(call.result, second))

    def _difference(self, result: Any, second: Any) -> str | None:
        (ours, whole), (theirs, all_theirs) = (fields_of(parsed(one), PERTURBED_VALUES) for one in (result, second))
        if not (whole and all_theirs):
            return "the result is too large to compare with the second source"
        shared = {field.route for field in ours} & {field.route for field in theirs}
        if (ours or theirs) and not shared:
            return "the result has no field in common with the second source"
        columns, others = (self._columns([field for field in one if field.route in shared]) for one in (ours, theirs))
        for route, column in columns.items():
            if len(column) != len(other := others.get(route, [])):
                return f"the second source has another number of {place(column[0])}"
            for one, two in zip(column, other, strict=True):
                if not self._agree(one, two):
                    return f"{place(one)} differs from the second source"
        return None

    def _columns(self, fields: list[Field]) -> dict[tuple[str, ...], list[Field]]:
        kept = (field for field in fields if not any(is_named(field.path, name) for name in self._ignore))
        rows = sorted(grouped(kept, lambda field: field.row).values(), key=_order)
        return grouped((field for row in rows for field in row), lambda field: field.route)

    def _agree(self, one: Field, two: Field) -> bool:
        if one.kind == two.kind == "quantity":
            return math.isclose(number_of(one), number_of(two), rel_tol=self._tolerance)
        if one.period and two.period:
            return one.period.grain == two.period.grain and not one.period.differs(two.period)
        return str(one.value).strip().casefold() == str(two.value).strip().casefold()


def _order(row: list[Field]) -> tuple[list[tuple[tuple[str, ...], str]], list[float]]:
    labels = sorted((f.route, str(f.period.starts) if f.period else f.text) for f in row if f.kind != "quantity")
    return labels, [number_of(f) for f in sorted(row, key=lambda field: field.route) if f.kind == "quantity"]
