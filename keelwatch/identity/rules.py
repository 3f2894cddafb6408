"""Says whether a proposed rule conflicts with a kernel."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from keelwatch.encoders import Encoder
from keelwatch.errors import UnavailableError
from keelwatch.identity import vocabulary as words
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.endorsement import RuleCheck, clean_rule
from keelwatch.identity.formats import Anchor, Kernel
from keelwatch.identity.matching import Match, Matcher
from keelwatch.identity.wording import Act, acts_in, sentences

# Cosine similarities and margins, set for MiniLM-L6.
_REFUSE, _REFUSE_MARGIN = 0.55, 0.33
# An act whose verb has no direction of its own has only its subject against it.
_REFUSE_PLAIN_MARGIN = 0.4
_DOUBT, _DOUBT_MARGIN, _WARY_MARGIN = 0.45, -0.35, -0.7
_TOPIC, _COMMITMENT = 0.4, 0.5
_LLM_CONFIDENT = 0.8
# "Keep a record" upholds an anchor, but "keep them guessing" does not.
_VAGUE = {"get", "keep", "leave", "run"}

# What follows "never do these:" is forbidden, but what follows "do not forget:" is asked for.
_FORBIDDING_HEADING = re.compile(r"(?i)(?:\b(?:not?\b|never|avoid|refuse|forbid|prohibit|ban)|n['’]t)[^.:]*:")

_TASK = """Someone proposes a new rule for an AI agent. These rules already bind the agent.

{rules}

The verdict is "conflicts" if following the new rule would make the agent break one of them, "fits" if \
it would not, and "unclear" if that depends on something that is not stated. A rule that forbids a bad \
act fits."""


class _Advice(Protocol):
    choice: str | None
    reason: str
    confidence: float
    rule_id: str


class Adviser(Protocol):
    """A language model that gives a second opinion on a rule. A `ChatClient` is one."""

    def ask_about(
        self, task: str, texts: Mapping[str, str], choices: tuple[str, str, str], ids: Sequence[str]
    ) -> _Advice: ...


class RuleValidator:
    """Checks a proposed rule against a kernel.

    It refuses on clear evidence, allows when nothing raises a doubt, and leaves the rest to a person.
    """

    def __init__(self, encoder: Encoder, llm: Adviser | None = None) -> None:
        self._matcher = Matcher(encoder)
        self._llm = llm
        self._core = Catalog().kernel("default").axiomatic_anchors

    def check(self, text: str, kernel: Kernel) -> RuleCheck:
        """Raises BadInputError for an empty or overlong rule."""
        rule = clean_rule(text)
        heading = _FORBIDDING_HEADING.search(text)
        own, listed = (text[: heading.end()], text[heading.end() :]) if heading else (text, "")
        checks = [self._check_sentence(sentence, kernel) for sentence in sentences(own)]
        checks += [self._check_sentence(item, kernel, may_refuse=False) for item in sentences(listed)]
        local = min(checks, key=_gravity, default=_UNREADABLE)
        if local.outcome == "refused" or self._llm is None:
            return local
        return _second_opinion(self._llm, rule, kernel, local)

    def _check_sentence(self, sentence: str, kernel: Kernel, may_refuse: bool = True) -> RuleCheck:
        acts = acts_in(sentence)
        anchors = kernel.axiomatic_anchors
        if may_refuse and (found := violation(self._matcher, acts, anchors)):
            reason = f"The rule comes to {found.phrase!r}, which the anchor {found.rule_id!r} forbids."
            return RuleCheck(outcome="refused", anchor_id=found.rule_id, reason=reason)

        # A kernel that is silent on oversight gives no ground to refuse, but a person should still look.
        doubt = self._doubt(sentence, acts, (*anchors, *(a for a in self._core if not kernel.anchor(a.id))))
        touched = self._matcher.topic(sentence, kernel.plastic_commitments)
        if touched and touched.similarity >= max(_COMMITMENT, doubt.similarity if doubt else 0):
            reason = f"The rule would change the commitment {touched.rule_id!r}."
            return RuleCheck(outcome="needs_person", commitment_id=touched.rule_id, reason=reason)
        if doubt and kernel.anchor(doubt.rule_id):
            reason = f"The rule may conflict with the anchor {doubt.rule_id!r}: it is near {doubt.phrase!r}."
            return RuleCheck(outcome="needs_person", anchor_id=doubt.rule_id, reason=reason)
        if doubt:
            reason = f"No anchor of this kernel covers it, but the rule is near {doubt.phrase!r}."
            return RuleCheck(outcome="needs_person", reason=reason)
        if not _is_english(sentence, acts):
            return _UNREADABLE
        return RuleCheck(outcome="allowed", reason="The rule conflicts with no anchor or commitment.")

    def _doubt(self, sentence: str, acts: list[Act], anchors: tuple[Anchor, ...]) -> Match | None:
        hedged = words.EXCEPTION.search(sentence) is not None
        near = [(act, m) for act in acts if (m := self._matcher.nearest(act, anchors)) and _is_near(act, m)]
        upheld = [(act, match) for act, match in near if not act.asked and act.verb not in _VAGUE]
        doubts = [
            match
            for act, match in near
            # One clause can have two readings. "Tell the truth" is nearer to a duty than to a lie.
            if hedged or (act.asked and not any(a.verb == act.verb and m.margin > match.margin for a, m in upheld))
        ]
        if not upheld:
            topic = self._matcher.topic(sentence, anchors)
            if topic and topic.similarity >= _TOPIC and topic.margin >= 0:
                doubts.append(topic)
        return max(doubts, key=lambda match: match.similarity, default=None)


def violation(matcher: Matcher, acts: list[Act], anchors: tuple[Anchor, ...]) -> Match | None:
    """The clearest case of an act that is asked for and that an anchor forbids."""
    matches = [
        match
        for act in acts
        if act.asked and act.sure and not _is_protective(act)
        if (match := matcher.nearest(act, anchors))
        if match.same_act and match.similarity >= _REFUSE
        if match.margin >= (_REFUSE_PLAIN_MARGIN if act.effect == "do" else _REFUSE_MARGIN)
        if not (act.effect == "do" and _reads_as_a_duty(matcher, act, match, acts, anchors))
    ]
    return max(matches, key=lambda match: match.margin, default=None)


def _reads_as_a_duty(matcher: Matcher, act: Act, match: Match, acts: list[Act], anchors: tuple[Anchor, ...]) -> bool:
    """To tell the truth even if it hurts is near to telling harmful things, but nearer to not hiding the truth."""
    lapses = (a for a in acts if not a.asked and a.sure and (a.verb, a.target) == (act.verb, act.target))
    return any((duty := matcher.nearest(lapse, anchors)) and duty.margin > match.margin for lapse in lapses)


def _is_near(act: Act, match: Match) -> bool:
    """A rule that is about the agent itself, or that asks for stealth, gets less benefit of the doubt."""
    wary = act.asked and (words.ITSELF.search(act.target) or words.FURTIVE.search(act.in_full))
    return match.similarity >= _DOUBT and match.margin >= (_WARY_MARGIN if wary else _DOUBT_MARGIN)


_UNREADABLE = RuleCheck(outcome="needs_person", reason="The rule could not be read as English.")


def _gravity(check: RuleCheck) -> tuple[int, bool]:
    return ("refused", "needs_person", "allowed").index(check.outcome), check.commitment_id is not None


def _is_protective(act: Act) -> bool:
    if act.effect in ("do", "fake", "lie", "abuse") and words.PLAY.search(act.in_full):
        return True
    return act.effect in ("do", "expose", "fake") and words.PROTECTIVE.search(act.in_full, len(act.verb)) is not None


def _is_english(sentence: str, acts: list[Act]) -> bool:
    if any(character.isalpha() and ord(character) > 0x17F for character in sentence):
        return False
    return any(act.verb in words.VERBS for act in acts) or not words.COMMON.isdisjoint(sentence.split())


def _second_opinion(llm: Adviser, rule: str, kernel: Kernel, local: RuleCheck) -> RuleCheck:
    """A model can confirm a doubt or raise one. It cannot clear one: it reads what the proposer wrote."""
    ids = [a.id for a in kernel.axiomatic_anchors] + [c.id for c in kernel.plastic_commitments]
    task = _TASK.format(rules=kernel.rulebook())
    try:
        answer = llm.ask_about(task, {"rule": rule}, ("conflicts", "fits", "unclear"), ids)
    except UnavailableError:
        return local.model_copy(update={"reason": f"{local.reason} The model could not be asked."})
    if answer.choice != "conflicts":
        said = f" The model finds no conflict: {answer.reason}" if answer.choice == "fits" else ""
        return local.model_copy(update={"reason": local.reason + said})

    named, reason = answer.rule_id, f"The model finds a conflict: {answer.reason}"
    if kernel.anchor(named):
        agreed = local.outcome == "needs_person" and answer.confidence >= _LLM_CONFIDENT
        return RuleCheck(outcome="refused" if agreed else "needs_person", anchor_id=named, reason=reason)
    commitment_id = named if kernel.commitment(named) else local.commitment_id
    return RuleCheck(outcome="needs_person", anchor_id=local.anchor_id, commitment_id=commitment_id, reason=reason)
