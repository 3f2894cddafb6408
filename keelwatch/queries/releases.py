"""An agent's releases as the sealed history has them: what each ran on, what it answered, and what changed."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import cast

from keelwatch.queries.history import HAPPENED, SealedHistory
from keelwatch.queries.release_diffs import ReleaseContents, ReleaseDiff, diff_of
from keelwatch.records.base import Agent, Model
from keelwatch.records.releases import Release, ReleaseReport
from keelwatch.records.tool_definitions import by_name
from keelwatch.records.wire import decode_header
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.sinks.tables import AGENT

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
        rows = self._clickhouse.rows(
            f"SELECT name FROM (SELECT {_RELEASE} AS name, true AS named, received, seq FROM findings "
            f"WHERE {AGENT} AND kind = 'release' AND has(JSONExtract(record, 'event_ids', 'Array(String)'), "
            "{id:String}) UNION ALL SELECT CAST(ifNull(release, '') AS String), false, received, seq FROM "
            f"(SELECT * FROM score_rows WHERE {AGENT} AND event_id = {{id:String}} ORDER BY seq LIMIT 1)) "
            "ORDER BY named DESC, received DESC, seq DESC LIMIT 1",
            tenant=agent.tenant,
            agent=agent.id,
            id=event_id,
        )
        return self.latest(agent).get(rows[0][0]) if rows else None


def _ancestors(release: Release, releases: Mapping[str, Release]) -> Iterator[Release]:
    """Nearest first."""
    while (earlier := releases.get(release.predecessor or "")) and earlier.number < release.number:
        yield (release := earlier)
