"""The diffs that go with `unapproved_change` incidents. They quote prompts, so only the ledger holds them."""

import contextlib
from collections.abc import Iterable

from keelwatch.errors import UnavailableError
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import Agent
from keelwatch.server.context import Services
from keelwatch.stream_agents.state.incident import Incident

MOST_DIFFS = 50
"""In one answer, since each takes a few queries. Any other is had by asking for its incident or its release."""


def diffs_of(services: Services, releases: Iterable[tuple[Agent, str]]) -> dict[tuple[Agent, str], str]:
    """For the first MOST_DIFFS of these, as text. One that is not sealed, or cannot be read now, is left out."""
    wanted, found = list(dict.fromkeys(releases))[:MOST_DIFFS], {}
    if wanted and services.history_answers():
        history = ReleaseHistory(services.store.clickhouse)
        with contextlib.suppress(UnavailableError):
            for agent, release in wanted:
                if diff := history.diff(agent, release):
                    found[agent, release] = diff.unified()
    return found


def incident_diffs(services: Services, incidents: Iterable[Incident]) -> dict[str, str]:
    """The same, by the id of each `unapproved_change` among these."""
    changes = {i.id: (i.agent, i.release) for i in incidents if i.kind == "unapproved_change" and i.release}
    found = diffs_of(services, changes.values())
    return {incident: found[release] for incident, release in changes.items() if release in found}
