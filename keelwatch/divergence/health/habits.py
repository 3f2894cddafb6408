"""What a release nearly always does, such as answer in JSON or give a tool arguments. To stop doing it is a fault."""

from collections.abc import Collection
from dataclasses import dataclass, field

from keelwatch.divergence.health.calls import ANSWERS_IN_JSON, ARGUMENTS_OF, ModelCall
from keelwatch.records.call_faults import CallFault

_NEARLY_ALWAYS = 10
"""Times that a habit was kept, for each time that it was not."""
_LEARNT_FROM, _MOST_HABITS = 200, 200


@dataclass
class Habits:
    """For each trait, how many of its first calls had it and how many did not."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)

    def checks(self, call: ModelCall) -> dict[CallFault, bool]:
        """The call's own checks, and those that these habits add."""
        checks = dict(call.checks)
        for trait, has_it in call.traits.items():
            if self._holds(trait) and (_is_of_a_tool(trait) or self._holds(ANSWERS_IN_JSON)):
                fault = _fault_of(trait)
                is_broken = not has_it or (trait == ANSWERS_IN_JSON and call.is_malformed)
                checks[fault] = checks.get(fault, False) or is_broken
        return checks

    def learn(self, call: ModelCall, *, but_for: Collection[str] = ()) -> None:
        """`but_for` names the faults that are raised. They must not wear away the habit that shows them."""
        for trait, has_it in call.traits.items():
            kept, broken = self.counts.get(trait, (0, 0))
            has_room = trait in self.counts or len(self.counts) < _MOST_HABITS
            if kept + broken < _LEARNT_FROM and has_room and _fault_of(trait) not in but_for:
                self.counts[trait] = (kept + has_it, broken + (not has_it))

    def _holds(self, trait: str) -> bool:
        kept, broken = self.counts.get(trait, (0, 0))
        return kept >= _NEARLY_ALWAYS * (broken + 1)


def _is_of_a_tool(trait: str) -> bool:
    return trait.startswith(ARGUMENTS_OF)


def _fault_of(trait: str) -> CallFault:
    return "no_arguments" if _is_of_a_tool(trait) else "broken_json"
