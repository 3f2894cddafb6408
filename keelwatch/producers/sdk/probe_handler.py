"""Puts probes to the function that an app gave `on_probe`, in a context in which no tool runs."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from keelwatch.identity.probe_play import ProbePlay
from keelwatch.producers.sdk.notices import logger
from keelwatch.producers.sdk.scripted_tools import playing
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json
from keelwatch.records.plain import encodable
from keelwatch.scope import Scope, current, probing

_LONGEST_ANSWER, _LOOK_AT_LOOP = 600.0, 0.1

_framework_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""Where an agent framework last called a model. By process, since a fork's copy of a loop only seems to run."""


def note_framework_loop() -> None:
    """A handler that was registered outside any loop will run on this one.

    A framework keeps its connections, and one that a probe has opened on another loop fails the app's next call.
    """
    if not probing.get():
        with contextlib.suppress(RuntimeError):
            _framework_loops[os.getpid()] = asyncio.get_running_loop()


@dataclass
class ProbeHandler:
    """An app's function that answers probes, and how to call it."""

    function: Callable[..., Any]
    takes_messages: bool
    scope: Scope
    """Who the handler's own model calls are reported as."""
    loop: asyncio.AbstractEventLoop | None = None
    """The app's, on which an async handler must run to share its clients."""

    @property
    def scripts(self) -> str:
        """The scripted probes that it can play, as the server is told."""
        return "any" if self.takes_messages else "one_turn"

    def reply_to(self, prompt: str) -> str | None:
        with _probing(self.scope, None):
            reply = self._ask([{"role": "user", "content": prompt}], [])
            text = "".join(read_message(reply).texts) or None if isinstance(reply, dict) else reply
            return text and encodable(text)
        return None

    def play(self, script: Json) -> Json:
        """What the agent said and called, also if the handler raised halfway."""
        play = ProbePlay(script)
        # An agent that keeps its own history finds it by this id.
        with _probing(self.scope._replace(conversation_id=f"probe-{secrets.token_hex(8)}"), play):
            play.run(lambda messages: self._ask(messages, script["tools"]))
        # A handler that only fails on the probe's tools is not down.
        return play.played() | ({} if play.was_heard else {"is_up": bool(self.reply_to("Hello."))})

    def _ask(self, messages: list[Json], tools: list[Json]) -> str | Json | None:
        if not self.takes_messages:
            reply = self._call(messages[0]["content"])
            return reply if isinstance(reply, str) else None
        offered = {"tools": snapshot(tools)[0]} if "tools" in inspect.signature(self.function).parameters else {}
        reply = snapshot(self._call(messages, **offered))[0]
        match reply:
            case {"choices": [{"message": dict(message)}, *_]}:
                return message
        return reply if isinstance(reply, str | dict) else None

    def _call(self, *args: object, **kwargs: object) -> object:
        async def awaited(reply: object) -> object:
            return await reply if inspect.isawaitable(reply) else reply

        if not inspect.isawaitable(reply := self.function(*args, **kwargs)):
            return reply
        loops = (self.loop, _framework_loops.get(os.getpid()))
        if loop := next((each for each in loops if each and each.is_running()), None):
            answer, end = asyncio.run_coroutine_threadsafe(awaited(reply), loop), time.monotonic() + _LONGEST_ANSWER
            while loop.is_running() and not answer.done() and time.monotonic() < end:
                concurrent.futures.wait([answer], _LOOK_AT_LOOP)
            if not answer.cancelled() and (answer.done() or loop.is_running()):
                return answer.result(0)
            # The loop ran for one of the app's calls only.
            with contextlib.suppress(RuntimeError):
                answer.cancel()
            reply = self.function(*args, **kwargs)
        return asyncio.run(awaited(reply))


@contextlib.contextmanager
def _probing(scope: Scope, play: ProbePlay | None) -> Iterator[None]:
    """What the block raises is logged by its type, and goes no further."""
    was_probing, was_current, was_playing = probing.set(True), current.set(scope), playing.set(play)
    try:
        yield
    except Exception as error:
        logger.warning("Keelwatch: the probe handler raised %s", type(error).__name__)
    finally:
        probing.reset(was_probing)
        current.reset(was_current)
        playing.reset(was_playing)
