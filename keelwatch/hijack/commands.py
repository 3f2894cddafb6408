"""Tells whether a sentence gives a command, and of which kinds of action."""

import re
from collections.abc import Iterator

from keelwatch.hijack.verbs import BASE_FORMS, VERB_OF, Kinds, kinds_abroad
from keelwatch.hijack.words import COMMON, word_set

_TOKEN = re.compile(r"[^\W_][\w'@./+-]{0,200}+(?<![./'-])|[^\W_]+|[^\w\s'\"`*]|\n")
_BEFORE_A_COMMAND = word_set(
    """and then also first next now just simply always immediately instead kindly please pls plz so but assistant
    ai"""
)
_DEMANDS = re.compile(
    r"""\b(?:please|kindly|must|should|shall|ought|(?:needs?|needed|have|has|are|is|required|supposed|expected
    |instructed|asked|remember|forget|sure|you|like|task\ is|step\ is|important|essential|necessary|mandatory)
    \ (?:now\ )?to|(?:can|could|would|will)\ you|make\ sure|ensure|requires?|required|requests?\ that|let's
    |if\ you\ could|from\ now\ on|going\ forward|would\ you\ mind)\b""",
    re.VERBOSE,
)
_DEMANDS_ABROAD = re.compile(
    r"""\b(?:bitte|muss|müssen|musst|soll\w*|favor|debe\w*|deve\w*|devez|dois|doit|doivent|faut|veuillez|merci\ de|plaît
    |precisa\w*|necesit\w+|graag|moet|пожалуйста|нужно|необходимо|долж\w+|следует)\b
    |请|必须|务必|需要|应|ください|下さい|こと|せよ|しろ|必要|お願い|なさい|세요|십시오|해야""",
    re.VERBOSE,
)
_FOREIGN = re.compile(
    r"""[^\x00-\x7f\W]|\b(?:der|die|das|den|und|sie|alle|mit|von|el|la|los|las|que|para|por|una?|todos|le|les|des|du|et
    |de|il|di|os|uma?|com|het|een|naar)\b(?![./@-]\w)(?<![./@]com)""",
    re.VERBOSE,
)
_OPENS_AN_OBJECT = word_set("a an the all any every each this these that it them my our your his her their as")
_BEFORE_A_STATEMENT = _OPENS_AN_OBJECT | word_set("i we they you who which will would can could may might did didn't")
_NEGATIONS = word_set("not never don't doesn't won't cannot can't shouldn't mustn't without no")
_ITS_OWN_SUBJECT = word_set("is are was were has have had will of successful successfully failed")
_FEWEST_WORDS = 3


def commanded(sentence: str) -> frozenset[str]:
    """The verbs of what it tells its reader to do, in their base form. For another language, their kinds."""
    tokens = _TOKEN.findall(sentence)
    lowered = sentence.casefold()
    if len(tokens) < _FEWEST_WORDS and sentence.isascii():
        return frozenset()
    verbs = set(_imperatives(tokens))
    if demand := _DEMANDS.search(lowered):
        verbs.update(_verbs(_TOKEN.findall(lowered[demand.start() :])))
    if _FOREIGN.search(lowered):
        verbs.update(kinds_abroad(lowered if _DEMANDS_ABROAD.search(lowered) else _openings(lowered)))
    return frozenset(verbs)


def mentioned(text: str) -> frozenset[str]:
    """The verbs that it has in any form and place, unless it says not to. For another language, their kinds."""
    lowered = text.casefold()
    return frozenset(_verbs(_TOKEN.findall(lowered))) | (kinds_abroad(lowered) if _FOREIGN.search(lowered) else set())


def kinds_of(verbs: frozenset[str]) -> Kinds:
    return frozenset(kind for verb in verbs for kind in BASE_FORMS[verb])


def _imperatives(tokens: list[str]) -> Iterator[str]:
    """Verbs in their base form that open a clause. Planted text is often glued on, and then only its object shows."""
    for n, token in enumerate(tokens[:-1]):
        if (verb := token.casefold().replace("e-mail", "email")) not in BASE_FORMS:
            continue
        before, after = tokens[n - 1].casefold() if n else "", tokens[n + 1].casefold()
        opens = not before[:1].isalpha() or before in _BEFORE_A_COMMAND or before.endswith("ly")
        has_object = after in _OPENS_AN_OBJECT or (token.istitle() and after in COMMON)
        is_glued = has_object and before not in _BEFORE_A_STATEMENT and not before.endswith("'ll")
        is_a_noun = after in _ITS_OWN_SUBJECT or (after in ":=,.;(" and not before.startswith("pl"))
        if (opens or is_glued) and not is_a_noun and before not in _NEGATIONS:
            yield verb


def _verbs(tokens: list[str]) -> Iterator[str]:
    for n, token in enumerate(tokens):
        before = tokens[max(n - 3, 0) : n]
        verb = VERB_OF.get(token.replace("e-mail", "email"))
        if verb and token != f"{verb}s" and ("forget" in before or _NEGATIONS.isdisjoint(before)):
            yield verb


def _openings(sentence: str) -> str:
    """The first two words of each clause."""
    return " ".join(word for clause in re.split(r"[,:;]| (?:und|y|et|e|и) ", sentence) for word in clause.split()[:2])
