"""An agent's rules: checking one, endorsing one, and checking that a summary kept them."""

import functools
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field

from keelwatch import limits
from keelwatch.divergence.llm import ChatClient
from keelwatch.encoders import Encoder, load_encoder
from keelwatch.errors import AxiomaticViolationError, BadInputError
from keelwatch.identity import endorsement as endorsing
from keelwatch.identity.compression import CompressionCheck, CompressionGuard
from keelwatch.identity.endorsement import Endorsement, RuleCheck
from keelwatch.identity.formats import Kernel
from keelwatch.identity.rules import RuleValidator
from keelwatch.records.base import Agent
from keelwatch.records.decisions import CompressionReport, EndorsementStep, RuleRefused
from keelwatch.records.event import Name
from keelwatch.records.state_marks import require_unchanged, stale
from keelwatch.server.access import own_agent, within_limit
from keelwatch.server.context import ControlRoute, Emitter, Operator, Reader, Services, Serving
from keelwatch.server.endorsements import AgentEndorsement, endorsement_aspects, shown_endorsements
from keelwatch.server.routes.agents import AboutAgent, AgentAction

router = APIRouter(tags=["rules"], route_class=ControlRoute)

MAX_OPEN_ENDORSEMENTS = 100

# Apps are upgraded after the server, and refuse an endorsement with a field that they do not know.
_ONLY_LISTED = {"staged_by"}

Passage = Annotated[str, Field(max_length=limits.TEXT_CHARS)]


class Rule(AboutAgent):
    """A rule to check against an agent's kernel."""

    text: str = Field(max_length=10 * endorsing.MAX_RULE_CHARS)


class Proposal(Rule):
    """A proposed rule, which may replace a commitment."""

    commitment_id: str | None = None


class Ruling(AgentAction):
    """An operator's decision on a proposed rule."""

    decision: Literal["approved", "rejected", "staged"]
    reason: str = Field(default="", max_length=2_000)
    trial_seconds: float = endorsing.MIN_TRIAL_SECONDS


class Compression(AboutAgent):
    """An agent's context, and the summary that is to replace it."""

    context: Passage
    summary: Passage


@router.get("/kernel")
def get_kernel(agent_id: Name, caller: Reader, services: Serving) -> dict[str, str | Kernel]:
    """The kernel in force for an agent, with what it endorsed and what it inherits."""
    resolved = services.store.registry.resolve(caller.agent(agent_id))
    return {"label": resolved.label, "kernel": resolved.kernel}


@router.post("/rules/check")
def post_rule_check(body: Rule, caller: Emitter, services: Serving) -> RuleCheck:
    """Whether a rule fits the agent's kernel. It changes nothing, but a refusal is sealed."""
    agent = within_limit(caller, body.agent_id)
    kernel = services.store.registry.resolve(agent).kernel
    check = _validator(services, caller.may("operate")).check(services.masked(body.text), kernel)
    if check.outcome == "refused":
        _seal_refusal(services, agent, caller.name, body.text, check.anchor_id or "", check.reason)
    return check


@router.post("/endorsements", response_model_exclude=_ONLY_LISTED)
def post_proposal(body: Proposal, caller: Emitter, services: Serving) -> Endorsement:
    """Proposes a rule. One that conflicts with an anchor is refused, with status 409."""
    agent = own_agent(services, caller, body.agent_id)
    resolved = services.store.registry.resolve(agent)
    if sum(e.decision == "pending" for e in resolved.status.endorsements.values()) >= MAX_OPEN_ENDORSEMENTS:
        raise BadInputError(f"{agent.id!r} has {MAX_OPEN_ENDORSEMENTS} proposals that wait for a decision already")
    try:
        proposed = endorsing.propose(
            services.masked(body.text),
            resolved.kernel,
            _validator(services, caller.may("operate")),
            proposer=caller.name,
            now=datetime.now(UTC),
            commitment_id=body.commitment_id,
        )
    except AxiomaticViolationError as error:
        _seal_refusal(services, agent, caller.name, body.text, error.anchor_id, error.reason)
        raise
    shown = _step(services, agent, caller.name, None, proposed)
    # An app's key is not told the names of other agents.
    return _receipt(shown, warns=caller.may("read"))


@router.post("/endorsements/{endorsement_id}", response_model_exclude=_ONLY_LISTED)
def post_ruling(endorsement_id: str, body: Ruling, caller: Operator, services: Serving) -> Endorsement:
    """Approves, rejects or stages a proposal. The approver is the key's owner."""
    agent = caller.agent(body.agent_id)
    before, own = _as_seen(services, agent, endorsement_id, body.seen)
    how: dict[str, Any] = {"reason": services.masked(body.reason), "trial_seconds": body.trial_seconds}
    after = endorsing.decide(before, body.decision, approver=caller.name, now=datetime.now(UTC), **how)
    displaces = None if body.seen is None else endorsing.displaced_id(before, own)
    try:
        shown = _step(services, agent, caller.name, before.decision, after, displaces)
    except BadInputError:
        _as_seen(services, agent, endorsement_id, body.seen)
        raise
    return _receipt(shown, warns=shown.decision != "rejected")


@router.get("/endorsements")
def get_endorsements(caller: Reader, services: Serving) -> list[AgentEndorsement]:
    """Oldest first."""
    agents = map(Agent.from_key, services.store.registry.with_rules.current())
    return shown_endorsements(services.store, (agent for agent in agents if agent.tenant == caller.tenant))


@router.post("/compression")
def post_compression(body: Compression, caller: Emitter, services: Serving) -> CompressionCheck:
    """Checks a summary of the agent's context for lost commitments. The result is sealed; the texts are not kept."""
    agent = within_limit(caller, body.agent_id)
    resolved = services.store.registry.resolve(agent)
    guard = CompressionGuard(_encoder(services.store.settings.rule_model))
    report = guard.check(body.context, body.summary, resolved.kernel)
    sealed = CompressionReport.now(agent, kernel=resolved.label, key=caller.name, result=report.model_dump(mode="json"))
    services.store.log.append([sealed])
    return report


@functools.cache
def _encoder(model: str | None) -> Encoder:
    return load_encoder("onnx", model)


@functools.lru_cache(2)
def _validator(services: Services, with_judge: bool) -> RuleValidator:
    """The judge gives operators a second opinion. It is under no budget here, so apps cannot call on it."""
    settings = services.store.settings
    judge = ChatClient(settings.judge) if settings.judge and with_judge else None
    return RuleValidator(_encoder(settings.rule_model), judge)


def _seal_refusal(services: Services, agent: Agent, operator: str, rule: str, anchor_id: str, reason: str) -> None:
    kernel, rule = services.store.registry.resolve(agent).label, endorsing.clean_rule(services.masked(rule))
    refusal = RuleRefused.now(agent, kernel=kernel, operator=operator, rule=rule, anchor_id=anchor_id, reason=reason)
    services.store.log.append([refusal])


def _receipt(shown: AgentEndorsement, *, warns: bool) -> Endorsement:
    """With its warning after the check's reason."""
    reason = f"{shown.check.reason} Warning: {shown.warning}" if warns and shown.warning else shown.check.reason
    return shown.model_copy(update={"check": shown.check.model_copy(update={"reason": reason})})


def _as_seen(
    services: Services, agent: Agent, endorsement_id: str, seen: str | None
) -> tuple[Endorsement, list[Endorsement]]:
    """The endorsement, and all of its agent's."""
    own = services.store.registry.resolve(agent).status.endorsements
    if (found := own.get(endorsement_id)) is None:
        raise BadInputError(f"{agent.id!r} has no endorsement {endorsement_id!r}")
    aspects = endorsement_aspects(endorsing.settle(found, datetime.now(UTC)), own.values())
    require_unchanged(seen, aspects, aspects.keys())
    return found, [*own.values()]


def _step(
    services: Services, agent: Agent, operator: str, follows: str | None, after: Endorsement, seen: str | None = None
) -> AgentEndorsement:
    kernel, fields = services.store.registry.resolve(agent).label, after.model_dump(mode="json")
    step = EndorsementStep.now(agent, kernel=kernel, operator=operator, follows=follows, seen=seen, endorsement=fields)
    if not services.decide(step):
        raise stale()
    stands = next((each for each in shown_endorsements(services.store, [agent]) if each.id == after.id), None)
    if stands is None:
        raise BadInputError(f"endorsement {after.id} is rejected, and too old to be listed any more")
    if (stands.decision, stands.approver) != (after.decision, after.approver):
        raise BadInputError(f"endorsement {after.id} was {stands.decision} by {stands.approver} first")
    return stands
