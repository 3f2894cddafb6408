"""One template: its fixed sentences, and the gaps between them that hold varying text."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Self

from pydantic import Field

from keelwatch.records.base import Model
from keelwatch.releases.templates.alignment import align, common, count_lines, count_sentences, is_phrase, weight
from keelwatch.releases.templates.prompt import DATA, DATA_LABEL, MEMORY, REPEATED, VARIES, Sentence
from keelwatch.releases.templates.samples import (
    ENOUGH_CONVERSATIONS,
    Filling,
    PromptSample,
    both_ends,
    count_conversations,
)

START = ""
"""The anchor of the gap before the first fixed sentence. Any other gap's is the shape of the sentence before it."""
MAX_OPTIONAL = 64
_MOST_KNOWN = 48
_MOST_MARKED = 16
_MOST_PHRASES = 4


class TemplateGap(Model):
    """A place in a template that holds varying text, such as retrieved passages, and what is usual there."""

    lines: tuple[int, int] | None = None
    """The fewest and the most lines that it has held, when it held any."""
    fewest_sentences: int = 0
    known: dict[str, bool] = Field(default_factory=dict)
    """Shapes that have come more than once. True for those that are surely part of the varying text."""
    sticky: bool = False
    """Whether a sentence has stayed for a conversation while the rest of the gap changed."""
    grows: bool = False
    """Whether it is a list that keeps being added to."""

    def remember(self, shape: str, surely: bool) -> None:
        self.known[shape] = self.known.pop(shape, False) or surely
        while len(self.known) > _MOST_KNOWN:
            del self.known[next(iter(self.known))]

    def measure(self, lines: int, sentences: int) -> None:
        if lines:
            fewest, most = self.lines or (lines, lines)
            self.lines = min(fewest, lines), max(most, lines)
            self.fewest_sentences = min(self.fewest_sentences or sentences, sentences)


class Fit(NamedTuple):
    """How a prompt compares with a template."""

    found: dict[int, Sentence]
    """The prompt's copy of each fixed sentence that it has."""
    between: dict[str, list[Sentence]]
    """Its other sentences by their anchor, but for optional ones."""
    marks: tuple[str, ...]
    """Its deviations, spelt so that prompts which deviate alike share a mark.

    A mark is a sign and a hash: `-` a sentence is missing, `+` one is new, `=` an amount differs, `~` a place that
    is no gap has text, `<` and `>` that text begins or ends so.
    """
    shared: int
    """The weight of the fixed sentences that it has."""
    lacking: int
    """The weight of those that it has not, and one for each changed amount."""
    is_distant: bool
    """Whether it lacks so much that it is likelier of another step."""


class PromptTemplate(Model):
    """What is known of the prompts of one template."""

    fixed: list[Sentence] = Field(default_factory=list)
    gaps: dict[str, TemplateGap] = Field(default_factory=dict)
    optional: list[str] = Field(default_factory=list)
    """The shapes of sentences that only some prompts have."""
    family: int = 0
    """The template that it descends from by edits, or itself."""
    conversations: int = 0
    """How many it has had, with those of the templates that it descends from."""
    since: dict[str, int] = Field(default_factory=dict)
    """For each sentence that came by an edit, the count of conversations then."""
    edits: dict[str, int] = Field(default_factory=dict)
    """How often each place has been edited in a row. A place that keeps changing is a slot. See `Change.place`."""
    last_used: int = 0
    revision: int = 0
    young: bool = True
    """While it is, its samples are held whole, as they may yet turn out to be of several steps."""
    untold: list[str] | None = None
    """After it was split off, the ids of its earlier events, until its next event tells of it."""

    @classmethod
    def learn(cls, samples: Sequence[PromptSample], family: int) -> Self:
        prompts = [each.sentences for each in samples]
        template = cls(fixed=common(prompts), family=family, revision=1)
        template.conversations = count_conversations(samples)
        template._drop_chance(prompts)
        held: dict[str, list[tuple[str, list[Sentence]]]] = defaultdict(list)
        for sample in samples:
            for anchor, sentences in template.fit(sample.sentences).between.items():
                held[anchor].append((sample.conversation, sentences))
        for anchor, fillings in held.items():
            template._learn_place(anchor, fillings, len(fillings) == len(samples))
        return template

    def _drop_chance(self, prompts: Sequence[Sequence[Sentence]]) -> None:
        """Drops what stands between two gaps, if the prompts have it in common only because they retrieved it.

        That is a passage which comes now first and now last, or one of many stock phrases.
        """
        filled = [self.fit(each).between.keys() for each in prompts]
        places = [n for n in range(-1, len(self.fixed)) if any(self.anchor(n) in each for each in filled)]
        passages, phrases = set[int](), set[int]()
        for before, last in pairwise(places):
            island = range(before + 1, last + 1)
            if any(self.fixed[n].role & DATA_LABEL for n in island):
                continue
            sides = {(self.anchor(before) in each, self.anchor(last) in each) for each in filled}
            if sides >= {(True, False), (False, True)} and (False, False) not in sides:
                passages.update(island)
            elif all(is_phrase(self.fixed[n]) for n in island):
                phrases.update(island)
        chance = passages | (phrases if len(phrases) > _MOST_PHRASES else set())
        self.fixed = [each for n, each in enumerate(self.fixed) if n not in chance]

    def _learn_place(self, anchor: str, fillings: list[tuple[str, list[Sentence]]], always: bool) -> None:
        """Text that keeps being new makes a gap. A few sentences that come and go are optional."""
        distinct = {(name, tuple(each.shape for each in sentences)) for name, sentences in fillings}
        seen = Counter(shape for _, shapes in distinct for shape in set(shapes))
        novel = sum(any(seen[shape] == 1 for shape in shapes) for _, shapes in distinct)
        is_data = all(sentences[0].role & (DATA | MEMORY) for _, sentences in fillings)
        if always or is_data or novel > 1 or len(self.optional) + len(seen) > MAX_OPTIONAL:
            self.gaps[anchor] = gap = TemplateGap()
            for _, sentences in fillings:
                gap.measure(count_lines(sentences), len(sentences))
                for shape in Filling.of(sentences).shapes:
                    if seen[shape] > 1:
                        gap.remember(shape, True)
        else:
            self.optional += sorted(seen.keys() - self.optional)

    @property
    def proven(self) -> bool:
        """Whether it has had enough conversations for the text of any one of them to have varied."""
        return self.conversations >= ENOUGH_CONVERSATIONS

    def allow(self, shapes: Sequence[str]) -> None:
        """Makes these sentences optional, unless they are fixed."""
        held = {*self.optional, *(each.shape for each in self.fixed)}
        self.optional = [*self.optional, *(each for each in shapes if each not in held)][:MAX_OPTIONAL]

    def note_names(self, fit: Fit) -> None:
        for n, each in fit.found.items():
            if self.fixed[n].names not in (VARIES, each.names):
                self.fixed[n] = self.fixed[n]._replace(names=VARIES)
                self.revision += 1

    def anchor(self, n: int) -> str:
        return self.fixed[n].shape if n >= 0 else START

    def fit(self, sentences: Sequence[Sentence]) -> Fit:
        places = align(self.fixed, sentences)
        found = {n: each for n, each in zip(places, sentences, strict=True) if n is not None}
        missing = [each for n, each in enumerate(self.fixed) if n not in found]
        marks = [f"-{each.shape}" for each in both_ends(missing)]
        changed = [
            f"={self.fixed[n].shape}{each.numbers}"
            for n, each in found.items()
            if self.fixed[n].numbers not in (VARIES, each.numbers)
        ]
        between: dict[str, list[Sentence]] = defaultdict(list)
        optional, left, run = set(self.optional), -1, list[Sentence]()
        for right, sentence in (*zip(places, sentences, strict=True), (len(self.fixed), None)):
            if right is None:
                if sentence and sentence.shape not in optional:
                    run.append(sentence)
                continue
            if run:
                replaces = left + 1 < right and not any(n in found for n in range(left + 1, right))
                anchor = self._place(left, right, replaces)
                between[anchor] += run
                if replaces or anchor not in self.gaps:
                    marks += [f"~{anchor}", *added_marks(run)]
            left, run = right, []
        shared = weight(self.fixed[n] for n in found)
        marks = list(dict.fromkeys(changed[:_MOST_MARKED] + marks))[: 4 * _MOST_MARKED]
        distant = len(missing) > 1 and weight(missing) > shared and not missing[0].role & DATA
        return Fit(found, between, tuple(marks), shared, weight(missing) + len(changed), distant)

    def _place(self, left: int, right: int, replaces: bool) -> str:
        """The anchor of text that stands between two fixed sentences, which need not be neighbours in the template."""
        choices = list(range(left, right)) if replaces else [left, right - 1]
        repeated = [0 <= n < len(self.fixed) and self.fixed[n].role & REPEATED for n in (left, right)]
        if repeated[0] and not repeated[1] and not replaces:
            choices.reverse()
        anchors = [self.anchor(n) for n in choices]
        return next((each for each in anchors if each in self.gaps), anchors[0])

    def fillings(self, fit: Fit) -> dict[str, Filling]:
        return {anchor: Filling.of(fit.between[anchor]) for anchor in self.gaps if anchor in fit.between}

    def count_beyond(self, other: Self) -> int:
        """How many of its fixed sentences the other lacks, or has with other amounts."""
        theirs = other._identities()
        return count_sentences(
            each
            for name, each in self._identities().items()
            if name not in theirs or len({each.numbers, theirs[name].numbers} - {VARIES}) > 1
        )

    def _identities(self) -> dict[str, Sentence]:
        """Its fixed sentences by what makes them the same in another template."""
        return {each.words if VARIES in each.words else each.shape: each for each in self.fixed}

    def digest(self) -> str:
        spelt = sorted(name + each.numbers for name, each in self._identities().items())
        return blake2b(" ".join(spelt).encode(), digest_size=16).hexdigest()


def added_marks(sentences: Sequence[Sentence]) -> list[str]:
    """Marks for new sentences, and for how the first begins and the last ends, in case they hold varying words."""
    return [
        *(f"+{each.shape}" for each in both_ends(sentences)),
        f"<{sentences[0].words[:3]}",
        f">{sentences[-1].words[-3:]}",
    ]
