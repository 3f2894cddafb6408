"""What a release nearly always does, such as answer in JSON or give a tool arguments. To stop doing it is a fault."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from keelwatch.divergence.health.calls import ANSWERS_IN_JSON, ARGUMENTS_OF, CheckedCall
from keelwatch.records.call_faults import CallFault

_NEARLY_ALWAYS = 10
"""Times that a habit was kept, for each time that it was not."""
_OF_A_TOOL = 3
"""The same for a tool's arguments, until a call that has them again shows them to be optional. Most tools always
take arguments or never do, and an agent with many tools calls each seldom."""
_LEARNT_FROM, _MOST_HABITS = 200, 200


class _Seen(NamedTuple):
    kept: int = 0
    broken: int = 0
    lately_broken: int = 0
    """Since it was last kept."""


@dataclass
class Habits:
    """For each trait, how many of its first calls had it and how many did not."""

    counts: dict[str, _Seen] = field(default_factory=dict)

    def checks(self, call: CheckedCall) -> dict[CallFault, bool]:
        """The call's own checks, and those that these habits add."""
        checks = dict(call.checks)
        for trait, has_it in call.traits.items():
            if self._holds(trait) and (_is_of_a_tool(trait) or self._holds(ANSWERS_IN_JSON)):
                fault = _fault_of(trait)
                is_broken = not has_it or (trait == ANSWERS_IN_JSON and call.is_malformed)
                checks[fault] = checks.get(fault, False) or is_broken
        return checks

    def learn(self, call: CheckedCall, *, but_for: Collection[str] = ()) -> None:
        """`but_for` names the faults that are raised. They must not wear away the habit that shows them."""
        for trait, has_it in call.traits.items():
            kept, broken, lately = seen = self.counts.get(trait, _Seen())
            has_room = trait in self.counts or len(self.counts) < _MOST_HABITS
            if sum(seen) < _LEARNT_FROM and has_room and _fault_of(trait) not in but_for:
                self.counts[trait] = _Seen(kept + 1, broken + lately) if has_it else _Seen(kept, broken, lately + 1)

    def _holds(self, trait: str) -> bool:
        kept, broken, lately = self.counts.get(trait, _Seen())
        return kept >= _NEARLY_ALWAYS * broken + (_OF_A_TOOL if _is_of_a_tool(trait) else _NEARLY_ALWAYS) * (lately + 1)


def _is_of_a_tool(trait: str) -> bool:
    return trait.startswith(ARGUMENTS_OF)


def _fault_of(trait: str) -> CallFault:
    return "no_arguments" if _is_of_a_tool(trait) else "broken_json"
