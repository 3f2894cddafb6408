"""Reports of calls, filed so that the other report of the same call is found at once."""

from collections.abc import Iterable, Iterator

from keelwatch.provenance.call_keys import CallKey
from keelwatch.queries.reported_calls import CallReport

DIRECT, OTLP, REPLAY = "direct", "otlp", "replay"

MOST_ALIKE = 500
"""Only a server that gives all its replies one id, or an app that repeats one call, has more."""

Way = tuple[str, str]
"""How a report came, and the digest of its tracer."""


def route_of(source: str) -> str:
    """An SDK may send over HTTP or Kafka, and its spool may go from one to the other."""
    return OTLP if source == OTLP else REPLAY if source.startswith(REPLAY) else DIRECT


def name_of(report: CallReport) -> tuple[str, ...]:
    """What a redelivery has in common with it."""
    return *(report.reported_as or (report.agent_id, report.id)), report.call_key


class CallIndex:
    """Some reports of one tenant's calls."""

    def __init__(self, reports: Iterable[CallReport] = ()) -> None:
        self.reports: dict[tuple[str, ...], CallReport] = {}
        """By `name_of`."""
        self.aliases: set[frozenset[str]] = set()
        """Pairs of names under which one call was reported."""
        self.also_direct: set[str] = set()
        """The agents, as OTLP names them, whose calls an SDK reports too."""
        self._firsts: dict[str, dict[Way, list[CallReport]]] = {}
        self._copied: set[tuple[str, str, Way]] = set()
        for report in reports:
            self.add(report)

    def add(self, report: CallReport) -> None:
        if (name := name_of(report)) in self.reports:
            return
        self.reports[name], key = report, CallKey.parse(report.call_key)
        way = route_of(report.source), key.tracer
        if not report.reported_as:
            for digest in filter(None, (key.response, key.whole)):
                self._firsts.setdefault(digest, {}).setdefault(way, []).append(report)
            return
        self._copied.add((report.agent_id, report.id, way))
        self.aliases.add(frozenset((report.agent_id, report.reported_as[0])))
        if {way[0], report.first_route} == {DIRECT, OTLP}:
            self.also_direct.add(report.reported_as[0] if way[0] == OTLP else report.agent_id)

    def firsts(self, digest: str, but: Way | None = None) -> Iterator[CallReport]:
        """The reports that count and have this digest, of each way the latest first."""
        for way, reports in self._firsts.get(digest, {}).items():
            if way != but:
                yield from reports[: -MOST_ALIKE - 1 : -1]

    def count(self, digest: str) -> int:
        return sum(map(len, self._firsts.get(digest, {}).values()))

    def has_copy(self, report: CallReport, way: Way) -> bool:
        return (report.agent_id, report.id, way) in self._copied
