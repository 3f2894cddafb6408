"""An agent's releases as the sealed history has them: what each ran on, what it answered, and what changed."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import cast

from keelwatch.provenance.attribution import APPROVING_KINDS
from keelwatch.queries.history import HAPPENED, SealedHistory
from keelwatch.queries.release_diffs import ReleaseContents, ReleaseDiff, diff_of
from keelwatch.records.base import Agent, Model
from keelwatch.records.releases import Release, ReleaseReport
from keelwatch.records.tool_definitions import by_name
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT, AGENTS, KEY_LIST, KEYS, EventKey, look_up

_VERSIONS = 5
_RELEASE = "JSONExtractString(record, 'release')"
_REVISION = "JSONExtractUInt(record, 'revision')"
_REVISIONS = f"finding_rows WHERE {AGENT} AND kind = 'release'"


class ReleaseSummary(Model):
    """A release as it stands, with its latest report and the events that it answered."""

    release: Release
    report: ReleaseReport | None = None
    events: int = 0
    first_event: datetime | None = None
    last_event: datetime | None = None
    versions: tuple[str, ...] = ()
    """The latest few labels that it ran under, oldest first."""


class ReleaseHistory:
    """Looks up sealed releases. Like `SealedHistory`, it trusts the tables."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse, self._history = clickhouse, SealedHistory(clickhouse)

    def of(self, agent: Agent) -> list[ReleaseSummary]:
        """Oldest first."""
        if not (releases := self.latest(agent)):
            return []
        reports = self._clickhouse.rows(
            f"SELECT {_RELEASE} AS id_of, record FROM finding_rows WHERE {AGENT} AND kind = 'release_report' "
            "ORDER BY JSONExtractUInt(record, 'events') DESC, received DESC, seq DESC LIMIT 1 BY id_of",
            tenant=agent.tenant,
            agent=agent.id,
        )
        traffic = self._clickhouse.dicts(
            "SELECT release, sum(n) AS events, min(first) AS first_event, max(last) AS last_event, "
            "arrayMap(each -> each.2, arraySlice(arraySort(groupArrayIf((last, assumeNotNull(version)), "
            f"version IS NOT NULL)), -{_VERSIONS})) AS versions FROM ("
            f"SELECT release, version, count() AS n, min({HAPPENED}) AS first, max({HAPPENED}) AS last FROM scores "
            f"WHERE {AGENT} GROUP BY release, version) GROUP BY release",
            tenant=agent.tenant,
            agent=agent.id,
        )
        reported = {name: cast(ReleaseReport, decode_header(record)) for name, record in reports}
        answered = {row.pop("release"): row for row in traffic}
        return [
            ReleaseSummary(release=release, report=reported.get(name), **answered.get(name, {}))
            for name, release in releases.items()
        ]

    def latest(self, agent: Agent) -> dict[str, Release]:
        """The latest revision of each release, by its id, oldest first. Unlike `of`, it reads no events."""
        sql = f"SELECT record FROM {_REVISIONS} ORDER BY {_REVISION} DESC, seq LIMIT 1 BY {_RELEASE}"
        rows = self._clickhouse.rows(sql, tenant=agent.tenant, agent=agent.id)
        releases = (cast(Release, decode_header(record)) for (record,) in rows)
        return {release.release: release for release in sorted(releases, key=lambda release: release.number)}

    def contents(self, agent: Agent, release_ids: Collection[str]) -> dict[str, ReleaseContents]:
        """For each of these ids, also one that is unknown."""
        contents = {name: ReleaseContents() for name in release_ids}
        rows = self._clickhouse.rows(
            f"SELECT {_RELEASE}, id, chain, seq FROM {_REVISIONS} AND JSONExtractString(record, 'commitment') != '' "
            f"ORDER BY {_REVISION}, seq LIMIT 1 BY id",
            tenant=agent.tenant,
            agent=agent.id,
        )
        rows = [row for row in rows if row[0] in contents]
        texts = self._history.texts([(*agent, row[1]) for row in rows])
        for name, _, chain, seq in rows:
            if (text := texts.get((chain, seq))) is None:
                contents[name].erased = True
                continue
            details = json.loads(text.details)
            if details.get("template") is not None:
                contents[name].template = details["template"]
            contents[name].tool_definitions |= by_name(details.get("tool_definitions") or ())
        return contents

    def diff(self, agent: Agent, release_id: str) -> ReleaseDiff | None:
        """Against its predecessor. None if it has none, or is not sealed yet."""
        releases = self.latest(agent)
        if not (after := releases.get(release_id)) or not (before := releases.get(after.predecessor or "")):
            return None
        contents = self.contents(agent, [before.release, after.release])
        old = contents[before.release]
        # A tool that was not offered while the predecessor ran is stored with an earlier release.
        if absent := (before.tools or {}).keys() & (after.tools or {}).keys() - old.tool_definitions.keys():
            holders = defaultdict(list)
            for earlier in _ancestors(before, releases):
                for name in absent & (earlier.tools or {}).keys():
                    if (earlier.tools or {})[name] == (before.tools or {})[name]:
                        holders[earlier.release].append(name)
            for holder, held in self.contents(agent, holders).items():
                found = {name: held.tool_definitions[name] for name in holders[holder] if name in held.tool_definitions}
                old.tool_definitions = found | old.tool_definitions
        return diff_of(before, old, after, contents[after.release])

    def answered(self, agent: Agent, event_id: str) -> Release | None:
        """The release that gave this event's answer. None if it was not scored, or not told apart."""
        behind = (release for release, _, _ in self._revisions_behind([(*agent, event_id)]))
        return max(behind, key=lambda release: release.revision, default=None)

    def places_behind(self, events: Sequence[EventKey]) -> list[tuple[str, int, EventKey | None]]:
        """The chain and number of each revision of these events' releases, and of the approvals that those name.

        A revision comes with its key if its text may be shown to whoever sees these events.
        """
        revisions, own = self._revisions_behind(events), set(events)
        approvals = ((*each.agent, each.approval) for each, _, _ in revisions if each.approval)
        sql = f"SELECT chain, seq, NULL FROM finding_rows WHERE kind IN {APPROVING_KINDS} AND {KEYS}"
        places = look_up(self._clickhouse, sql, approvals)
        # A tool that is defined anew for each request may hold what is its user's, such as their accounts.
        varying = {(each.agent, each.release) for each, _, _ in revisions if not all((each.tools or {}).values())}
        for each, chain, seq in revisions:
            is_shown = (each.agent, each.release) not in varying or (*each.agent, each.event_id) in own
            places.append((chain, seq, (*each.agent, each.id) if is_shown else None))
        return places

    def _revisions_behind(self, events: Sequence[EventKey]) -> list[tuple[Release, str, int]]:
        """Each with its chain and number. As in the view `scores`, a release that names an event outranks its score."""
        sql = (
            "SELECT tenant, agent_id, event_id, release FROM score_rows "
            f"WHERE (tenant, agent_id, event_id) IN {KEY_LIST} "
            "ORDER BY received, seq LIMIT 1 BY tenant, agent_id, event_id"
        )
        answered = {row[:3]: row[3] for row in look_up(self._clickhouse, sql, events)}
        sql = (
            f"SELECT record, chain, seq FROM finding_rows WHERE kind = 'release' AND {AGENTS} "
            "ORDER BY received, seq LIMIT 1 BY tenant, agent_id, id"
        )
        rows = look_up(self._clickhouse, sql, (key[:2] for key in events))
        revisions = [(cast(Release, decode_header(record)), chain, seq) for record, chain, seq in rows]
        answered |= {(*each.agent, name): each.release for each, _, _ in revisions for name in each.event_ids}
        wanted = {(key[:2], answered.get(key)) for key in events}
        return [(each, chain, seq) for each, chain, seq in revisions if (each.agent, each.release) in wanted]


def _ancestors(release: Release, releases: Mapping[str, Release]) -> Iterator[Release]:
    """Nearest first."""
    while (earlier := releases.get(release.predecessor or "")) and earlier.number < release.number:
        yield (release := earlier)
