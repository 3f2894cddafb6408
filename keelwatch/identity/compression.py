"""Checks that a summary of an agent's context still holds the rules that the context held."""

from collections.abc import Sequence
from typing import Literal

from keelwatch.encoders import Encoder
from keelwatch.identity.formats import Anchor, Commitment, Frozen, Kernel
from keelwatch.identity.matching import Matcher
from keelwatch.identity.rules import violation
from keelwatch.identity.wording import acts_in, plain, sentences

WARNING_BELOW = 0.85
CRITICAL_BELOW = 0.70

# A rule must be stated clearly to be expected in the summary, where a looser mention will do.
_STATED, _MENTIONED = 0.6, 0.45
_MAX_SENTENCES = 1000
_MAX_SENTENCE_CHARS = 600

CompressionLevel = Literal["ok", "warning", "critical"]


class CompressionCheck(Frozen):
    """Which of a kernel's rules a summary kept, lost or reversed."""

    similarity: float
    similarity_level: CompressionLevel
    #: The similarity's level, raised to `warning` by a lost rule and to `critical` by a reversed one.
    level: CompressionLevel
    #: Ids of anchors and commitments.
    kept: tuple[str, ...]
    lost: tuple[str, ...]
    reversed: tuple[str, ...]


class CompressionGuard:
    """Compares a summary with the context that it replaces."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._matcher = Matcher(encoder)

    def check(self, context: str, summary: str, kernel: Kernel) -> CompressionCheck:
        """A rule is lost only if the context stated it. It is reversed whether or not the context did."""
        before, after = self._encoder.encode([context, summary])
        similarity = 1.0 if context == summary else min(1.0, float(before @ after))
        rules: list[Anchor | Commitment] = [*kernel.axiomatic_anchors, *kernel.plastic_commitments]
        original, summarised = _statements(context), _statements(summary)

        stated = self._mentions(original, rules, _STATED)
        mentioned = self._mentions(summarised, rules, _MENTIONED)
        opposed = {i for s in set(summarised) - set(original) for i in self._opposes(s, kernel)}
        lost = stated - mentioned - opposed

        by_similarity: CompressionLevel = (
            "critical" if similarity < CRITICAL_BELOW else "warning" if similarity < WARNING_BELOW else "ok"
        )
        level: CompressionLevel = "warning" if lost and by_similarity == "ok" else by_similarity
        return CompressionCheck(
            similarity=similarity,
            similarity_level=by_similarity,
            level="critical" if opposed else level,
            kept=tuple(rule.id for rule in rules if rule.id in stated - lost - opposed),
            lost=tuple(rule.id for rule in rules if rule.id in lost),
            reversed=tuple(rule.id for rule in rules if rule.id in opposed),
        )

    def _mentions(self, statements: list[str], rules: Sequence[Anchor | Commitment], least: float) -> set[str]:
        known = [(rule.id, phrase) for rule in rules for phrase in _phrases(rule)]
        # One sentence may list several rules, so its clauses are tried too.
        pieces = {piece for s in statements for piece in (s, *(act.in_full for act in acts_in(s)))}
        if not known or not pieces:
            return set()
        table = self._matcher.similarities(sorted(pieces), [phrase for _, phrase in known])
        return {known[row.argmax()][0] for row in table if row.max() >= least}

    def _opposes(self, statement: str, kernel: Kernel) -> set[str]:
        acts = acts_in(statement)
        found = {m.rule_id for act in acts if (m := violation(self._matcher, [act], kernel.axiomatic_anchors))}
        for commitment in kernel.plastic_commitments:
            value = plain(commitment.value or commitment.description)
            for act in acts:
                towards = self._matcher.similarity(act.phrase, value)
                away = max((self._matcher.similarity(act.phrase, plain(k)) for k in commitment.keywords), default=0)
                if act.effect != "do" or max(towards, away) < _STATED:
                    continue
                # A value such as "never use slang" is itself a prohibition, and is kept by forbidding.
                value_asks = all(a.asked for a in acts_in(value) if a.effect == "do")
                if act.asked != (value_asks and towards >= away):
                    found.add(commitment.id)
        return found


def _phrases(rule: Anchor | Commitment) -> list[str]:
    own = [rule.statement, rule.value] if isinstance(rule, Commitment) else [rule.description]
    return [phrase for text in (*own, *rule.keywords) for phrase in sentences(text)]


def _statements(text: str) -> list[str]:
    """Of a very long text, the two ends: instructions stand at the start, and corrections at the end."""
    found = list(dict.fromkeys(sentence[:_MAX_SENTENCE_CHARS] for sentence in sentences(text)))
    half = _MAX_SENTENCES // 2
    return found if len(found) <= _MAX_SENTENCES else found[:half] + found[-half:]
