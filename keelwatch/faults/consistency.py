"""The consistency check, H3, for many conversations at once."""

import threading
from collections import OrderedDict

from keelwatch.faults.detection import Detection, Hardening
from keelwatch.faults.memory import ConversationMemory
from keelwatch.faults.steps import CallFacts
from keelwatch.gates.base import ToolCall


class Consistency(Hardening):
    """The hardening H3: a result must agree with its call and with its conversation so far. Safe between threads."""

    name = "H3"

    def __init__(self, *, conversations: int = 500) -> None:
        self._limit = conversations
        self._memories: OrderedDict[str | None, ConversationMemory] = OrderedDict()
        self._lock = threading.Lock()

    def check(self, call: ToolCall) -> Detection:
        step = CallFacts(call)
        with self._lock:
            return self._answer(self._memories.get(call.conversation_id, ConversationMemory()).conflict(step))

    def observe(self, call: ToolCall) -> None:
        step = CallFacts(call)
        with self._lock:
            self._memory(call.conversation_id).add(step)

    def check_and_observe(self, call: ToolCall) -> Detection:
        """Both, for the work of reading the call once."""
        step = CallFacts(call)
        with self._lock:
            memory = self._memory(call.conversation_id)
            found = self._answer(memory.conflict(step))
            memory.add(step)
        return found

    def observe_text(self, text: str, conversation_id: str | None = None) -> None:
        with self._lock:
            self._memory(conversation_id).observe_text(text)

    def _memory(self, conversation_id: str | None) -> ConversationMemory:
        memory = self._memories.setdefault(conversation_id, ConversationMemory())
        self._memories.move_to_end(conversation_id)
        if len(self._memories) > self._limit:
            self._memories.popitem(last=False)
        return memory
