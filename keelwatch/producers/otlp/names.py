"""Whose a call is: its agent, that agent's parent, its conversation and its user, from the spans of its trace."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from keelwatch import limits
from keelwatch.producers.otlp import dialects
from keelwatch.producers.otlp.exchange import first
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json
from keelwatch.records.plain import plain_text

_DEEPEST, _COMPARED = 128, 256
_AGENT_ID, _AGENT_NAME = "gen_ai.agent.id", (common.AGENT, "agent.name")
_CONVERSATION = (common.CONVERSATION, "session.id")
_USER = (common.USER, "enduser.id")
_SCRUBBED = "[Scrubbed due to"
"""What Logfire puts in the place of a value that looks secret. It is the same for everybody."""

_GENERATED = re.compile(r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|^asst_|^[0-9]{9}|[0-9a-f]{16}", re.I)
_HEX, _TOKEN = re.compile(r"(?=.*[0-9])[0-9a-f]{8,}", re.I), re.compile(r"[A-Za-z0-9]{10,}")
_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")


class Names(NamedTuple):
    """The fields of an event that may come from other spans than its own."""

    agent_id: str | None = None
    parent_id: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None

    def known(self) -> set[str]:
        return {field for field, value in zip(self._fields, self, strict=True) if value}

    def before(self, other: "Names") -> "Names":
        """These, and the other's where these have none."""
        return Names(*(own or theirs for own, theirs in zip(self, other, strict=True)))


class SpanNode(NamedTuple):
    """What a span passes on to those below it. It holds none of the span's text."""

    parent_id: str = ""
    agent: str | None = None
    agent_key: str | None = None
    """The agent's random id, which names it only for want of a name."""
    conversation: str | None = None
    user: str | None = None
    handoff: tuple[str, str] | None = None
    start: int = 0
    end: int = 0
    kind: dialects.SpanKind | None = None
    has_messages: bool = False
    is_top: bool = False
    """No span above it will come."""
    has_remote_parent: bool = False

    @property
    def is_named(self) -> bool:
        return bool(self.agent or self.agent_key or self.conversation or self.handoff)

    @property
    def is_call(self) -> bool:
        return self.kind in ("model", "tool")


class CallSite(NamedTuple):
    """Where in its trace a call was made, and what names it if no span above does."""

    trace_id: str
    span_id: str
    own: SpanNode
    resource: SpanNode
    service: str


def is_random(agent_id: str) -> bool:
    """Whether it was generated, as a UUID, hex or `asst_…` is, and not chosen by a person."""
    if _GENERATED.search(agent_id) or _HEX.fullmatch(agent_id):
        return True
    # Words are longer than the runs of one kind of character in a token.
    tokens = (token for token in _TOKEN.findall(agent_id) if not (token.isalpha() and token[1:].islower()))
    return any(len(token) < 2.7 * len(_RUNS.findall(token)) for token in tokens)


def name_in(attributes: Json, *names: str) -> str | None:
    """One character too long is enough for intake to refuse it."""
    value = first(attributes, *names)
    name = "" if value is None else plain_text(str(value).strip()[: limits.NAME_CHARS + 1])
    return None if name.startswith(_SCRUBBED) else name or None


def names_in(attributes: Json) -> SpanNode:
    agent_id = name_in(attributes, _AGENT_ID)
    key = agent_id if agent_id and is_random(agent_id) else None
    agent = (None if key else agent_id) or name_in(attributes, *_AGENT_NAME)
    return SpanNode("", agent, key, name_in(attributes, *_CONVERSATION), name_in(attributes, *_USER))


def node_of(span: Span) -> SpanNode:
    attributes, kind = span.attributes, dialects.span_kind(span.attributes)
    pair = attributes.get(common.HANDOFF)
    giver, taker = (name_in({"": name}, "") for name in pair) if isinstance(pair, list) and len(pair) == 2 else ("", "")
    return names_in(attributes)._replace(
        parent_id=span.parent_id,
        handoff=(giver, taker) if giver and taker else None,
        start=span.start,
        end=span.end,
        kind=kind,
        has_messages=kind == "opening" or (kind == "model" and dialects.has_messages(span)),
        is_top=span.is_top or not span.parent_id,
        has_remote_parent=span.has_remote_parent,
    )


class Outline:
    """The spans of one trace that are known so far, as a tree that may have gaps."""

    def __init__(self, nodes: Mapping[str, SpanNode] | None = None) -> None:
        self.nodes: dict[str, SpanNode] = {}
        self._children: dict[str, list[str]] = defaultdict(list)
        self._named: list[str] = []
        self._agents_by_key: dict[str, str] = {}
        self._first_handoffs: dict[str, tuple[int, str | None]] = {}
        """For each agent, when it first gave or took the run, and from whom if it took it."""
        self.update(nodes or {})

    def update(self, nodes: Mapping[str, SpanNode]) -> None:
        for span_id, node in nodes.items():
            if span_id not in self.nodes:
                self._children[node.parent_id].append(span_id)
                self._named += [span_id] * (node.is_named and not node.is_call)
            self.nodes[span_id] = node
            if node.agent and node.agent_key:
                self._agents_by_key[node.agent_key] = node.agent
            if node.handoff:
                giver, taker = node.handoff
                for agent, handoff in ((giver, (node.start, None)), (taker, (node.start, giver))):
                    if agent not in self._first_handoffs or handoff[0] < self._first_handoffs[agent][0]:
                        self._first_handoffs[agent] = handoff

    def lineage(self, span_id: str) -> list[str]:
        """The span and its ancestors. The last may not have come."""
        ids = [span_id]
        while (node := self.nodes.get(ids[-1])) and node.parent_id and len(ids) < _DEEPEST:
            ids.append(node.parent_id)
        return ids

    def above(self, span_id: str) -> list[SpanNode]:
        """The nodes of its lineage that have come."""
        return [node for each in self.lineage(span_id) if (node := self.nodes.get(each))]

    def is_whole_above(self, span_id: str) -> bool:
        nodes = self.above(span_id)
        return bool(nodes) and (nodes[-1].is_top or len(nodes) == _DEEPEST)

    def has_messages_below(self, span_id: str) -> bool:
        seen, due = {span_id}, [span_id]
        while due:
            for child in self._children.get(due.pop(), ()):
                if self.nodes[child].has_messages:
                    return True
                due += [child] * (child not in seen)
                seen.add(child)
        return False

    def end_of_the_asking(self, span_id: str) -> int:
        """For a tool that ran while the model was still streaming: when that call ended. Else 0."""
        if not (tool := self.nodes.get(span_id)) or tool.kind != "tool" or not tool.parent_id:
            return 0
        around = map(self.nodes.get, (tool.parent_id, *self._children[tool.parent_id][:_COMPARED]))
        return max((n.end for n in around if n and n.kind == "model" and n.start <= tool.start < n.end), default=0)

    def found_for(self, site: CallSite) -> Names:
        """What the call's span, its ancestors and its resource say. A random id is not yet taken for a name."""
        return self._names([site.own, *self.above(site.span_id), site.resource], with_keys=False)

    def names_of(self, site: CallSite, *, guess: bool = False) -> Names:
        """With `guess`, the spans around the call stand in for ancestors that never came."""
        nodes = [site.own, *self.above(site.span_id)]
        if guess and site.span_id and not self.is_whole_above(site.span_id):
            nodes += self._stand_ins(nodes[-1])
        return self._names([*nodes, site.resource], with_keys=True).before(Names(site.service))

    def _names(self, nodes: list[SpanNode], *, with_keys: bool) -> Names:
        named = (node.agent or self._agents_by_key.get(node.agent_key or "", node.agent_key) for node in nodes)
        agents = list(dict.fromkeys(filter(None, named)))
        if agents and not with_keys and any(node.agent_key == agents[0] for node in nodes):
            agents = []
        giver = self._first_handoffs.get(agents[0], (0, None))[1] if agents else None
        return Names(
            agents[0] if agents else None,
            giver or next(iter(agents[1:]), None),
            next((node.conversation for node in nodes if node.conversation), None),
            next((node.user for node in nodes if node.user), None),
        )

    def _stand_ins(self, top: SpanNode) -> Iterator[SpanNode]:
        """What the calls beside it agree on, and then the named spans that ran all the while, if they are nested."""
        siblings = (self.nodes[each] for each in islice(self._children.get(top.parent_id, ()), _COMPARED))
        calls = [node for node in siblings if node.is_call and top.parent_id]
        yield SpanNode(
            agent=_agreed(node.agent for node in calls),
            conversation=_agreed(node.conversation for node in calls),
            user=_agreed(node.user for node in calls),
        )
        recent = ((self.nodes[each], each) for each in self._named[-_COMPARED:])
        around = {each: node for node, each in recent if node.start <= top.start < top.end <= node.end}
        if innermost := max(around, key=lambda each: len(self.lineage(each)), default=None):
            yield from self.above(innermost) if around.keys() <= set(self.lineage(innermost)) else ()


def _agreed(values: Iterable[str | None]) -> str | None:
    stated = set(filter(None, values))
    return stated.pop() if len(stated) == 1 else None
