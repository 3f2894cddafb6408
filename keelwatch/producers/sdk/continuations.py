"""Gives a call of the Responses API the conversation and the request that the provider keeps for it.

A chain of `previous_response_id` is named after its first response. Nothing shows that a first call will be continued,
so each gets that name, until its agent is seen to resend its history instead: the server names those conversations.
"""

import contextlib
import contextvars
import hashlib
import itertools
import json
import re
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from keelwatch import limits
from keelwatch.producers.sdk import exits
from keelwatch.records.messages import ChatMessage, read_message
from keelwatch.records.parts import Json, flat_call

MOST_LINKS, MOST_CHARS = 20_000, 4 * limits.MIB

_CONTINUES = ("previous_response_id", "provider_conversation")
_WHOSE = ("agent_id", "user_id")
_numbers = itertools.count()
# Within a string, the quotes would be escaped.
_NOT_STORED = re.compile(rb'"store":\s*false')


class _Link(NamedTuple):
    """What a later call takes over from an earlier one."""

    conversation_id: object = None
    request: str | None = None


class OpenResponse:
    """A wrapped client's call. The app may continue it while it still holds its stream, and so before its event."""

    def __init__(self, who: Json, request: bytes, reply: bytearray, read: Callable[[], Json]) -> None:
        """`read` gives the event's fields so far."""
        self.who, self.request, self.reply, self.read, self.number = who, request, reply, read, next(_numbers)
        self.added: Json | None = None
        self.tools: list[object] = []
        """The names of those that it asked for, once `added` is set."""


latest_response: contextvars.ContextVar[OpenResponse | None] = contextvars.ContextVar("keelwatch_reply", default=None)
"""The last wrapped call of this thread or task, if it was of the Responses API."""


class Continuations(exits.ThreadOwner):
    """The latest responses of one Monitor's calls. Those that were used longest ago are forgotten first."""

    def __init__(self) -> None:
        self._links: OrderedDict[bytes, _Link] = OrderedDict()
        self._open: weakref.WeakValueDictionary[int, OpenResponse] = weakref.WeakValueDictionary()
        self._chars, self._lock = 0, threading.RLock()
        exits.owners.add(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def follow(self, call: OpenResponse) -> None:
        self._open[id(call)] = call

    def added_to_open(self, call: OpenResponse, fields: Json) -> Json:
        with self._lock:
            if call.added is None:
                self._open.pop(id(call), None)
                self._catch_up(fields.get("metadata") or {}, call)
                call.added = self.added_to(call.who, fields, is_kept=not _NOT_STORED.search(call.request))
                call.tools = [flat_call(each).get("name") for each in fields.get("tool_calls") or ()]
            return call.added

    def added_to_run(self, who: Json, tool: str, arguments: object, latest: OpenResponse | None) -> Json:
        """A tool's run is in the conversation of the response that asked for it, or it could not be traced.

        That is the `latest` of its own thread or task, or else the only one that asked for this very call.
        """
        with self._lock:
            conversation = None
            if latest and all(latest.who[name] == who[name] for name in (*_WHOSE, "conversation_id")):
                added = self.added_to_open(latest, latest.read()) if latest.added is None else latest.added
                conversation = added.get("conversation_id") if tool in latest.tools else None
            asker = self._links.pop(_key(_run_of(who, tool, arguments)), _Link()) if self._links else _Link()
            return {"conversation_id": conversation or asker.conversation_id}

    def added_to(self, who: Json, fields: Json, *, is_kept: bool) -> Json:
        """The fields that this call's event lacks. It notes the call, so ask once for each.

        `is_kept` says that the provider lets it be continued.
        """
        metadata = fields.get("metadata") or {}
        own, previous, stored = (metadata.get(name) for name in ("response_id", *_CONTINUES))
        if not (is_kept or previous or stored):
            return {}
        with self._lock:
            conversation, request = who["conversation_id"], fields.get("request")
            if previous or stored:
                before = self._get("response", previous) if previous else self._get("conversation", stored)
                conversation = conversation or stored or (before and before.conversation_id) or previous
                if request is None and before and not any(read_message(m).asks for m in fields.get("messages") or ()):
                    request = before.request
                if previous:
                    self._put(_Link(), "chains", who["agent_id"])
            elif not conversation:
                conversation = self._without_link(who, fields, own)
            # A call that failed is not in the provider's history.
            for kind, name in (("response", own), ("conversation", stored)) if own else ():
                if name:
                    self._put(_Link(conversation, request if fields.get("tool_calls") else None), kind, name)
            for call in map(flat_call, fields.get("tool_calls") or ()) if not who["conversation_id"] else ():
                other = self._get(*(run := _run_of(who, call.get("name"), call.get("arguments"))))
                self._put(_Link(None if other and other.conversation_id != conversation else conversation), *run)
        return {"conversation_id": conversation, "request": request}

    def _without_link(self, who: Json, fields: Json, own: object) -> object:
        """The conversation of a call that sends all its history, or has none."""
        agent, (opening, is_resent) = who["agent_id"], _opening_of(fields)
        names = ("opening", agent, who["user_id"], opening)
        if is_resent:
            self._put(_Link(), "resends", agent)
            if first := self._get(*names):
                return first.conversation_id
        is_unlikely = self._get("resends", agent) and not self._get("chains", agent)
        # A cache, or a server that gives every reply one id, would make one conversation of many.
        conversation = None if is_unlikely or self._get("response", own) else own
        if not is_resent and (conversation or self._get(*names)):
            # Two conversations that open alike cannot be told apart.
            self._put(_Link(None if self._get(*names) else conversation), *names)
        return conversation

    def _catch_up(self, metadata: Json, before: OpenResponse) -> None:
        """Notes the open calls that this one continues."""
        previous, stored = (str(metadata.get(name) or "").encode(errors="ignore") for name in _CONTINUES)
        for call in [call for each in self._open.valuerefs() if (call := each())] if previous or stored else ():
            if call.number < before.number and (previous in call.reply if previous else stored in call.request):
                # A response that continues the same one holds its id too.
                said = (fields := call.read()).get("metadata") or {}
                if not previous or said.get("response_id") == metadata["previous_response_id"]:
                    self.added_to_open(call, fields)

    def _get(self, *names: object) -> _Link | None:
        if (link := self._links.get(key := _key(names))) is not None:
            self._links.move_to_end(key)
        return link

    def _put(self, link: _Link, *names: object) -> None:
        if len(link.request or "") > MOST_CHARS // 4:
            link = link._replace(request=None)
        self._chars += len(link.request or "") - len(self._links.pop(key := _key(names), _Link()).request or "")
        self._links[key] = link
        while len(self._links) > MOST_LINKS or self._chars > MOST_CHARS:
            self._chars -= len(self._links.popitem(last=False)[1].request or "")


def _key(names: tuple[object, ...]) -> bytes:
    return hashlib.blake2b(ascii(names).encode(), digest_size=16).digest()


def _run_of(who: Json, tool: object, arguments: object) -> tuple[object, ...]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        arguments = json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments, sort_keys=True)
    return "run", *(who[name] for name in _WHOSE), tool, arguments


def _opening_of(fields: Json) -> tuple[list[object], bool]:
    """The user's first words with the first answer, and whether that answer is among the messages."""
    asked, answers = None, list[ChatMessage]()
    for message in map(read_message, fields.get("messages") or ()):
        if answers and message.role != "assistant":
            break
        if message.asks:
            asked = message.text()
        elif asked and message.role == "assistant":
            answers.append(message)
    calls = [call for each in answers for call in each.calls] if answers else fields.get("tool_calls")
    words = "".join(text for each in answers for text in each.texts) if answers else fields.get("response")
    answer = flat_call(calls[0]).get("id") if calls else "".join((words or "").split())
    return [asked or fields.get("request"), answer], bool(answers)
