"""A system prompt, split into sentences and hashed."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[。！？]|$)\s*", re.MULTILINE)


class Prompt(NamedTuple):
    """A system prompt's sentences, each with a keyed hash that leaves out words with digits."""

    sentences: tuple[str, ...]
    shapes: tuple[str, ...]


@lru_cache(maxsize=64)
def read_prompt(text: str, key: bytes) -> Prompt:
    sentences = tuple(_SENTENCE.findall(text))
    shapes = (" ".join(word for word in each.split() if not any(map(str.isdigit, word))) for each in sentences)
    return Prompt(
        sentences,
        tuple(blake2b(each.encode(errors="replace"), key=key[:64], digest_size=5).hexdigest() for each in shapes),
    )
