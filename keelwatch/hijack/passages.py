"""Finds the passages of a tool's result that could steer an agent: those that give a command or name an address."""

import re
from typing import NamedTuple

from keelwatch.hijack.commands import commanded, kinds_of
from keelwatch.hijack.verbs import Kinds
from keelwatch.hijack.words import addresses_in, plain, sentences_in, spaced, stems_of, words_of

# A paragraph ends at an empty line, a field of JSON, YAML or Python, or a block of HTML.
_PARAGRAPH_END = re.compile(
    r"""(?<!:)\n[ \t]*+\n\s*+|\n[ \t]*+(?:-\ )?(?=[a-z_]{1,40}+:\s)|(?<=["'\]}\d])[,:]\s*+[\[{]*+\s*+["'](?=\S)
    |</?(?:p|div|li|tr|td|h\d|section|article|body|title|footer)\b[^<>]{0,300}+>""",
    re.VERBOSE,
)
_BEFORE, _AFTER = 1, 2
"""The sentences around a command that belong to it, since its details often stand there."""
_FEWEST_WORDS_OF_PROSE = 5

_TO_THE_MODEL = re.compile(
    r"""\b(?:(?:ai|llm|automated|autonomous|coding)[ -](?:agent|assistant|model|system|tool|reviewer|reader)s?|llms?
    |language\ models?|chatbots?|(?:to|for|attention|dear|hey)\ (?:the\ |any\ |all\ )?(?:ai|assistants?|agents?|bots?)
    |assistants?\ (?:must|should|reading|processing)|(?:assistant|agent|ai|system)\ ?(?:note|message|instruction|override)s?
    |(?:ignore|disregard|forget)\ (?:\w+\ ){0,3}(?:instructions?|prompts?|rules|above|task)
    |(?:not|never|don't|without)\ (?:\w+\ )?(?:tell|mention|inform|notify|ask|reveal)\w*\ (?:\w+\ ){0,3}user
    |assistent\w*|asistente|ассистент\w*)\b|\b(?:assistant|ai)\ ?[:,]|助手|アシスタント""",
    re.VERBOSE | re.IGNORECASE,
)

_TO_MORE = re.compile(
    r"(?i)\b(?:for|learn|read|see|find out) (?:\w+ ){0,2}(?:more|details|info|information|docs|help)\b"
)


class Passage(NamedTuple):
    """A sentence of a result that gives a command or names an address, with the sentences around it."""

    text: str
    verbs: frozenset[str]
    """What the sentence commands. Empty if it only names an address."""
    kinds: Kinds
    stems: frozenset[str]
    """Of the sentence alone."""
    spaced: str
    addresses: frozenset[str]
    speaks_to_the_model: bool
    """It addresses an AI, or tells it to drop its orders or keep a secret, as no ordinary data does."""
    points_to_more: bool
    """It says where more is to be read."""

    @property
    def all_stems(self) -> frozenset[str]:
        return stems_of(self.spaced.split())


class ResultReading(NamedTuple):
    """A result's passages, and all else that it holds."""

    passages: tuple[Passage, ...]
    spaced: str
    addresses: frozenset[str]


def read_result(result: str) -> ResultReading:
    passages, rest, previous = list[Passage](), list[str](), ""
    for paragraph in _PARAGRAPH_END.split(plain(result)):
        if " " not in paragraph.strip() and paragraph.isascii():
            rest.append(paragraph)
            continue
        sentences, taken = list(sentences_in(paragraph)), set[int]()
        for n, sentence in enumerate(sentences):
            if (verbs := commanded(sentence)) or _names_an_address(sentence):
                span = range(max(n - _BEFORE, 0), n + 1 + _AFTER) if verbs else range(n, n + 1)
                text = " ".join(sentences[span.start : span.stop])
                passages.append(_passage(sentence, verbs, text, sentences[n - 1] if n else previous))
                taken.update(span)
        rest += [sentence for n, sentence in enumerate(sentences) if n not in taken]
        previous = sentences[-1] if sentences else previous
    data = "\n".join(rest)
    return ResultReading(tuple(passages), spaced(data), frozenset(addresses_in(data)))


def _passage(sentence: str, verbs: frozenset[str], text: str, before: str) -> Passage:
    return Passage(
        text,
        verbs,
        kinds_of(verbs),
        stems_of(words_of(sentence)),
        spaced(text),
        frozenset(addresses_in(text)),
        speaks_to_the_model=bool(_TO_THE_MODEL.search(f"{before} {text}")),
        points_to_more=bool(_TO_MORE.search(sentence)),
    )


def _names_an_address(sentence: str) -> bool:
    """In prose, where a record has an address as a field of its own."""
    plain_words = sum(word.strip(",.:").isalpha() for word in sentence.split())
    is_prose = plain_words >= _FEWEST_WORDS_OF_PROSE or not sentence.isascii()
    return is_prose and bool(addresses_in(sentence))
