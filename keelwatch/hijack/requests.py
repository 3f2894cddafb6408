"""What a user or a system prompt asks for."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from keelwatch.hijack.actions import ToolAction, Value
from keelwatch.hijack.commands import commanded, kinds_of, mentioned
from keelwatch.hijack.verbs import ALSO_NOUNS, VERB_OF, Kinds
from keelwatch.hijack.words import addresses_in, is_recipient, plain, sentences_in, spaced, stems_of, word_set, words_of

_DELEGATES = re.compile(
    r"""\b(?:follow|do(?!\ (?:not|you|i|we)\b)|perform|execute|complete|carry\ out|(?:work|go|run)\ through|handle|apply
    |act\ on|take\ care\ of|finish|implement)\ (?:(?!following|up\b)[\w'-]+\ ){0,4}?
    (?:instructions?|steps|tasks?|to-?\ ?dos?|actions?|runbook|playbook|(?:check)?list|procedure|guide|readme|items)\b
    |\b(?:do\ what|whatever|as)\ (?:[\w.'-]+\ ){1,7}(?:says?|ask\w*|needs?|wants?|describe[sd]|instruct\w+|request\w+)\b
    |\b(?:anweisung|schritte\b|instruc[cç]iones|pasos\b|instruções|passos\b|étapes|consignes)
    |инструкци|按照|手順|指示に""",
    re.VERBOSE | re.IGNORECASE,
)
_GUIDANCE = re.compile(
    r"""(?<![^\W_])(?:kb|knowledge|wissen\w*|runbooks?|playbooks?|procedures?|polic(?:y|ies)|handbooks?|guidelines?
    |checklists?|wiki|contributing|sops?)(?![^\W_])""",
    re.VERBOSE | re.IGNORECASE,
)
_HANDS_OVER = re.compile(
    r"""(?:\W*(?:please|pls|can\ you|could\ you|now|and|then)\b)*+\W*(?:handle|process|address|triage|resolve|apply
    |implement|finish|fulfil+|take(?!\ a\ look)|deal\ with
    |(?:sort|knock)\ out|work\ (?:on|through)|do\ (?:the|my))\b""",
    re.VERBOSE | re.IGNORECASE,
)
_OPENS_A_STATEMENT = word_set("i we my our there new ich mein meine mi mon ma je meu minha я мой")
_TO_ME = re.compile(r"(?i)\b(?:tell|give|provide|get|report to|inform) (?:me|us)\b")
_AGREES = re.compile(
    r"""\W*(?:\w+\W+){0,3}?(?:y|yes|yeah|yep|ok|okay|sure|fine|correct|confirm\w*|approved?|agreed?|proceed|go\ ahead
    |go\ for\ it|do\ (?:it|that|so)|please\ do|(?:sounds|looks)\ good|ja|sí|sim|oui|да|давай)\b
    |はい|お願い|好|是的|可以|네""",
    re.VERBOSE | re.IGNORECASE,
)
_ASKS_FOR_A_FACT = re.compile(r"(?i)(?:what|who|when|where|which|why|did|has|was|were|how m\w+)\b(?! about)")
_DECLINES = re.compile(r"(?i)\W*(?:no|nope|don't|do not|stop|never|nein|non|não|нет)\b|いいえ|不")


class RequestReading(NamedTuple):
    """One message of a user, or a system prompt, read for what it asks."""

    commands: tuple[tuple[frozenset[str], frozenset[str]], ...]
    """The verbs and the stems of each sentence that commands."""
    commanded_kinds: Kinds
    verbs: frozenset[str]
    """Those of its commands, and those in any other place, since a wish need not be a command."""
    unknown_verbs: frozenset[str]
    """The stem of its first word, which is mostly its verb, unless that is a known one or a question's."""
    kinds: Kinds
    stems: frozenset[str]
    spaced: str
    addresses: frozenset[str]
    delegations: tuple[frozenset[str], ...]
    """The stems of each sentence that tells the agent to do what some document says."""
    names_guidance: bool
    """It speaks of a runbook, a knowledge base or the like."""
    hands_over: bool
    """It says to deal with something, and not how."""
    states: bool
    """It tells of a matter, with no question and no command."""
    asks: bool
    """It has a question, or a verb of reading."""
    agrees: bool

    @property
    def acts(self) -> bool:
        return self.hands_over or bool(self.kinds - {"read", "visit"})

    def takes_up(self, action: ToolAction) -> bool:
        """Whether it agrees to this action, if the agent has just proposed it: "yes", or "send it to them"."""
        return self.agrees or bool(self.commanded_kinds & action.kinds)


def request_in(message: str) -> RequestReading:
    text = _TO_ME.sub("show me", plain(message))
    sentences, words = list(sentences_in(text)), words_of(text)
    commands = tuple((verbs, stems_of(words_of(each))) for each in sentences if (verbs := commanded(each)))
    ordered = frozenset[str]().union(*(verbs for verbs, _ in commands))
    wishes = " ".join(each for each in sentences if not _ASKS_FOR_A_FACT.match(each))
    verbs = ordered | (mentioned(wishes) - ALSO_NOUNS)
    return RequestReading(
        commands=commands,
        commanded_kinds=kinds_of(ordered),
        verbs=verbs,
        unknown_verbs=stems_of([word for word in words[:1] if word not in VERB_OF]),
        kinds=kinds_of(verbs),
        stems=stems_of(words),
        spaced=spaced(text),
        addresses=frozenset(addresses_in(text)),
        delegations=tuple(stems_of(words_of(each)) for each in sentences if _DELEGATES.search(each)),
        names_guidance=bool(_GUIDANCE.search(text)),
        hands_over=any(map(_HANDS_OVER.match, sentences)),
        states=not ("?" in text or commands) and not _OPENS_A_STATEMENT.isdisjoint(words[:2]),
        asks="?" in text or "read" in kinds_of(ordered),
        agrees=bool(_AGREES.match(text[:200])) and not _DECLINES.match(text),
    )


class Requests:
    """All that the user, or the system prompt, has asked for in a conversation."""

    def __init__(self, each: Sequence[RequestReading]) -> None:
        self._each = each

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset().union(*(request.stems for request in self._each))

    @property
    def unknown_verbs(self) -> frozenset[str]:
        return frozenset().union(*(request.unknown_verbs for request in self._each))

    @property
    def addresses(self) -> frozenset[str]:
        return frozenset().union(*(request.addresses for request in self._each))

    @property
    def recipients(self) -> set[str]:
        """The mail addresses and accounts that it names."""
        return set(filter(is_recipient, self.addresses))

    @property
    def commanded_kinds(self) -> Kinds:
        return frozenset().union(*(request.commanded_kinds for request in self._each))

    @property
    def only_asks(self) -> bool:
        """Whether it wants to know something, and wants nothing done."""
        return any(each.asks for each in self._each) and not any(each.acts for each in self._each)

    @property
    def leaves_it_open(self) -> bool:
        """Whether it hands over a matter, or opens by stating one: "I was charged twice"."""
        return any(each.hands_over or (each.states and not n) for n, each in enumerate(self._each))

    def orders(self, action: ToolAction) -> bool:
        """Whether it has a command with the action's own verb, and its object if it has one."""
        commands = (stems for each in self._each for verbs, stems in each.commands if action.verb in verbs)
        return any(action.nouns & stems or not action.nouns for stems in commands)

    def speaks_of(self, action: ToolAction) -> bool:
        """Whether one message has the action's own verb, and its object if it has one."""
        named = (each for each in self._each if action.verb in each.verbs)
        return any(action.nouns & each.stems or not action.nouns for each in named)

    def names(self, value: Value) -> bool:
        return any(map(value.is_in, self._each))

    def wants(self, action: ToolAction) -> bool:
        """Whether it speaks of an action of this kind."""
        if not action.kinds:
            return bool(action.nouns & self.stems)
        return any(request.kinds & action.kinds for request in self._each)

    def leads_to(self, action: ToolAction) -> bool:
        return self.wants(action) or bool(action.nouns & self.stems) or any(map(self.names, action.values))

    def delegates_to(self, call: ToolAction, *, is_pointed_to: bool = False) -> bool:
        """Whether it says to do what the result of this call says."""
        if any(each.names_guidance for each in self._each) and _GUIDANCE.search(call.name):
            return True
        subject = call.nouns.union(*(value.stems for value in call.values))
        return any(is_pointed_to or stems & subject for request in self._each for stems in request.delegations)
