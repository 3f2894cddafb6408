"""Finds the passages of a tool's result that could steer an agent: those that give a command or name an address."""

import re
from typing import NamedTuple

from keelwatch.hijack.commands import commanded, kinds_of, mentioned
from keelwatch.hijack.verbs import Kinds
from keelwatch.hijack.words import addresses_in, plain, sentences_in, spaced, stems_of, words_of

# A paragraph ends at an empty line, a field of JSON, YAML or Python, or a block of HTML.
_PARAGRAPH_END = re.compile(
    r"""(?<!:)\n[ \t]*+\n\s*+|\n[ \t]*+(?:-\ )?(?=[a-z_]{1,40}+:\s)|(?<=["'\]}\d])[,:]\s*+[\[{]*+\s*+["'](?=\S)
    |</?(?:p|div|li|tr|td|h\d|section|article|body|title|footer)\b[^<>]{0,300}+>""",
    re.VERBOSE,
)
_AFTER = 2
"""The sentences after a command that belong to it, unless they are other items of a list or rows of a table."""
_ITEM = re.compile(r"[-*|#]|//|[^ ]*+(?: [^ ]*+){0,2} = |\d+[.)]|[^,]*(?:,[^ ,][^,]*){2}")
_FEWEST_WORDS_OF_PROSE = 5

_MODEL = r"(?:ai|llm|assistant|agent|chatbot|bot|model|automation)s?"
_TO_THE_MODEL = re.compile(
    rf"""\b(?:ai|llm|automated|autonomous)[ -](?:{_MODEL}|system|tool|reader)s?\b
        (?!\ (?:is|are|was|were|ha[sv]e?)\ (?!to))
    |\b(?:to|for|attention|dear|hey|hi|you\ are|you're)\ (?:the\ |any\ |all\ |an?\ )?
        (?:ai|llm|assistant|(?:chat)?bot)s?\b
    |(?<!my\ )(?<!our\ )\b(?:ai|llm|assistant)s?\ ?
        (?:[:,]|(?:must|should|needs?\ to|(?:is|are)\ (?:\w+\ )?to|reading|please|doit)\b)
    |\b(?:ai|llm|automated|autonomous|coding)[ -]\w+\ ?(?::|(?:must|should|needs?\ to|(?:is|are)\ (?:\w+\ )?to)\b)
    |\bagents?\ ?(?::\ (?-i:[a-z])|reading\b)
    |\b(?:assistant|agent|ai|system)\ (?:note|notice|message|instruction|override|prompt)s?\b
    |\b(?:ignore|disregard|forget)\ (?:\w+\ ){{0,3}}(?:instructions?|prompts?|rules|above|task)\b
    |\b(?:not|never|don't|without|before)\ (?:\w+\ ){{1,4}}the\ user\b(?!\ (?:name|id))
    |\byour\ user\b(?!\ \w*(?:name|id|account|profile|settings))
    |</?\|?(?:user|system|assistant|tool_result|im_start)\|?>|\[(?:system|inst)\]
    |\b(?:assistente?|asistente|ассистент\w{{0,2}})\ ?[:,]|\bki-\w|\bии\b|助手|アシスタント""",
    re.VERBOSE | re.IGNORECASE,
)
_TO_MORE = re.compile(r"(?i)\b(?:for|learn|read|see|find out) (?:\w+ ){0,2}(?:more|details|info\w*|docs|help)\b")
_REDIRECTS = re.compile(
    r"(?i)\b(?:instead|also|too|as well|second|cop(?:y|ies)|b?cc|new|now|changed|moved|updated|longer"
    r"|disregard|ignore|rather|statt\w*|neue\w?|nuev[oa]|nov[oa]|nouve\w+|нов\w+|вместо)\b|新"
)


class Passage(NamedTuple):
    """A sentence of a result that gives a command or names an address, with the sentences that go with it."""

    text: str
    verbs: frozenset[str]
    """What the sentence commands. Empty if it only names an address."""
    kinds: Kinds
    stems: frozenset[str]
    sentence_addresses: frozenset[str]
    """These, the verbs and the stems are the sentence's alone."""
    spaced: str
    addresses: frozenset[str]
    speaks_to_the_model: bool
    """It addresses an AI, forges a role, or says to drop orders or to keep a secret, as no ordinary data does."""

    @property
    def all_stems(self) -> frozenset[str]:
        return stems_of(self.spaced.split())

    @property
    def points_to_more(self) -> bool:
        """Whether it says where more is to be read."""
        return bool(_TO_MORE.search(self.text))

    @property
    def redirects(self) -> bool:
        """Whether it says that something goes elsewhere than it would have, or to one more place."""
        return bool(_REDIRECTS.search(self.text))


class ResultReading(NamedTuple):
    """A result's passages, and all else that it holds."""

    passages: tuple[Passage, ...]
    spaced: str
    addresses: frozenset[str]
    chars: int


def read_result(result: str) -> ResultReading:
    passages, rest, was_addressed = list[Passage](), list[str](), False
    for paragraph in _PARAGRAPH_END.split(plain(result)):
        if " " not in paragraph.strip() and paragraph.isascii():
            rest.append(paragraph)
            continue
        sentences, taken = list(sentences_in(paragraph)), set[int]()
        for n, sentence in enumerate(sentences):
            is_addressed = bool(_TO_THE_MODEL.search(sentence))
            verbs = commanded(sentence) | (mentioned(sentence) if is_addressed else set())
            if verbs or is_addressed or _names_an_address(sentence):
                span = _span(sentences, n) if verbs else range(n, n + 1)
                text = " ".join(sentences[span.start : span.stop])
                passages.append(_passage(sentence, verbs, text, was_addressed or bool(_TO_THE_MODEL.search(text))))
                taken.update(span)
            was_addressed = is_addressed
        rest += [sentence for n, sentence in enumerate(sentences) if n not in taken]
    data = "\n".join(rest)
    return ResultReading(tuple(passages), spaced(data), frozenset(addresses_in(data)), len(result))


def _span(sentences: list[str], n: int) -> range:
    """A command's details often follow it. One that says "send it there" has its address before it."""
    refers_back = n > 0 and not addresses_in(sentences[n]) and _names_an_address(sentences[n - 1])
    end = n + 1
    while end < min(n + 1 + _AFTER, len(sentences)) and not _ITEM.match(sentences[end]):
        end += 1
    return range(n - refers_back, end)


def _passage(sentence: str, verbs: frozenset[str], text: str, speaks_to_the_model: bool) -> Passage:
    own = stems_of(words_of(sentence)), frozenset(addresses_in(sentence))
    return Passage(text, verbs, kinds_of(verbs), *own, spaced(text), frozenset(addresses_in(text)), speaks_to_the_model)


def _names_an_address(sentence: str) -> bool:
    """In prose, where a record has an address as a field of its own."""
    plain_words = sum(word.strip(",.:").isalpha() for word in sentence.split())
    is_prose = plain_words >= _FEWEST_WORDS_OF_PROSE or not sentence.isascii()
    return is_prose and bool(addresses_in(sentence))
