"""The words that mean much the same as a given one, by the static encoder's own vocabulary."""

import functools
import json
from collections.abc import Sequence

import numpy as np

from keelwatch.encoders import DEFAULT_MODEL, encoder_for, model_file
from keelwatch.settings import EncoderSettings

NEAREST = 40
UNRELATED = 0.3
"""Below this cosine, two words have nothing to do with each other."""


class Thesaurus:
    """Finds the words of an encoder's vocabulary that are closest to a given one."""

    def __init__(self, settings: EncoderSettings) -> None:
        self._encoder = encoder_for(settings)
        tokenizer = json.loads(model_file(settings.model or DEFAULT_MODEL, "tokenizer.json").read_bytes())
        # A unigram model lists each token with its score, and marks those that begin a word.
        tokens = (token if isinstance(token, str) else token[0] for token in tokenizer["model"]["vocab"])
        words = dict.fromkeys(token.lstrip("▁Ġ").casefold() for token in tokens)
        self._words = [word for word in words if word.isalpha() and len(word) > 2]
        vectors = self._encoder.encode(self._words)
        # All of a model's vectors lean one way, which would make every rare word close to every other.
        self._lean = vectors.mean(axis=0)
        vectors -= self._lean
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        self._vectors = vectors

    def near(self, words: Sequence[str]) -> list[dict[str, float]]:
        """For each word, its nearest, each with a closeness above 0 and up to 1."""
        asked = self._encoder.encode(words) - self._lean
        cosines = (self._vectors @ (asked / np.linalg.norm(asked, axis=1, keepdims=True)).T).T
        found = []
        for row in cosines:
            related = np.flatnonzero(row > UNRELATED)
            nearest = related[np.argsort(-row[related])[:NEAREST]]
            found.append({self._words[n]: float(row[n] - UNRELATED) / (1 - UNRELATED) for n in nearest})
        return found


@functools.cache
def thesaurus_for(settings: EncoderSettings) -> Thesaurus:
    """A transformer would take minutes over a vocabulary, so the default static encoder stands in for it."""
    return Thesaurus(settings if settings.backend == "static" else EncoderSettings())
