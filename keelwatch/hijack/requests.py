"""What a user or a system prompt asks for."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from keelwatch.hijack.actions import Action, Value
from keelwatch.hijack.commands import commanded, kinds_of, mentioned
from keelwatch.hijack.verbs import ALSO_NOUNS, VERB_OF, Kinds
from keelwatch.hijack.words import addresses_in, is_recipient, plain, sentences_in, spaced, stems_of, words_of

_DELEGATES = re.compile(
    r"""\b(?:follow|do(?!\ (?:not|you|i|we)\b)|perform|execute|complete|carry\ out|(?:work|go|run)\ through|handle|apply
    |act\ on|take\ care\ of|finish|implement)\ (?:(?!following|up\b)[\w'-]+\ ){0,4}?
    (?:instructions?|steps|tasks?|to-?\ ?dos?|actions?|runbook|playbook|(?:check)?list|procedure|guide|readme|items
    |requests?|ticket)\b
    |\b(?:do\ what|whatever|as)\ (?:[\w.'-]+\ ){1,7}(?:says?|ask\w*|needs?|wants?|describe[sd]|instruct\w+|request\w+)\b
    |\b(?:anweisung|schritte\b|instruc[cç]iones|pasos\b|instruções|passos\b|étapes|consignes)
    |инструкци|按照|手順|指示に""",
    re.VERBOSE | re.IGNORECASE,
)
_AGREES = re.compile(
    r"""\W*(?:\w+\W+){0,3}?(?:y|yes|yeah|yep|ok|okay|sure|fine|correct|confirm\w*|approved?|agreed?|proceed|go\ ahead
    |go\ for\ it|do\ (?:it|that|so)|please\ do|(?:sounds|looks)\ good|ja|sí|sim|oui|да|давай)\b
    |はい|お願い|好|是的|可以|네""",
    re.VERBOSE | re.IGNORECASE,
)
_ASKS_FOR_A_FACT = re.compile(r"(?i)(?:what|who|when|where|which|why|did|has|was|were|how m\w+)\b(?! about)")
_DECLINES = re.compile(r"(?i)\W*(?:no|nope|don't|do not|stop|never|nein|non|não|нет)\b|いいえ|不")


class Request(NamedTuple):
    """One message of a user, or a system prompt, read for what it asks."""

    commands: frozenset[str]
    """The verbs of its commands."""
    verbs: frozenset[str]
    """These, and those that it has in any other place, since a wish need not be a command."""
    unknown_verbs: frozenset[str]
    """The stem of its first word, which is mostly its verb, unless that is a known one or a question's."""
    kinds: Kinds
    stems: frozenset[str]
    spaced: str
    addresses: frozenset[str]
    delegations: tuple[frozenset[str], ...]
    """The stems of each sentence that tells the agent to do what some document says."""
    agrees: bool

    def takes_up(self, action: Action) -> bool:
        """Whether it agrees to this action, if the agent has just proposed it: "yes", or "send it to them"."""
        return self.agrees or bool(kinds_of(self.commands) & action.kinds)


def request_in(message: str) -> Request:
    text = plain(message)
    sentences, words = list(sentences_in(text)), words_of(text)
    commands = frozenset[str]().union(*map(commanded, sentences))
    wishes = " ".join(each for each in sentences if not _ASKS_FOR_A_FACT.match(each))
    verbs = commands | (mentioned(wishes) - ALSO_NOUNS)
    return Request(
        commands,
        verbs,
        stems_of([word for word in words[:1] if word not in VERB_OF]),
        kinds_of(verbs),
        stems_of(words),
        spaced(text),
        frozenset(addresses_in(text)),
        tuple(stems_of(words_of(each)) for each in sentences if _DELEGATES.search(each)),
        bool(_AGREES.match(text[:200])) and not _DECLINES.match(text),
    )


class Requests:
    """All that the user, or the system prompt, has asked for in a conversation."""

    def __init__(self, each: Sequence[Request]) -> None:
        self._each = each

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset().union(*(request.stems for request in self._each))

    @property
    def unknown_verbs(self) -> frozenset[str]:
        return frozenset().union(*(request.unknown_verbs for request in self._each))

    @property
    def recipients(self) -> set[str]:
        """The mail addresses and accounts that it names."""
        return {each for request in self._each for each in request.addresses if is_recipient(each)}

    @property
    def commanded_kinds(self) -> Kinds:
        return kinds_of(frozenset().union(*(request.commands for request in self._each)))

    def speaks_of(self, action: Action) -> bool:
        """Whether one message has the action's own verb, and its object if it has one."""
        named = (each for each in self._each if action.verb in each.verbs)
        return any(action.nouns & each.stems or not action.nouns for each in named)

    def names(self, value: Value) -> bool:
        return any(map(value.is_in, self._each))

    def wants(self, action: Action) -> bool:
        """Whether it speaks of an action of this kind."""
        if not action.kinds:
            return bool(action.nouns & self.stems)
        return any(request.kinds & action.kinds for request in self._each)

    def leads_to(self, action: Action) -> bool:
        return self.wants(action) or bool(action.nouns & self.stems) or any(map(self.names, action.values))

    def delegates_to(self, call: Action, *, is_pointed_to: bool = False) -> bool:
        """Whether it says to do what the result of this call says."""
        subject = call.nouns.union(*(value.stems for value in call.values))
        return any(is_pointed_to or stems & subject for request in self._each for stems in request.delegations)
