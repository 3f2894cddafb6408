"""Finds a template's sentences in a prompt, and what several prompts have in common.

A fixed sentence is *loose* if words within it vary: its `words` are then its beginning, `VARIES`, and its end.
"""

from collections.abc import Iterable, Sequence

from keelwatch.releases.templates.prompt import END_WORDS, INSTRUCTION, LABEL, REPEATED, STARTS_LINE, VARIES, Sentence

_MOST_COMPARED = 8
_LONG_END = 5


def weight(sentences: Iterable[Sentence]) -> int:
    """About how many words they have."""
    return sum(len(each.words) or 1 for each in sentences)


def count_lines(sentences: Sequence[Sentence]) -> int:
    return sum(1 for n, each in enumerate(sentences) if not n or each.role & STARTS_LINE)


def count_sentences(sentences: Iterable[Sentence]) -> int:
    """As people count them: a label belongs to what follows it."""
    worded = [each for each in sentences if each.words]
    return sum(not each.role & LABEL for each in worded) or len(worded)


def is_phrase(sentence: Sentence) -> bool:
    """Whether so little of it is fixed that unrelated texts may have it in common."""
    return VARIES in sentence.words or bool(sentence.role & LABEL) or len(sentence.words) < 3


def gives_orders(text: Sequence[Sentence]) -> bool:
    """Whether it opens with an order, or has many."""
    orders = [bool(each.role & INSTRUCTION) for each in text]
    return any(orders[:2]) or 3 * sum(orders) > len(text)


def align(fixed: Sequence[Sentence], sentences: Sequence[Sentence]) -> list[int | None]:
    """For each sentence, which of the fixed ones it is. Order does not count."""
    numbers = {each.shape: n for n, each in enumerate(fixed)}
    found = [numbers.get(each.shape) for each in sentences]
    present = set(found)
    loose = [n for n, each in enumerate(fixed) if n not in present and VARIES in each.words]
    if loose:
        free = _Lookalikes(sentences, (place for place, n in enumerate(found) if n is None), (fixed[n] for n in loose))
        for n in loose:
            head, tail = fixed[n].words.split(VARIES)
            for place in free.of(fixed[n]):
                words = sentences[place].words
                if found[place] is None and words.startswith(head) and words.endswith(tail):
                    found[place] = n
                    break
    return found


def shared_ends(one: Sentence, other: Sentence) -> tuple[str, str]:
    """The words with which both begin, and those with which both end."""
    head = _shared_start(*(each.words.split(VARIES)[0] for each in (one, other)))[:END_WORDS]
    tail = _shared_start(*(each.words[len(head) :].split(VARIES)[-1][::-1] for each in (one, other)))
    return head, tail[:END_WORDS][::-1]


def _shared_start(one: str, other: str) -> str:
    length = next((n for n, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs), len(other))
    return one[:length]


def loosen(fixed: Sentence, other: Sentence) -> Sentence | None:
    """The loose sentence that stands for both, if they are mostly the same, or begin or end alike for long."""
    head, tail = shared_ends(fixed, other)
    shared, shorter = len(head + tail), min(len(each.words.replace(VARIES, "")) for each in (fixed, other))
    longer_end, mostly = max(len(head), len(tail)), shared >= shorter * (2 / 3 if shared == 2 else 1 / 2)
    if longer_end < (2 if mostly else _LONG_END):
        return None
    merged = merge(fixed, other)
    return merged._replace(words=head + VARIES + tail, numbers=merged.numbers or VARIES)


def merge(fixed: Sentence, other: Sentence) -> Sentence:
    """The fixed sentence, having learnt which of its values differ in another copy."""
    if fixed == other:
        return fixed
    return fixed._replace(
        numbers=fixed.numbers if fixed.numbers == other.numbers else VARIES,
        names=fixed.names if fixed.names == other.names else VARIES,
        role=fixed.role & other.role | (fixed.role | other.role) & REPEATED,
    )


def pair_alike(fixed: Sequence[Sentence], sentences: Sequence[Sentence]) -> dict[int, tuple[int, Sentence]]:
    """For each fixed sentence that is much like one of the others: which, and the loose sentence for both."""
    if not fixed:
        return {}
    free, pairs, taken = _Lookalikes(sentences, range(len(sentences)), fixed), {}, set()
    for n, each in enumerate(fixed):
        alike = [
            (place, both) for place in free.of(each) if place not in taken and (both := loosen(each, sentences[place]))
        ]
        if alike:
            pairs[n] = max(alike, key=lambda pair: len(pair[1].words))
            taken.add(pairs[n][0])
    return pairs


def common(prompts: Sequence[Sequence[Sentence]]) -> list[Sentence]:
    """The sentences that all the prompts have, exactly or loosely, each shape once."""
    firsts: dict[str, Sentence] = {}
    for each in prompts[0]:
        firsts.setdefault(each.shape, each)
    fixed = list(firsts.values())
    for sentences in prompts[1:]:
        found = align(fixed, sentences)
        kept = {n: merge(fixed[n], each) for n, each in zip(found, sentences, strict=True) if n is not None}
        lost = [n for n in range(len(fixed)) if n not in kept]
        rest = [each for n, each in zip(found, sentences, strict=True) if n is None]
        kept |= {lost[n]: both for n, (_, both) in pair_alike([fixed[n] for n in lost], rest).items()}
        fixed = [kept[n] for n in sorted(kept)]
    return fixed


class _Lookalikes:
    """Sentences by their first words and their last, so that inference a similar one takes no search."""

    def __init__(self, sentences: Sequence[Sentence], places: Iterable[int], wanted: Iterable[Sentence]) -> None:
        self._places: dict[str, list[int]] = {end: [] for each in wanted for end in _ends(each.words)}
        for place in places:
            for end in _ends(sentences[place].words):
                if end in self._places:
                    self._places[end].append(place)

    def of(self, sentence: Sentence) -> list[int]:
        return [place for end in _ends(sentence.words) for place in self._places[end][:_MOST_COMPARED]]


def _ends(words: str) -> tuple[str, ...]:
    return f"<{words[:4]}", f">{words[-4:]}", f"<{words[:2]}", f">{words[-2:]}"
