"""Pairs the two sides' answers by request, and says which pairs are not independent of each other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from keelwatch.compare.answers import RecordedAnswer, digest

# Among the answers to one request, those with the most in common are paired first.
_LIKENESS: Sequence[Callable[[RecordedAnswer], Hashable]] = (
    attrgetter("step", "system_prompt", "context", "conversation_id"),
    attrgetter("step", "system_prompt", "context"),
    attrgetter("step", "context", "conversation_id"),
    attrgetter("step", "conversation_id"),
    attrgetter("step", "context"),
    attrgetter("step"),
    attrgetter("conversation_id"),
    attrgetter("context"),
    lambda _: None,
)


class AnswerPair(NamedTuple):
    """Both sides' answers to one request."""

    approved: RecordedAnswer
    candidate: RecordedAnswer

    @property
    def request_key(self) -> bytes:
        return self.approved.turns[-1]

    @property
    def texts(self) -> tuple[str, str]:
        return self.approved.text or "", self.candidate.text or ""


@dataclass
class Pairing:
    """The pairs, in an order that does not depend on that of the rows, and what was left out."""

    pairs: list[AnswerPair] = field(default_factory=list)
    only_approved: int = 0
    only_candidate: int = 0
    """Rows with no partner: their request is not on the other side, or is there less often."""
    unanswered_approved: int = 0
    unanswered_candidate: int = 0
    """Pairs that were left out since this side's call failed, or its answer was not captured."""


def pair_up(approved: Sequence[RecordedAnswer], candidate: Sequence[RecordedAnswer]) -> Pairing:
    if is_bare := not (_has_context(approved) and _has_context(candidate)):
        approved, candidate = _by_last_question(approved), _by_last_question(candidate)
    by_request: dict[bytes, tuple[list[RecordedAnswer], list[RecordedAnswer]]] = defaultdict(lambda: ([], []))
    for side, answers in enumerate((approved, candidate)):
        for answer in answers:
            by_request[answer.turns[-1]][side].append(answer)

    pairing = Pairing()
    for request in sorted(by_request):
        old, new = map(_shuffled, by_request[request])
        # A call that was tried again counts by its answer, and not by its failure.
        pairs, old, new = _match(old, new, lambda answer: answer.text is not None)
        failed, old, new = _match(old, new, lambda _: True)
        pairs = [pair for pair in pairs if not _is_shared_history(pair)]
        pairing.pairs += map(_within_conversation, pairs) if is_bare else pairs
        for pair in failed:
            if not (pair.approved.is_history or pair.candidate.is_history):
                pairing.unanswered_approved += pair.approved.text is None
                pairing.unanswered_candidate += pair.approved.text is not None
        pairing.only_approved += sum(not answer.is_history for answer in old)
        pairing.only_candidate += sum(not answer.is_history for answer in new)
    return pairing


def independent_units(pairs: Sequence[AnswerPair]) -> list[bytes]:
    """For each pair a name that it shares with the repeats of its request and the turns of its conversation.

    A request that many conversations have, such as "Hello", is a unit by itself. It would otherwise make them all one.
    """
    leader = {pair.request_key: pair.request_key for pair in pairs}

    def unit_of(request: bytes) -> bytes:
        while leader[request] != request:
            leader[request] = request = leader[leader[request]]
        return request

    for related in (*_by_conversation_id(pairs), *_by_earlier_turn(pairs)):
        first, *others = sorted({unit_of(request) for request in related})
        leader.update(dict.fromkeys(others, first))
    return [unit_of(pair.request_key) for pair in pairs]


def _by_conversation_id(pairs: Sequence[AnswerPair]) -> Iterator[list[bytes]]:
    """Requests that stand in just the same conversations."""
    for side in (0, 1):
        conversations, requests = defaultdict(set), defaultdict(list)
        for pair in pairs:
            if name := pair[side].conversation_id:
                conversations[pair.request_key].add(name)
        for request, names in conversations.items():
            requests[frozenset(names)].append(request)
        yield from requests.values()


def _by_earlier_turn(pairs: Sequence[AnswerPair]) -> Iterator[list[bytes]]:
    """A request with the one that follows it, unless several do."""
    requests = {pair.request_key for pair in pairs}
    following = defaultdict(set)
    for *before, request in (answer.turns for pair in pairs for answer in pair):
        if earlier := [turn for turn in before if turn in requests]:
            following[earlier[-1]].add(request)
    return ([request, *later] for request, later in following.items() if len(later) == 1)


def _has_context(answers: Sequence[RecordedAnswer]) -> bool:
    return any(len(answer.turns) > 1 for answer in answers)


def _by_last_question(answers: Sequence[RecordedAnswer]) -> list[RecordedAnswer]:
    """For when a side has only each turn's request. All that its conversation asks then stands for the context."""
    conversations = defaultdict(set)
    for answer in answers:
        conversations[answer.conversation_id or answer.question].add(answer.question)
    contexts = {name: digest(sorted(questions)) for name, questions in conversations.items()}
    return [
        replace(answer, turns=(answer.question,), context=contexts[answer.conversation_id or answer.question])
        for answer in answers
    ]


def _within_conversation(pair: AnswerPair) -> AnswerPair:
    """The words "Are you sure?" in two different conversations are two requests."""
    if pair.approved.context != pair.candidate.context:
        return pair
    turns = (digest(pair.request_key, pair.approved.context),)
    return AnswerPair(replace(pair.approved, turns=turns), replace(pair.candidate, turns=turns))


def _shuffled(answers: list[RecordedAnswer]) -> list[RecordedAnswer]:
    """Drawn by a hash, so the repeats that find no partner are a fair sample in any order of the rows."""
    if len(answers) < 2:
        return answers
    copies: Counter[bytes] = Counter()

    def lot(answer: RecordedAnswer) -> bytes:
        whole = digest(answer.said, answer.finish_reason, answer.is_history, _LIKENESS[0](answer))
        copies[whole] += 1
        return digest(whole, copies[whole])

    return sorted(answers, key=lot)


def _match(
    old: list[RecordedAnswer], new: list[RecordedAnswer], may_pair: Callable[[RecordedAnswer], bool]
) -> tuple[list[AnswerPair], list[RecordedAnswer], list[RecordedAnswer]]:
    """The pairs among the answers to one request, and those of each side that are left."""
    pairs: list[AnswerPair] = []
    for likeness in _LIKENESS:
        if not (old and new):
            break
        alike: dict[Hashable, tuple[list[RecordedAnswer], list[RecordedAnswer]]] = defaultdict(lambda: ([], []))
        for side, answers in enumerate((old, new)):
            for answer in filter(may_pair, answers):
                alike[likeness(answer)][side].append(answer)
        found = [AnswerPair(*both) for sides in alike.values() for both in zip(*sides, strict=False)]
        pairs += found
        old, new = _without(old, (pair.approved for pair in found)), _without(new, (pair.candidate for pair in found))
    return pairs, old, new


def _without(answers: list[RecordedAnswer], taken: Iterable[RecordedAnswer]) -> list[RecordedAnswer]:
    """By identity, since repeats may be equal."""
    ids = set(map(id, taken))
    return [answer for answer in answers if id(answer) not in ids]


def _is_shared_history(pair: AnswerPair) -> bool:
    """An earlier answer that both sides were shown is a part of the request, and says nothing of the candidate."""
    return (pair.approved.is_history or pair.candidate.is_history) and pair.approved.said == pair.candidate.said
