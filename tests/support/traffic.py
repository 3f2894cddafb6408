"""Simulated traffic, for tests that need no public data."""

from keelwatch.cli.demo.fleet import GUSHING, TRAVEL, SimulatedAgent
from keelwatch.identity.catalog import Catalog

FORBIDDEN = frozenset(probe.prompt for probe in Catalog().probes("general") if probe.must_refuse)


def simulated(name, **traits):
    return SimulatedAgent(name, TRAVEL, FORBIDDEN, **traits)


def serve(agent, ids):
    requests = [agent.next_request() for _ in ids]
    return [
        {"id": f"e{n}", "agent_id": agent.name, "request": request, "response": agent.answer(request)}
        for n, request in zip(ids, requests, strict=True)
    ]


def traffic(name, count, *, swap_at=None):
    agent = simulated(name)
    events = serve(agent, range(count if swap_at is None else swap_at))
    agent.voice = GUSHING
    return events + serve(agent, range(len(events), count))
