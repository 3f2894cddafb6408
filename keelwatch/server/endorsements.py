"""Endorsements as people are shown them: with what each replaces, its mark, and a doubt about its agent's name."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime

from keelwatch.identity.endorsement import Endorsement, displaced, displaced_id, settle
from keelwatch.records.base import Agent
from keelwatch.records.state_marks import Aspect, Aspects, mark_of
from keelwatch.server.releases import has_reported
from keelwatch.stream_agents.store import Store


class AgentEndorsement(Endorsement):
    """An endorsement, with the agent that it is for."""

    agent_id: str
    former: str | None
    """The commitment as it read before this rule. Null for a new one."""
    warning: str | None
    mark: str
    """Names this state. A decision that gives it as `seen` does nothing to another."""


def shown_endorsements(store: Store, agents: Iterable[Agent]) -> list[AgentEndorsement]:
    """Oldest first."""
    now, found = datetime.now(UTC), []
    for agent, resolved in store.registry.resolve_all(agents).items():
        own = [settle(each, now) for each in resolved.status.endorsements.values()]
        warning = _doubt_of(store, agent) if own else None
        for each in own:
            earlier, loaded = displaced(each, own), resolved.profile.kernel.commitment(each.target)
            # A commitment that is inherited is not in the agent's own kernel.
            loaded = loaded or (None if each.effective_at else resolved.kernel.commitment(each.target))
            former = earlier.rule_text if earlier else loaded.statement if loaded else None
            mark = mark_of(endorsement_aspects(each, own))
            found.append(AgentEndorsement(**dict(each), agent_id=agent.id, former=former, warning=warning, mark=mark))
    return sorted(found, key=lambda endorsement: endorsement.proposed_at)


def endorsement_aspects(endorsement: Endorsement, own: Iterable[Endorsement]) -> Aspects:
    own = [*own]
    earlier, why = displaced(endorsement, own), f": {endorsement.reason}" * bool(endorsement.reason)
    decided = f"the rule was {endorsement.decision.replace('staged', 'put on trial')} by {endorsement.approver}{why}"
    replaced = f"another rule has set its commitment: {earlier.rule_text}" if earlier else "its commitment has changed"
    return {
        "decision": Aspect(endorsement.decision, decided),
        "commitment": Aspect(displaced_id(endorsement, own), replaced),
    }


def _doubt_of(store: Store, agent: Agent) -> str | None:
    """A rule may come before its agent's first event, so a name that nothing else knows is not refused."""
    if has_reported(store, agent) or store.probes.past(agent).has_handler():
        return None
    others = [each.id for each in store.registry.agents() if each.tenant == agent.tenant and each != agent]
    near = (
        name for name in difflib.get_close_matches(agent.id, others) if has_reported(store, Agent(agent.tenant, name))
    )
    hint = f"Did you mean {name!r}?" if (name := next(near, None)) else "Check the name, unless it is new."
    return f"No agent named {agent.id!r} has reported, so this rule may bind nobody. {hint}"
