"""Keeps agents' status at hand by asking the server in the background, and answers their probes."""

import contextlib
import json
import math
import queue
import secrets
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelwatch import limits
from keelwatch.backoff import Backoff
from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, CriticalDivergenceError, KeelwatchError, UnavailableError
from keelwatch.producers.sdk import exits
from keelwatch.producers.sdk.cached_status import CachedStatus
from keelwatch.producers.sdk.folder import Folder
from keelwatch.producers.sdk.notices import STATUS_THREAD, Notices, safe_message
from keelwatch.producers.sdk.offered_tools import ToolAllowlist
from keelwatch.producers.sdk.probe_handler import ProbeHandler
from keelwatch.producers.sdk.waiting import STATUS_TIMEOUT, wait_policy_for
from keelwatch.records.plain import encodable
from keelwatch.scope import probing

POLL, TIMEOUT = 0.5, 5.0
MAX_AGENTS = 1_000
"""In one question. Beyond it, the agents that were used longest ago are no longer asked about."""

_LOOK_AGAIN = Backoff(0.001, 0.01)
_SOONEST, _ASLEEP_AFTER = 0.05, 2.0
_SERVER_BACK_WITHIN = 60.0


@dataclass
class KnownStatus:
    """An agent's last known status, which holds for as long as the server cannot be reached."""

    agent_id: str
    parent_id: str | None
    environment: str | None = None
    """As the app names it. Only the server knows which names mean production."""
    handler: ProbeHandler | None = None
    quarantine: dict[str, Any] | None = None
    kernel: str | None = None
    template: str | None = None
    system_prompt: str | None = None
    gates: tuple[str, ...] | None = None
    """The settings of each, as JSON. None until the server has given them, to this process or an earlier one."""
    allowed_tools: ToolAllowlist | None = None
    """None while any may be offered."""
    uses_tools: bool = False
    """Only then are its gates kept on disk, since an app may name a new agent for each task."""
    on_disk: CachedStatus = field(default_factory=CachedStatus)
    asked: threading.Event = field(default_factory=threading.Event)
    """Set once the server has answered, or failed to. It is cleared when the process wakes from a long pause."""
    known: threading.Event = field(default_factory=threading.Event)
    """Set once the server has answered, and has been told of the handler if there is one."""
    answering: threading.Thread | None = None
    used: float = 0.0


class KnownGates(NamedTuple):
    """The names of the gates that any agent in use has, and the agents whose gates the server has given."""

    names: frozenset[str] = frozenset()
    agents: frozenset[str] = frozenset()

    @staticmethod
    def names_in(gates: Iterable[str]) -> frozenset[str]:
        """Out of each gate's settings, as JSON. One that is damaged is refused where it is made."""
        names = set()
        for settings in set(gates):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                names.add(json.loads(settings)["name"])
        return frozenset(names)


def check_lineage(lineage: Sequence[KnownStatus]) -> None:
    """Raises CriticalDivergenceError if the last of these agents, or one of its ancestors, is quarantined."""
    for agent in reversed(lineage):
        if (quarantine := agent.quarantine) and not probing.get():
            raise CriticalDivergenceError(lineage[-1].agent_id, quarantine["agent_id"], quarantine["reason"])


class StatusPoller(exits.ThreadOwner):
    """The agents that a Monitor has used, and the thread that keeps their status current."""

    def __init__(self, url: str, api_key: str | None, folder: Folder, notices: Notices) -> None:
        self._url, self._api_key, self._folder, self._notices = url, api_key, folder, notices
        self._agents: dict[tuple[str, str | None, str | None], KnownStatus] = {}
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._api: Api | None = None
        self._failures = 0
        self._closed = False
        self._wait_policy = wait_policy_for(url)
        self._idle_since = math.inf
        self._known_gates = KnownGates()
        exits.owners.add(self)

    def known_gates(self) -> KnownGates:
        return self._known_gates

    def track(
        self, agent_id: str, parent_id: str | None, environment: str | None = None, *, uses_tools: bool = False
    ) -> KnownStatus:
        """Makes no network call."""
        self._notice_pause()
        agent = self._agents.get(key := (agent_id, parent_id, environment))
        if agent is None:
            agent = KnownStatus(agent_id, parent_id if _is_name(parent_id) else None, used=time.monotonic())
            # A name that is too long counts as none in an event, too.
            agent.environment = environment and (name if _is_name(name := encodable(environment)) else None)
            # One name that the server refuses would cost all the others their status.
            if not _is_name(agent_id) or self._closed:
                agent.asked.set()
                return agent
            agent.on_disk = CachedStatus.read(self._folder, agent_id, agent.parent_id)
            agent.quarantine, agent.gates = agent.on_disk
            agent.uses_tools = uses_tools or agent.gates is not None
            agent = self._agents.setdefault(key, agent)
            if not KnownGates.names_in(agent.gates or ()) <= self._known_gates.names:
                self._note_gates()
            self.ask_soon()
        agent.used = time.monotonic()
        if uses_tools and not agent.uses_tools:
            agent.uses_tools = True
            self._cache(agent)
        self._start()
        return agent

    def pauses(self, lineage: Sequence[KnownStatus], seconds: float) -> Iterator[float]:
        """How long to sleep, time after time, until the server was asked about these agents or the time is up.

        The caller sleeps, in the way that suits a thread or a coroutine. A server that is down is not waited for.
        """
        started, looks = time.monotonic(), 0
        while not (self._closed or all(agent.asked.is_set() for agent in lineage)):
            if not self._wait_policy.allows(seconds) or (self._failures > 1 and seconds <= STATUS_TIMEOUT):
                return
            if time.monotonic() - started >= seconds:
                self._wait_policy.ran_out(seconds)
                return
            yield _LOOK_AGAIN.after(looks := looks + 1)

    def ask_soon(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def after_fork(self) -> None:
        """Starts at once, or a worker's first call would go by the status at the time of the fork."""
        self._wake, self._starting, self._api = queue.SimpleQueue(), threading.Lock(), None
        for agent in self._agents.values():
            agent.known, agent.asked = _renewed(agent.known), _renewed(agent.asked)
            agent.answering = None
            if agent.handler:
                agent.handler.loop = None
        if self._agents and not self._closed:
            self._start()

    def close(self) -> None:
        self._closed = True
        self._wake.put(None)

    def wait_to_close(self, deadline: float) -> None:
        """A job that a remembered quarantine stops ends at once. From a slow server it would never hear of a reset."""
        for agent in list(self._agents.values()):
            if agent.quarantine and not self._failures and self._idle_since == math.inf:
                agent.asked.wait(max(deadline - time.monotonic(), 0))

    def _notice_pause(self) -> None:
        """A serverless process is frozen between calls, and wakes with a status as old as the pause."""
        # The monotonic clock may have been frozen too.
        if time.time() - self._idle_since > _ASLEEP_AFTER and not self._closed:
            for agent in list(self._agents.values()):
                agent.asked.clear()
            self._idle_since = math.inf
            self.ask_soon()

    def _start(self) -> None:
        if self._starting.acquire(blocking=False):
            arguments = (weakref.ref(self), self._wake)
            try:
                threading.Thread(target=self._run, args=arguments, name=STATUS_THREAD, daemon=True).start()
            except RuntimeError:
                self._starting.release()

    @staticmethod
    def _run(reference: "weakref.ref[StatusPoller]", wake: "queue.SimpleQueue[None]") -> None:
        """Holds the poller only while it asks, so that the thread ends with a Monitor that was never closed."""
        api, due = None, 0.0
        while True:
            with contextlib.suppress(queue.Empty):
                wake.get(timeout=max(due - time.monotonic(), 0))
            if (poller := reference()) is None or poller._closed:
                break
            # Between the rounds only new agents are asked about, since a call may be waiting for that answer.
            is_round = time.monotonic() >= due or poller._failures > 0
            poller._poll(is_round)
            api, failed = poller._api, poller._failures > 0
            del poller
            due = time.monotonic() + POLL if is_round else due
            time.sleep(_SOONEST if failed else 0)
        if api:
            api.close()

    def _poll(self, is_round: bool) -> None:
        self._notice_pause()
        agents, started, self._idle_since = [], time.monotonic(), math.inf
        try:
            if is_round:
                self._forget_the_idle()
            agents = [a for a in list(self._agents.values()) if is_round or not (a.asked.is_set() and a.known.is_set())]
            self._api = self._api or self._connect()
            for start in range(0, len(agents), MAX_AGENTS):
                self._refresh(self._api, agents[start : start + MAX_AGENTS])
            if agents:
                self._failures = 0
                self._wait_policy.answered(time.monotonic() - started)
        except Exception as error:
            self._wait_policy.failed(time.monotonic() - started)
            self._failures += 1
            if not self._closed:
                self._notices.cannot_reach(error, self._failures)
            # One failure may be no more than a kept-alive connection that the other side closed.
            if self._failures == 1:
                self.ask_soon()
                return
        self._note_gates()
        for agent in agents:
            agent.asked.set()
        self._idle_since = time.time()

    def _note_gates(self) -> None:
        agents = list(self._agents.values())
        # In this order, so that no agent counts as known before its gates are among the names.
        unknown = {agent.agent_id for agent in agents if agent.kernel is None}
        names = KnownGates.names_in(gate for agent in agents for gate in agent.gates or ())
        self._known_gates = KnownGates(names, frozenset({agent.agent_id for agent in agents} - unknown))

    def _connect(self) -> Api:
        with exits.no_fork:
            return Api(self._url, self._api_key, timeout=TIMEOUT)

    def _refresh(self, api: Api, agents: list[KnownStatus]) -> None:
        questions = [_question(agent) for agent in agents]
        answers = api.post("/v1/status", questions)
        if not isinstance(answers, list) or len(answers) != len(agents):
            raise ConfigError(f"{api.url} does not answer like a Keelwatch server")
        for agent, question, status in zip(agents, questions, answers, strict=True):
            if warning := status.get("warning"):
                self._notices.say(str(warning))
            agent.system_prompt = status["system_prompt"] or agent.system_prompt
            if status["kernel"] != question["kernel"]:
                agent.gates = tuple(json.dumps(gate, sort_keys=True) for gate in status.get("gates") or ())
            agent.quarantine = status["quarantine"]
            self._cache(agent)
            if not (approved := status.get("approved_tools")):
                agent.allowed_tools = None
            elif approved["digests"] is not None:
                agent.allowed_tools = ToolAllowlist.of(
                    *(approved[name] for name in ("label", "salt", "digests", "awaited_versions"))
                )
            is_new = agent.kernel != status["kernel"]
            agent.kernel, agent.template = status["kernel"], status["template"]
            if is_new and not KnownGates.names_in(agent.gates or ()) <= self._known_gates.names:
                self._note_gates()
            if question["handler"] == bool(agent.handler):
                agent.known.set()
            if status["probes_waiting"] and not (agent.answering and agent.answering.is_alive()):
                arguments = (agent, bool(status.get("has_scripts")))
                agent.answering = threading.Thread(target=self._answer, args=arguments, daemon=True)
                agent.answering.start()

    def _forget_the_idle(self) -> None:
        """An app may name a new agent for each task. A forgotten quarantine is read from disk again."""
        if len(self._agents) > MAX_AGENTS:
            agents = sorted(self._agents.copy().items(), key=lambda item: (bool(item[1].handler), item[1].used))
            for key, agent in agents[:-MAX_AGENTS]:
                if not agent.handler and agent.asked.is_set():
                    del self._agents[key]

    def _cache(self, agent: KnownStatus) -> None:
        status = CachedStatus(agent.quarantine, agent.gates if agent.uses_tools else agent.on_disk.gates)
        if status == agent.on_disk:
            return
        agent.on_disk = status
        try:
            status.write(self._folder, agent.agent_id, agent.parent_id)
        except OSError as error:
            cause = safe_message(error)
            self._notices.say(f"status will not outlast a restart: cannot write {self._folder.path}: {cause}")

    def _answer(self, agent: KnownStatus, has_scripts: bool) -> None:
        api = self._connect()
        exchange: dict[str, Any] = {"agent_id": agent.agent_id, "asker": secrets.token_hex(8)}
        exchange |= {"environment": agent.environment} if agent.environment else {}
        exchange |= {"scripts": agent.handler.scripts} if has_scripts and agent.handler else {}
        try:
            while not self._closed and agent.handler and (asked := self._next_prompt(api, exchange)):
                answer = agent.handler.reply_to if isinstance(asked[2], str) else agent.handler.play
                exchange["answer"] = (asked[0], asked[1], answer(asked[2]))
        except KeelwatchError as error:
            self._notices.say(f"a probe run was cut short: {error}")
        finally:
            api.close()

    def _next_prompt(self, api: Api, exchange: dict[str, Any]) -> Any:
        """The run is ours until it times out, so a server that restarts is waited for."""
        deadline = time.monotonic() + _SERVER_BACK_WITHIN
        while not self._closed and time.monotonic() < deadline:
            with contextlib.suppress(UnavailableError):
                return api.post("/v1/probes/next", exchange)
            time.sleep(POLL)
        return None


def _question(agent: KnownStatus) -> dict[str, Any]:
    question = {"agent_id": agent.agent_id, "parent_id": agent.parent_id, "handler": bool(agent.handler)}
    more = {"environment": agent.environment, "approved_tools": agent.allowed_tools and agent.allowed_tools.label}
    return {**question, "kernel": agent.kernel, **{name: value for name, value in more.items() if value}}


def _renewed(event: threading.Event) -> threading.Event:
    new = threading.Event()
    if event.is_set():
        new.set()
    return new


def _is_name(name: str | None) -> bool:
    return name is not None and encodable(name) == name and 0 < len(name.strip()) <= limits.NAME_CHARS
