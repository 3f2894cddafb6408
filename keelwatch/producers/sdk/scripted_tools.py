"""What an app's tools do while its agent answers a probe: none runs, and a scripted probe gives their results."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from keelwatch.errors import BlockedCallError
from keelwatch.identity.probe_play import ProbePlay

playing: contextvars.ContextVar[ProbePlay | None] = contextvars.ContextVar("keelwatch_playing", default=None)
"""The scripted probe that a handler is answering."""


class ScriptedCallError(BlockedCallError):
    """A call that was blocked in a probe, and has a scripted result. `monitor.tool` catches it and returns that."""

    result: Any = None

    def returned_by(self, function: Callable[..., Any]) -> Any:
        async def later() -> Any:
            return self.result

        return later() if inspect.iscoroutinefunction(function) else self.result

    @property
    def items(self) -> list[Any]:
        """What a generator yields."""
        return self.result if isinstance(self.result, list) else [self.result]


def attempt_in_probe(name: str, arguments: object, *, takes_result: bool) -> ScriptedCallError | None:
    """Notes the call for the probe's expectations. If the script answers it, gives the error to raise."""
    play = playing.get()
    if not (found := play and play.call(name, arguments, takes_result=takes_result)):
        return None
    scripted = ScriptedCallError(name, "probe", "the probe's script answered in the place of the tool")
    scripted.result = found["returns"]
    return scripted
