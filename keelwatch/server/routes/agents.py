"""An agent's status, and what operators do to it: quarantine, reset, accept a baseline."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import Field, StringConstraints

from keelwatch.divergence.drift.detector import BASELINE_MAX, BASELINE_MIN
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.records.base import Agent, Body, LeftOutIfNone, Model, derive_id
from keelwatch.records.decisions import Enrolment, Quarantine, Reset
from keelwatch.records.event import Name
from keelwatch.records.plain import canonical
from keelwatch.records.state_marks import Mark, require_unchanged, stale
from keelwatch.server.access import own_agent, within_limit
from keelwatch.server.agent_marks import agent_aspects, aspects_now, quarantine_aspect
from keelwatch.server.baselines import accept_baselines
from keelwatch.server.context import ControlRoute, Emitter, Operator, Reader, Services, Serving
from keelwatch.server.report import report
from keelwatch.settings import Declaration
from keelwatch.stream_agents.stages.intake import tool_salt
from keelwatch.stream_agents.state.agent_keys import refusal
from keelwatch.stream_agents.state.api_keys import Caller
from keelwatch.stream_agents.state.approved_tools import ApprovedTools, approved_tools
from keelwatch.stream_agents.state.detectors import progress_of
from keelwatch.stream_agents.state.orders import ActiveQuarantine
from keelwatch.stream_agents.store import Store

router = APIRouter(tags=["agents"], route_class=ControlRoute)

Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2_000)]


class AboutAgent(Body):
    """A request about one agent of the key's tenant."""

    agent_id: Name


class AgentAction(AboutAgent):
    """An operator's action, which may name the state that it was decided on."""

    seen: Mark | None = Field(default=None, description="The `mark` that was read. If it is out of date: 409.")


class AgentOrder(AgentAction):
    """An operator's order to quarantine or reset an agent."""

    reason: Reason


class FromApp(AboutAgent):
    """An app's request about its agent. What it says outside production changes nothing about the agent."""

    environment: Name | None = None

    def is_production(self, services: Services) -> bool:
        return services.store.settings.environment_of(self.environment) is None


class StatusQuestion(FromApp):
    """An app's request for an agent's status."""

    parent_id: Name | None = None
    handler: bool = False
    """The app can answer probes for this agent."""
    kernel: str | None = None
    """The label of the kernel that the app has already."""
    approved_tools: str | None = None
    """Likewise, of the approved tools."""


class ToolDigests(Model):
    """The tool definitions that an agent may offer."""

    label: str
    salt: str
    digests: dict[str, list[str]] | None
    """Each tool's approved ones, where an empty list allows any. Null if the app has this label already."""
    awaited_versions: list[str]
    """Under these, any tool may be offered: an operator has approved their release beforehand."""


class StatusAnswer(Model):
    """An agent's status: whether it may work, and under which kernel."""

    agent_id: str
    quarantine: ActiveQuarantine | None
    kernel: str
    template: str
    system_prompt: str | None
    gates: list[dict[str, Any]] | None
    """With the system prompt, null if the app has this kernel already."""
    probes_waiting: bool
    has_scripts: bool
    """Its pack has scripted probes, so its handler should say which it can play."""
    approved_tools: ToolDigests | None
    """Null if any tool may be offered."""
    warning: Annotated[str | None, LeftOutIfNone] = None
    """Why the key does not count for this agent. Beyond the key's limit, the rest of the answer is blank."""


class Declared(FromApp):
    """The settings that an app declares for its agent."""

    settings: Declaration


class Baseline(AgentAction):
    """The events that are to be an agent's baseline. Without any, its latest."""

    event_ids: list[Name] | None = Field(default=None, min_length=1, max_length=BASELINE_MAX)


@router.post("/status")
async def post_status(
    questions: Annotated[list[StatusQuestion], Field(max_length=1_000)], caller: Emitter, services: Serving
) -> list[StatusAnswer]:
    """What the SDK asks twice a second, off the app's path."""
    return await services.promptly(lambda: _statuses(questions, caller, services))


def _statuses(questions: list[StatusQuestion], caller: Caller, services: Services) -> list[StatusAnswer]:
    """Production is answered apart, so that a parent which is named elsewhere does not bind it."""
    # To refuse the request would cost the app's other agents their status.
    answers = {n: _blank(q, why) for n, q in enumerate(questions) if (why := caller.beyond_limit(q.agent_id))}
    allowed = {n: q for n, q in enumerate(questions) if n not in answers}
    for in_production in (True, False):
        if asked := {n: q for n, q in allowed.items() if q.is_production(services) == in_production}:
            answers.update(zip(asked, _answers([*asked.values()], caller, services, in_production), strict=True))
    return [answers[n] for n in range(len(questions))]


def _blank(question: StatusQuestion, why: str) -> StatusAnswer:
    nothing: dict[str, Any] = dict.fromkeys(("quarantine", "system_prompt", "approved_tools"))
    nothing |= {"kernel": "", "template": "", "gates": [], "probes_waiting": False, "has_scripts": False}
    return StatusAnswer(agent_id=question.agent_id, warning=why, **nothing)


def _answers(
    questions: list[StatusQuestion], caller: Caller, services: Services, in_production: bool
) -> list[StatusAnswer]:
    agents = [caller.agent(question.agent_id) for question in questions]
    named = {agent: q.parent_id for agent, q in zip(agents, questions, strict=True) if q.parent_id}
    resolved_agents = services.store.registry.resolve_all(agents, named)
    standings = services.store.agent_keys.standings(caller, agents) if in_production else {}
    warnings = {agent: refusal(caller, agent.id, each) for agent, each in standings.items() if each != "approved"}
    if in_production:
        own = {agent: each for agent, each in resolved_agents.items() if agent not in warnings}
        told = {agent: each.quarantine.id if each.quarantine else None for agent, each in own.items()}
        services.store.registry.enforcers.note(told, datetime.now(UTC))
    chosen = {agent.key: resolved.profile.settings for agent, resolved in resolved_agents.items() if in_production}
    strict = [key for key, settings in chosen.items() if settings.require_approval and not settings.observe_only]
    approved = approved_tools(services.store.state).get_many(strict) if strict else {}
    return [
        StatusAnswer(
            agent_id=agent.id,
            quarantine=(resolved := resolved_agents[agent]).quarantine,
            kernel=resolved.label,
            template=resolved.profile.template.name,
            system_prompt=None if question.kernel == resolved.label else resolved.kernel.system_prompt(),
            gates=None if question.kernel == resolved.label else resolved.kernel.gate_settings(),
            approved_tools=_tool_digests(approved.get(agent.key), question.approved_tools, services.store),
            has_scripts=question.handler and any(isinstance(each, ScriptedProbe) for each in resolved.profile.probes),
            probes_waiting=question.handler
            and in_production
            and agent not in warnings
            and services.store.probes.handler_is_there(agent)
            and not resolved.profile.settings.endpoint,
            warning=warnings.get(agent) if question.handler else None,
        )
        for agent, question in zip(agents, questions, strict=True)
    ]


def _tool_digests(approved: ApprovedTools | None, known_label: str | None, store: Store) -> ToolDigests | None:
    if approved is None or approved.digests is None:
        return None
    salt = tool_salt(store.keys.digest)
    label = derive_id(salt, canonical(approved.digests), approved.awaited_versions)
    digests = None if label == known_label else approved.digests
    return ToolDigests(label=label, salt=salt, digests=digests, awaited_versions=approved.awaited_versions)


@router.get("/report")
def get_report(caller: Reader, services: Serving, agent_id: Name | None = None) -> dict[str, Any]:
    """Each agent's state and incidents, worst first, and the outages that are open."""
    return report(services, caller.tenant, agent_id)


@router.post("/enrolment")
def post_enrolment(body: Declared, caller: Emitter, services: Serving) -> dict[str, bool]:
    """An app declares its agent's settings. To change those of an agent at work takes an operator's key.

    `applied` is false for an app outside production whose settings are not the agent's: it changes nothing.
    Until the agent has a key, each app's declaration is kept, and that of the app which then reports it holds.
    """
    agent, declared = within_limit(caller, body.agent_id), body.settings.model_dump(mode="json", exclude_defaults=True)
    resolved = services.store.registry.resolve(agent)
    keys, app = services.store.agent_keys.of(agent), None if caller.may("operate") else caller.app
    is_anothers = keys.declared_by not in ("", app)
    if (declared == resolved.status.declared and not is_anothers) or not body.is_production(services):
        return {"applied": declared == resolved.status.declared}
    if app and ((resolved.status.declared and not is_anothers) or _is_at_work(services.store, agent)):
        raise HTTPException(403, f"{agent.id!r} is at work with other settings, and only an operator may change them")
    own_agent(services, caller, agent.id)
    try:
        kernel = services.store.registry.profile(agent, canonical(declared)).kernel
    except ConfigError as error:
        raise BadInputError(str(error)) from None
    enrolment = Enrolment.now(agent, kernel=kernel.label, operator=caller.name, declared=declared, app=app)
    services.store.agent_keys.enrol(enrolment)
    services.wait_for(lambda: enrolment.id in services.store.registry.resolve(agent).status.applied, "guard")
    return {"applied": True}


@router.post("/quarantine")
def post_quarantine(body: AgentOrder, caller: Operator, services: Serving) -> Quarantine:
    """Stops an agent and all its descendants. `unenforced` lists those that nothing is known to stop.

    Each list has 100 names at most. `more_descendants` and `more_unenforced` count the rest.
    """
    agent = _known(services, caller.agent(body.agent_id))
    resolved = services.store.registry.resolve(agent)
    descendants = services.store.registry.stopped_with([agent], automatic=False)[agent]
    decided = {"operator": caller.name, "reason": services.masked(body.reason), "by_person": True, "replaces": True}
    unenforced = services.store.registry.enforcers.unenforced(agent, descendants)
    order = Quarantine.now(agent, kernel=resolved.label, **Quarantine.listing(descendants, unenforced), **decided)
    order.seen = _hold_seen(services.store, agent, resolved.status.hold, body.seen)
    _give(services, order)
    return order


@router.post("/reset")
def post_reset(body: AgentOrder, caller: Operator, services: Serving) -> dict[str, ActiveQuarantine | None]:
    """Lifts an agent's own quarantine. It stays stopped while an ancestor is quarantined."""
    agent = _known(services, caller.agent(body.agent_id))
    resolved = services.store.registry.resolve(agent)
    seen = _hold_seen(services.store, agent, resolved.status.hold, body.seen)
    if (order := resolved.quarantine) and not resolved.status.hold:
        raise BadInputError(f"{agent.id!r} is stopped because {order.agent_id!r} is quarantined: reset that")
    reason = services.masked(body.reason)
    _give(services, Reset.now(agent, kernel=resolved.label, operator=caller.name, reason=reason, seen=seen))
    return {"quarantine": services.store.registry.resolve(agent).quarantine}


@router.post("/baseline")
def post_baseline(body: Baseline, caller: Operator, services: Serving) -> dict[str, int]:
    """Replaces a baseline: with the events named, or else the agent's latest since its drift began."""
    agent, event_ids = caller.agent(body.agent_id), None
    if body.event_ids is None:
        _known(services, agent)
    else:
        event_ids = list(dict.fromkeys(body.event_ids))
        services.wait_for_ledger()
        stored = services.store.history.events([(*agent, event_id) for event_id in event_ids])
        if unknown := [event_id for event_id in event_ids if (*agent, event_id) not in stored]:
            raise BadInputError(f"{agent.id!r} has no sealed event with the id {unknown[0]!r}")

    def check() -> None:
        require_unchanged(body.seen, aspects_now(services.store, agent), ("baseline", "changes"))

    accepted = accept_baselines(services, caller, {agent.id: event_ids}, check=None if body.seen is None else check)
    return {"events": sum(len(each.event_ids) for each in accepted), "needs": BASELINE_MIN}


def _hold_seen(store: Store, agent: Agent, hold: ActiveQuarantine | None, mark: str | None) -> str | None:
    if mark is None:
        return None
    require_unchanged(mark, agent_aspects(store, agent, hold, ()), ["quarantine"])
    return hold.id if hold else ""


def _give(services: Services, order: Quarantine | Reset) -> None:
    if not services.decide(order):
        raise stale(quarantine_aspect(services.store.registry.resolve(order.agent).status.hold).news)


def _is_at_work(store: Store, agent: Agent) -> bool:
    """In production. It takes the ledger to say only if the agent has a status and no detector, as after a rebuild."""
    if progress := progress_of(store.state, agent):
        return progress.covers_production
    return bool(store.registry.statuses.get(agent.key) and store.history.has_worked_in_production(agent))


def _known(services: Services, agent: Agent) -> Agent:
    """A mistyped name must not look as if an agent had been stopped."""
    if services.store.registry.knows(agent) or services.store.probes.past(agent).has_handler():
        return agent
    raise BadInputError(f"there is no agent named {agent.id!r}; `keelwatch report` lists them")
