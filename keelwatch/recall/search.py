"""Finds earlier tool calls: by words, by meaning, and along the links between calls."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from keelwatch.provenance.keys import Keys
from keelwatch.queries.history import SealedHistory
from keelwatch.recall import cues as recall_cues
from keelwatch.recall.cues import Cue
from keelwatch.recall.index import CallFilter, CallIndex, IndexedCall
from keelwatch.recall.synonyms import thesaurus_for
from keelwatch.recall.terms import Term, entities_in, plain, result_of, stems_of, terms_of, value_of, words_in
from keelwatch.records.base import Body, Text
from keelwatch.records.event import Name
from keelwatch.records.plain import uncut
from keelwatch.settings import EncoderSettings
from keelwatch.sinks import authentic
from keelwatch.sinks.clickhouse.connection import ClickHouse

QUERY_CHARS, SHOWN_CHARS, MOST_CALLS = 10_000, 2_000, 1_000

_SEEDS, _SPARE = 5, 20
_CLOSE = 0.8
"""If the answer is full of calls with this share of the best score, links would hardly change it."""
_NEIGHBOUR_SHARES = (0.4, 0.2)
"""Of a call's activation, what reaches the next call in its conversation, and the one after."""
_ENTITY_SHARE, _CALLS_AN_ENTITY = 0.5, 8
_REASONS = {
    "word": "words",
    "argument": "words",
    "entity": "names",
    "value": "same arguments",
    "tool": "same tool",
    "conversation": "same conversation",
}

Arguments = Annotated[Any, BeforeValidator(uncut)]


class ComingCall(Body):
    """A tool call that is about to be made."""

    tool: Name
    arguments: Arguments = None
    conversation_id: Name | None = None


class RecallQuery(Body):
    """What to search earlier tool calls by, and which of them."""

    query: str | None = Field(default=None, max_length=QUERY_CHARS, description="Words, in any order.")
    similar: Arguments = Field(default=None, description="A call's arguments.")
    context: ComingCall | None = Field(default=None, description="A call that is about to be made.")
    tool: Name | None = None
    conversation_id: Name | None = None
    agent_id: Name | None = None
    limit: int = Field(default=10, ge=1, le=MOST_CALLS)

    @property
    def has_cues(self) -> bool:
        return bool((self.query or "").strip() or self.similar is not None or self.context)


class _Link(NamedTuple):
    strength: float
    seed: IndexedCall
    entity: int | None
    """None between neighbours in a conversation."""


@dataclass(frozen=True)
class Ranking:
    """The calls that match a question, best first, with what it takes to say how well and why."""

    calls: Sequence[IndexedCall] = ()
    scores: Mapping[int, float] = field(default_factory=dict)
    cues: Sequence[Cue] = ()
    terms: Mapping[int, tuple[int, float]] = field(default_factory=dict)
    links: Mapping[int, _Link] = field(default_factory=dict)

    def why(self, call: IndexedCall, text: Text) -> list[str]:
        return _why(call, text, self.cues, self.terms, self.links.get(call.call))


def recall(
    clickhouse: ClickHouse, keys: Keys, encoder: EncoderSettings, tenant: str, question: RecallQuery
) -> list[dict[str, Any]]:
    """Best first. With nothing to rank by, the latest first."""
    index = CallIndex(clickhouse)
    among = CallFilter(tenant, question.agent_id, question.conversation_id, question.tool)
    if not question.has_cues:
        latest = index.latest(among, None, question.limit).rows
        return [_shown(call, text, None, []) for call, text in with_text(clickhouse, keys, tenant, latest)]
    ranking = ranked(index, encoder, among, question, question.limit)
    return [
        _shown(call, text, ranking.scores[call.call], ranking.why(call, text))
        for call, text in with_text(clickhouse, keys, tenant, ranking.calls)
    ]


def ranked(index: CallIndex, encoder: EncoderSettings, among: CallFilter, question: RecallQuery, limit: int) -> Ranking:
    tenant = among.tenant
    if not (size := index.size(tenant)):
        return Ranking()
    cues = _cues(question, encoder)
    asked = {term.number for cue in cues for term in (cue.term, *cue.near)}
    terms, full = recall_cues.weigh(cues, index.frequencies(tenant, asked), size)
    if not (direct := terms and index.best(among, terms, limit + _SPARE)):
        return Ranking()
    matched, worths = index.calls(among, direct), list(direct.values())
    top, least = worths[0], worths[limit - 1] if len(worths) >= limit else 0
    seeds = {call.call: call for call in matched[:_SEEDS]}
    links = _links(index, tenant, seeds, direct) if seeds and least < _CLOSE * top else {}
    links = {call: link for call, link in links.items() if direct.get(call, 0) < top}
    # A link closes part of the distance to the best match, so no linked call passes that.
    scores = direct | {
        call: direct.get(call, 0) + (1 - direct.get(call, 0) / top) * link.strength for call, link in links.items()
    }
    linked = [call for call in links if call not in direct and scores[call] > least]
    found = matched + (index.calls(among, linked) if linked else [])
    found.sort(key=lambda call: (round(scores[call.call], 4), call.time, call.offset), reverse=True)
    return Ranking(found[:limit], {call: round(score / full, 4) for call, score in scores.items()}, cues, terms, links)


def _cues(question: RecallQuery, encoder: EncoderSettings) -> list[Cue]:
    cues = []
    if question.query:
        cues += recall_cues.of_query(question.query, thesaurus_for(encoder))
    if question.similar is not None:
        cues += recall_cues.of_similar(_parsed(question.similar), thesaurus_for(encoder))
    if coming := question.context:
        cues += recall_cues.of_coming(coming.tool, _parsed(coming.arguments), coming.conversation_id)
    return list({cue.term: cue for cue in cues}.values())


def _parsed(arguments: Any) -> Any:
    """Models give arguments as JSON in a string."""
    return value_of(arguments) if isinstance(arguments, str) else arguments


def _links(
    index: CallIndex, tenant: str, seeds: Mapping[int, IndexedCall], direct: Mapping[int, float]
) -> dict[int, _Link]:
    """The strongest link that reaches each call from one of the best matches."""
    offers: dict[int, list[_Link]] = defaultdict(list)
    for seed, run in index.neighbours(tenant, list(seeds.values()), len(_NEIGHBOUR_SHARES)):
        for place, call in enumerate(run):
            if distance := abs(place - run.index(seed)):
                offers[call].append(_Link(direct[seed] * _NEIGHBOUR_SHARES[distance - 1], seeds[seed], None))
    entities = {entity for seed in seeds.values() for entity in seed.entities}
    for entity, count, calls in index.naming(tenant, entities, _CALLS_AN_ENTITY) if entities else ():
        # What many calls name says little about any two of them.
        share = _ENTITY_SHARE / math.log2(max(count, 2)) ** 0.5
        for source in (seed for seed in seeds.values() if entity in seed.entities):
            for call in set(calls) - {source.call}:
                offers[call].append(_Link(direct[source.call] * share, source, entity))
    return {call: max(links, key=lambda link: link.strength) for call, links in offers.items()}


def with_text(
    clickhouse: ClickHouse, keys: Keys, tenant: str, calls: Sequence[IndexedCall]
) -> Iterator[tuple[IndexedCall, Text]]:
    """What is shown is the sealed text, so a call that is being erased is left out."""
    texts = SealedHistory(clickhouse).texts([(tenant, call.agent_id, call.id) for call in calls])
    sealed = {text.commitment(): text for text in texts.values()}
    # A redaction leaves a call's arguments and result as they were, under another commitment.
    others = [(tenant, call.agent_id, call.id) for call in calls if call.commitment not in sealed]
    for _, event in authentic.events(clickhouse, others, keys):
        if event.commitment and event.text:
            sealed[event.commitment] = event.text
    return ((call, sealed[call.commitment]) for call in calls if call.commitment in sealed)


def _why(
    call: IndexedCall, text: Text, cues: Sequence[Cue], terms: Mapping[int, tuple[int, float]], link: _Link | None
) -> list[str]:
    arguments, result = value_of(text.request), result_of(text)
    own, _ = terms_of(call.tool, call.conversation_id, arguments, result)
    content = f"{call.tool}\n{plain(arguments)}\n{plain(result)}"
    reasons: dict[str, list[str]] = defaultdict(list)
    for cue in cues:
        if cue.term.number in own:
            reasons[_REASONS[cue.term.kind]].append(cue.shown)
        elif near := [term for term in cue.near if term.number in own and term.number in terms]:
            words = words_in(content)
            spelling = dict(zip(stems_of(words), words, strict=True))
            closest = max(near, key=cue.near.__getitem__).text
            reasons["meaning"].append(f"{spelling.get(closest, closest)} for {cue.shown}")
    why = [f"{reason}: {', '.join(dict.fromkeys(parts))}" for reason, parts in reasons.items()]
    if link and link.entity is None:
        why.append(f"linked: near {link.seed.id} in its conversation")
    elif link:
        shared = (name for name in entities_in(content) if Term("entity", name).number == link.entity)
        why.append(f"linked: shares {next(shared, 'an entity')} with {link.seed.id}")
    return why


def _shown(call: IndexedCall, text: Text, score: float | None, why: list[str]) -> dict[str, Any]:
    return {
        "id": call.id,
        "time": call.time.isoformat(),
        "agent_id": call.agent_id,
        "conversation_id": call.conversation_id or None,
        "tool": call.tool,
        "arguments": value_of(text.request) if text.request else None,
        "result": text.response if len(text.response) <= SHOWN_CHARS else text.response[: SHOWN_CHARS - 1] + "…",
        "status": call.status,
        "score": score,
        "why": why,
    }
