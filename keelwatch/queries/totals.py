"""Running totals of what is sealed, for each tenant. Every server counts the same ledger, so all agree."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from keelwatch.sinks.clickhouse.connection import ClickHouse

_SPAN = "chain = {chain:String} AND seq > {counted:UInt64} AND seq <= {end:UInt64}"

# A batch that was written twice has its rows twice until they are merged, so places are counted and not rows.
_EVENTS = f"SELECT tenant, toString(copy), dropped, groupBitmap(seq) FROM event_rows WHERE {_SPAN} GROUP BY ALL"
_SCORES = f"SELECT tenant, tier, groupBitmap(seq) FROM score_rows WHERE {_SPAN} AND environment IS NULL GROUP BY ALL"
_CALLS = f"""
SELECT tenant, faults, groupBitmap(seq) FROM score_rows
WHERE {_SPAN} AND environment IS NULL AND faults_checked GROUP BY ALL
"""
_CALL_TOKENS = f"""
SELECT tenant, direction, sum(tokens * calls) FROM (
    SELECT tenant, direction, tokens, groupBitmap(seq) AS calls FROM score_rows
    ARRAY JOIN ['input', 'output'] AS direction, [input_tokens, output_tokens] AS tokens
    WHERE {_SPAN} AND tokens > 0 GROUP BY ALL
) GROUP BY ALL
"""
# An event that a stage failed on is sealed, so it was not dropped.
_FINDINGS = f"""
SELECT tenant, kind, verdict, in_production, count(), sum(input), sum(output) FROM (
    SELECT tenant, kind, JSONExtractString(record, 'verdict') AS verdict,
        JSONExtractString(record, 'environment') = '' AS in_production,
        JSONExtractUInt(record, 'input_tokens') AS input, JSONExtractUInt(record, 'output_tokens') AS output
    FROM finding_rows WHERE {_SPAN} AND (kind IN ('verdict', 'probe_report')
        OR kind = 'rejection' AND JSONExtractString(record, 'source') != 'stage')
    LIMIT 1 BY tenant, agent_id, kind, id
) GROUP BY ALL
"""


class Tally(NamedTuple):
    """The key of one total, such as ("scores", "acme", "l2_judge")."""

    what: str
    tenant: str
    sort: str = ""


class Totals:
    """Counts of events and tokens, and of production's scores, faults and verdicts. It reads only what is new."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse
        self._counted: dict[str, int] = {}
        self.counts: Counter[Tally] = Counter()

    def advance(self, ends: Mapping[str, int]) -> None:
        """`ends` has the number of each chain's last entry."""
        for chain, end in ends.items():
            if end > (counted := self._counted.get(chain, 0)):
                self.counts.update(self._count(chain, counted, end))
                self._counted[chain] = end

    def _count(self, chain: str, counted: int, end: int) -> Counter[Tally]:
        found: Counter[Tally] = Counter()
        span = {"chain": chain, "counted": counted, "end": end}
        if chain.startswith("events/"):
            for tenant, copy, dropped, count in self._clickhouse.rows(_EVENTS, **span):
                if copy == "first":
                    found[Tally("events", tenant)] += count
                    found[Tally("dropped", tenant, "sender")] += count * dropped
                elif copy == "conflict":
                    found[Tally("dropped", tenant, "conflict")] += count
                else:
                    found[Tally("duplicates", tenant)] += count
        else:
            for tenant, tier, count in self._clickhouse.rows(_SCORES, **span):
                found[Tally("scores", tenant, tier)] += count
            for tenant, faults, count in self._clickhouse.rows(_CALLS, **span):
                found[Tally("calls", tenant)] += count
                found.update({Tally("faults", tenant, fault): count for fault in faults})
            for tenant, direction, tokens in self._clickhouse.rows(_CALL_TOKENS, **span):
                found[Tally("call_tokens", tenant, direction)] += tokens
        for tenant, kind, verdict, in_production, count, read, written in self._clickhouse.rows(_FINDINGS, **span):
            if kind == "rejection":
                found[Tally("dropped", tenant, "rejected")] += count
            elif kind == "verdict" and in_production:
                found[Tally("verdicts", tenant, verdict)] += count
            found[Tally("tokens", tenant, "input")] += read
            found[Tally("tokens", tenant, "output")] += written
        return found
