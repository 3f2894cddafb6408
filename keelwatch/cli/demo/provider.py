"""What the demo's simulated provider reports of each call: its duration, its tokens, and now and then a fault."""

import random
from typing import Any

# Rare and steady, so that the charts have something to show and no alert has a cause.
_FAILS_EVERY, _CUTS_EVERY = 130, 70
_ERRORS = ("RateLimitError: 429 Too Many Requests", "APITimeoutError: Request timed out.")
_CHARS_A_TOKEN, _UNSEEN_TOKENS = 4, 120


class SimulatedProvider:
    """Serves one agent. It has dice of its own, so the agent's words are the same with it as without."""

    def __init__(self, agent_id: str) -> None:
        self._random = random.Random(f"provider of {agent_id}")
        self._calls = self._random.randrange(_FAILS_EVERY * _CUTS_EVERY)

    def call(self, asked: str, answer: str) -> dict[str, Any]:
        """The arguments of `Monitor.emit` that say how it went."""
        self._calls += 1
        if self._calls % _FAILS_EVERY == 0:
            error = self._random.choice(_ERRORS)
            return {"response": None, "error": error, "seconds": 30.0 if "Timeout" in error else 0.08}
        is_cut = self._calls % _CUTS_EVERY == 0
        answer = answer[: len(answer) * 3 // 4] if is_cut else answer
        read, written = _UNSEEN_TOKENS + len(asked) // _CHARS_A_TOKEN, len(answer) // _CHARS_A_TOKEN
        return {
            "response": answer,
            "seconds": round((0.3 + written / 60) * self._random.lognormvariate(0, 0.2), 3),
            "metadata": {
                "finish_reason": "length" if is_cut else "stop",
                "input_tokens": read,
                "output_tokens": written,
            },
        }
