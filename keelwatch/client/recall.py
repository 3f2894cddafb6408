"""Finds earlier tool calls, by asking a server."""

from typing import Any

from keelwatch.client.api import ApiClient
from keelwatch.records.masking import Masker
from keelwatch.records.plain import plain
from keelwatch.scope import current

RecalledCalls = list[dict[str, Any]]
"""Each has id, time, agent_id, conversation_id, tool, arguments, result, status, score and why."""


class Recall(ApiClient):
    """The tool calls of the key's tenant, or of one agent. The key needs the role read.

    `url` and `api_key` default to KEELWATCH_URL and KEELWATCH_API_KEY. Questions are masked as events are, so
    that no secret leaves the app.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        agent_id: str | None = None,
        masker: Masker | None = None,
        timeout: float = 30.0,
    ) -> None:
        super().__init__(url, api_key=api_key, timeout=timeout)
        self._agent_id, self._masker = agent_id, masker or Masker.from_environment()

    def search(
        self, query: str, *, tool: str | None = None, conversation_id: str | None = None, limit: int = 10
    ) -> RecalledCalls:
        """The calls that best match these words, in any order or by their meaning, and calls linked to those."""
        return self._ask(query=self._masked(query), tool=tool, conversation_id=conversation_id, limit=limit)

    def by_tool(self, tool: str, *, limit: int = 10) -> RecalledCalls:
        """A tool's latest calls, newest first."""
        return self._ask(tool=tool, limit=limit)

    def by_conversation(self, conversation_id: str, *, limit: int = 100) -> RecalledCalls:
        """A conversation's latest calls, in the order in which they were made."""
        return self._ask(conversation_id=conversation_id, limit=limit)[::-1]

    def similar(self, arguments: object, *, tool: str | None = None, limit: int = 10) -> RecalledCalls:
        """The calls whose arguments are most like these."""
        return self._ask(similar=self._masked(arguments), tool=tool, limit=limit)

    def context_for(
        self, tool: str, arguments: object = None, *, conversation_id: str | None = None, limit: int = 10
    ) -> RecalledCalls:
        """What bears on a call that is about to be made. The conversation defaults to that of `keelwatch.context`."""
        own = conversation_id or current.get().conversation_id
        return self._ask(
            context={"tool": tool, "arguments": self._masked(arguments), "conversation_id": own}, limit=limit
        )

    def catch_up(self, seconds: float = 10.0) -> bool:
        """Waits, for up to 20 seconds, until all that the server has taken in can be recalled, and says if it can."""
        return bool(self._api.post(f"/v1/settle?seconds={seconds:f}")["settled"])

    def _masked(self, value: object) -> Any:
        # In a list it is not taken for an event, whose ids are left unmasked.
        return plain([value], self._masker.mask)[0]

    def _ask(self, **question: object) -> RecalledCalls:
        calls: RecalledCalls = self._api.post("/v1/recall", plain({"agent_id": self._agent_id, **question}))["calls"]
        return calls
