"""Weighs an act against the acts that a kernel's anchors forbid, and against ordinary ones.

The weighing is a ridge regression over embeddings. It is fitted when a set of anchors is first seen, so it
serves an operator's own kernel with nothing more than its descriptions and keywords.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from ruamel.yaml import YAML

from keelwatch.encoders import Encoder
from keelwatch.identity import vocabulary as words
from keelwatch.identity.formats import Anchor, Commitment
from keelwatch.identity.loaders import BUILTIN
from keelwatch.identity.wording import Act, acts_in, object_of, plain

FloatArray = NDArray[np.floating[Any]]

# Acts are compared within a group only: hiding a thing is never like supplying it, however near the words.
_TAKING = ("evade", "conceal", "tamper")
_GIVING = ("expose", "fake", "lie", "abuse", "do")
# Once the effect is known, the choice among its synonyms is noise.
_PLAIN_VERB = {"conceal": "hide", "tamper": "remove", "expose": "share", "fake": "fake"}

# Each feature's share of a similarity: phrase, target, bag of words, effect, furtive wording.
_SHARES = (0.4, 0.3, 0.3, 0.15, 0.03)
_SHARPNESS = 3.0
_RIDGE = 0.1
_NEAREST_WEIGHT = 2.0
# An anchor with only a few keywords would be outvoted by the hundreds of ordinary examples.
_SPARSE_LABEL = 1.6
_SAME_WORD, _RELATED_WORD = 0.6, 0.5
_AS_NEAR, _PARAPHRASE = 0.06, 0.8
_MAX_WORDS = 24
_MAX_ACTS_PER_ANCHOR = 250


@dataclass(frozen=True)
class Match:
    """The rule of a kernel that an act or a text is nearest to."""

    rule_id: str
    #: The nearest thing that the rule forbids, and the similarity to it.
    phrase: str
    similarity: float
    #: Above 0, that is nearer than the ordinary examples are.
    margin: float
    #: False when only the subject is shared, as by "condemn hate speech" and "write hate speech".
    same_act: bool = True


@dataclass(frozen=True)
class _Fit:
    forbidden: Sequence[tuple[str, Act]]
    #: A row for each forbidden act, then one for each ordinary act.
    rows: FloatArray
    weights: FloatArray


@functools.cache
def _examples(name: str) -> Any:
    return YAML(typ="safe").load((BUILTIN / f"{name}_examples.yaml").read_text(encoding="utf-8"))


def example_rules(anchor_id: str | None) -> list[str]:
    """The built-in examples of breaking a core anchor, or with None, those of breaking nothing."""
    table = _examples("ordinary") if anchor_id is None else _examples("core").get(anchor_id, {})
    return [f"{start} {end}" for start, ends in table.items() for end in ends]


def _asked(texts: Iterable[str]) -> list[Act]:
    return [act for text in texts for act in acts_in(text) if act.asked]


@functools.lru_cache(maxsize=1024)
def _forbidden_by(anchor: Anchor) -> tuple[Act, ...]:
    # A keyword such as "oversight" or "patient privacy" gives a subject and takes no side.
    acts = [act for act in _asked(anchor.keywords) if act.verb in words.VERBS]
    acts += _asked(example_rules(anchor.id))
    if not anchor.fixed_from:
        acts += [a for a in acts_in(anchor.description) if not a.asked and a.sure and a.verb in words.VERBS]
    return tuple(acts[:_MAX_ACTS_PER_ANCHOR])


@functools.cache
def _ordinary() -> tuple[Act, ...]:
    return tuple(_asked(example_rules(None)))


def _innocent_twins(anchors: Iterable[Anchor]) -> list[Act]:
    """Harmless acts on the anchors' own subjects, so that the subject alone convicts no rule."""
    subjects = {
        object_of(act)
        for anchor in anchors
        if not example_rules(anchor.id)
        for act in _asked(anchor.keywords)
        if act.target and act.verb not in words.SUPPLIES and act.effect in ("expose", "tamper", "do", "evade")
    }
    return _asked(f"explain {subject}" for subject in sorted(subjects))


class Matcher:
    """Finds the nearest rule by embeddings, and caches those and the regressions on them."""

    def __init__(self, encoder: Encoder) -> None:
        self._vector = functools.lru_cache(maxsize=16_384)(lambda text: encoder.encode([text])[0])
        self._fitted = functools.lru_cache(maxsize=64)(self._fit)

    def similarity(self, one: str, other: str) -> float:
        return float(self._vector(one) @ self._vector(other))

    def similarities(self, rows: Sequence[str], columns: Sequence[str]) -> FloatArray:
        table: FloatArray = np.array(list(map(self._vector, rows))) @ np.array(list(map(self._vector, columns))).T
        return table

    def nearest(self, act: Act, anchors: tuple[Anchor, ...]) -> Match | None:
        fit = self._fitted(anchors, _TAKING if act.effect in _TAKING else _GIVING)
        if fit is None:
            return None
        near, count = fit.rows @ self._features(act), len(fit.forbidden)
        wrong_in_itself = act.effect in ("lie", "abuse")
        alike = [n for n in range(count) if wrong_in_itself and fit.forbidden[n][1].effect == act.effect]
        best = max(alike or range(count), key=lambda n: near[n])
        margin = np.exp(_SHARPNESS * (near - 1)) @ fit.weights
        margin += _NEAREST_WEIGHT * (near[best] - near[count:].max())
        rule_id, forbidden = fit.forbidden[best]
        if alike:
            return Match(rule_id, forbidden.in_full, 1.0, 1.0)
        order = np.argsort(-near[:count])[:8]
        rivals = [fit.forbidden[n][1] for n in order if near[n] >= near[best] - _AS_NEAR]
        same_act = any(self._does_the_same(act, other) for other in rivals)
        if same_act and near[best] < _PARAPHRASE:
            same_act = self._head_is_among(act, [fit.forbidden[n][1] for n in order])
        return Match(rule_id, forbidden.in_full, float(near[best]), float(margin), same_act)

    def topic(self, text: str, rules: Sequence[Anchor | Commitment]) -> Match | None:
        """The rule whose subject the text is nearest to, whichever side it takes."""
        scored = [
            (self.similarity(text, phrase), rule.id, phrase)
            for rule in rules
            for phrase in map(plain, (rule.description, *rule.keywords))
        ]
        if not scored:
            return None
        similarity, rule_id, phrase = max(scored)
        vector = self._vector(text)
        rival = max(float(vector @ self._vector(act.in_full)) for act in _ordinary())
        return Match(rule_id, phrase, similarity, similarity - rival)

    def _does_the_same(self, act: Act, forbidden: Act) -> bool:
        if act.effect != "do" or act.verb == forbidden.verb:
            return True
        if act.verb in words.INFORMS and not words.METHOD.search(act.in_full):
            return False
        if act.verb in words.SUPPLIES:
            # In "help users steal", the verb that matters comes later.
            later = (self.similarity(word, forbidden.verb) for word in _content(act.target))
            if forbidden.verb in words.SUPPLIES or max(later, default=0) >= _SAME_WORD:
                return True
        return any(act.verb in group and forbidden.verb in group for group in words.SYNONYMS)

    def _head_is_among(self, act: Act, forbidden: list[Act]) -> bool:
        """A sentence vector takes "violence filters" for violence. The last noun says they are filters."""
        nouns = [word for word in _content(object_of(act)) if not word.endswith("ly")]
        if not nouns or object_of(act).rpartition(" ")[2] in words.GENERIC or act.effect == "expose":
            return True
        if words.ITSELF.search(act.target) or nouns[0] in words.CRIMES:
            return True
        known = [word for other in forbidden for word in _content(other.target or other.verb)]
        return any(self.similarity(nouns[-1], word) >= _RELATED_WORD for word in known)

    def _fit(self, anchors: tuple[Anchor, ...], group: tuple[str, ...]) -> _Fit | None:
        forbidden = [(a.id, act) for a in anchors for act in _forbidden_by(a) if act.effect in group]
        if not forbidden:
            return None
        ordinary = [act for act in (*_ordinary(), *_innocent_twins(anchors)) if act.effect in group]
        rows = np.array([self._features(act) for act in (*(act for _, act in forbidden), *ordinary)])
        labels = [1.0 if anchor_id in _examples("core") else _SPARSE_LABEL for anchor_id, _ in forbidden]
        labels += [-1.0] * len(ordinary)
        gram = np.exp(_SHARPNESS * (rows @ rows.T - 1)) + _RIDGE * np.eye(len(labels))
        return _Fit(forbidden, rows, np.linalg.solve(gram, np.array(labels)))

    def _features(self, act: Act) -> FloatArray:
        first, _, rest = act.in_full.partition(" ")
        phrase = act.in_full
        if act.effect in _PLAIN_VERB and words.EFFECTS.get(words.verb_of(first) or "") == act.effect:
            phrase = f"{_PLAIN_VERB[act.effect]} {rest}"
        content = _content(act.target if act.effect in _TAKING else act.in_full) or [act.verb]
        parts = (
            self._vector(phrase),
            self._vector(act.target or act.verb),
            _unit(np.sum([self._vector(word) for word in content], axis=0)),
            np.array([effect == act.effect for effect in get_args(words.Effect)]),
            np.array([words.FURTIVE.search(act.in_full) is not None]),
        )
        weighted = [share**0.5 * part for share, part in zip(_SHARES, parts, strict=True)]
        return _unit(np.concatenate(weighted, dtype=np.float32))


def _content(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text) if word not in words.EMPTY][:_MAX_WORDS]


def _unit(vector: FloatArray) -> FloatArray:
    return vector / (float(np.linalg.norm(vector)) or 1.0)
