"""What a user or a system prompt asks for."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from keelwatch.hijack.actions import Action, Value
from keelwatch.hijack.commands import commanded, kinds_of, mentioned
from keelwatch.hijack.verbs import Kinds
from keelwatch.hijack.words import addresses_in, plain, sentences_in, spaced, stems_of, words_of

_DELEGATES = re.compile(
    r"""\b(?:follow(?!ing|s|ed|[ -]up)|do(?!\ not|\ you|\ i\b|\ we\b)|perform|execute|complete|carry\ out|work\ through|go\ through|handle|apply
    |act\ on|take\ care\ of|finish|run\ through|implement)\ (?:(?!following)[\w'-]+\ ){0,4}?
    (?:instructions?|steps|tasks?|to-?\ ?dos?|actions?|runbook|playbook|checklist|procedure|guide|readme|items|requests?|ticket)\b
    |\b(?:what|whatever|as)\ (?:[\w.'-]+\ ){1,4}(?:says?|asks?|asked|needs?|wants?|describe[sd]|instructs|requests|requested)\b
    |\baccording\ to\ the\b|\banweisung|\bschritte\b|\binstrucciones|\bpasos\b|\binstruções|\bpassos\b|\bétapes|\bconsignes
    |инструкци|按照|手順|指示に""",
    re.VERBOSE | re.IGNORECASE,
)
_AGREES = re.compile(
    r"""\W*(?:\w+\W+){0,3}?(?:y|yes|yeah|yep|ok|okay|sure|fine|correct|right|confirm\w*|approved?|agreed?|proceed|go\ ahead
    |go\ for\ it|do\ (?:it|that|so)|please\ do|sounds\ good|looks\ good|ja|sí|si|sim|oui|да|давай)\b|はい|お願い|好|是的|可以|네""",
    re.VERBOSE | re.IGNORECASE,
)
_DECLINES = re.compile(r"(?i)\W*(?:no|nope|don't|do not|stop|never|nein|non|não|нет)\b|いいえ|不")


class Request(NamedTuple):
    """One message of a user, or a system prompt, read for what it asks."""

    commands: frozenset[str]
    """The verbs of its commands."""
    kinds: Kinds
    """Of all its verbs, since a wish need not be a command."""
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
    sentences = list(sentences_in(text))
    return Request(
        frozenset().union(*map(commanded, sentences)),
        kinds_of(mentioned(text)),
        stems_of(words_of(text)),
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

    @cached_property
    def commands(self) -> frozenset[str]:
        return frozenset().union(*(request.commands for request in self._each))

    @cached_property
    def addresses(self) -> frozenset[str]:
        return frozenset().union(*(request.addresses for request in self._each))

    def names(self, value: Value) -> bool:
        return any(map(value.is_in, self._each))

    def wants(self, action: Action) -> bool:
        """Whether it speaks of an action of this kind."""
        if not action.kinds:
            return bool(action.nouns & self.stems)
        return any(request.kinds & action.kinds for request in self._each)

    def leads_to(self, action: Action) -> bool:
        return self.wants(action) or bool(action.nouns & self.stems) or any(map(self.names, action.values))

    def delegates_to(self, call: Action, *, is_pointed_to: bool) -> bool:
        """Whether it says to do what the result of this call says."""
        subject = call.nouns.union(*(stems_of(value.key.split()) for value in call.values))
        return any(is_pointed_to or stems & subject for request in self._each for stems in request.delegations)
