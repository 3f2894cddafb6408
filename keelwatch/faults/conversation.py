"""The plausibility and consistency checks, H2 and H3, with their defaults, as the pipeline runs them."""

from keelwatch.faults.consistency import Consistency
from keelwatch.faults.detection import Detection
from keelwatch.faults.plausibility import Plausibility
from keelwatch.gates.base import ToolCall


class ConversationChecks:
    """H2 and H3 for one conversation. Check a call first, and observe it then."""

    def __init__(self) -> None:
        self._plausibility, self._consistency = Plausibility(), Consistency()

    def observe_text(self, text: str) -> None:
        """What the user said."""
        self._consistency.observe_text(text)

    def observe(self, call: ToolCall) -> None:
        self._consistency.observe(call._replace(conversation_id=None))

    def check(self, call: ToolCall) -> list[Detection]:
        """The detections that fired."""
        call = call._replace(conversation_id=None)
        return [found for part in (self._plausibility, self._consistency) if (found := part.check(call)).detected]

    def check_and_observe(self, call: ToolCall) -> list[Detection]:
        """Both, for the work of reading the call once."""
        call = call._replace(conversation_id=None)
        found = self._plausibility.check(call), self._consistency.check_and_observe(call)
        return [each for each in found if each.detected]
