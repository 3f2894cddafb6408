"""Untrusted text as a model is shown it: between tags that carry a code, and in parts if it is too long."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self

SHORTEST_SPLIT = 500
_OVERLAP = 200
# Local servers read these, even within a message, as the tokens that end it or begin another role's.
_TEMPLATE_TOKEN = re.compile(
    r"<(?=[|\uff5c][^\s<>]{1,40}>|\w{1,40}\|>|/?s>|[be]os>|(?:start|end)_of_turn>|</?SYS>>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_RESULTS|TOOL_CALLS)\])"
)


class Material(Protocol):
    """What one call shows a model."""

    @property
    def size(self) -> int:
        """The characters that are to be judged."""

    @property
    def context_size(self) -> int:
        """The characters that are shown only so that those can be understood."""

    @property
    def judged_text(self) -> str: ...

    @property
    def can_split(self) -> bool: ...

    @property
    def is_over_budget(self) -> bool:
        """Whether it is to be split even if the model could take it."""

    def split(self) -> tuple[Self, ...]:
        """Smaller parts, in order, which between them hold all that is to be judged."""

    def shown(self, code: str) -> str: ...


@dataclass(frozen=True)
class TextRange:
    """Some characters of a text."""

    text: str
    start: int
    stop: int

    @classmethod
    def whole(cls, text: str) -> Self:
        return cls(text, 0, len(text))

    def __len__(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        before = f"{left_out(self.start)}\n" if self.start else ""
        after = f"\n{left_out(len(self.text) - self.stop)}" if self.stop < len(self.text) else ""
        return before + self.text[self.start : self.stop] + after

    def halves(self) -> tuple["TextRange", "TextRange"]:
        """They overlap, so that a sentence across the middle is whole in one of them."""
        middle, overlap = self.start + len(self) // 2, min(_OVERLAP, len(self) // 8)
        return TextRange(self.text, self.start, middle + overlap), TextRange(self.text, middle - overlap, self.stop)


@dataclass(frozen=True)
class NamedTexts:
    """Material that is a few texts, all of which are to be judged."""

    spans: Mapping[str, TextRange]
    context_size = 0
    is_over_budget = False

    @classmethod
    def of(cls, texts: Mapping[str, str]) -> Self:
        return cls({name: TextRange.whole(text) for name, text in texts.items()})

    @property
    def size(self) -> int:
        return sum(map(len, self.spans.values()))

    @property
    def judged_text(self) -> str:
        return "\n".join(map(str, self.spans.values()))

    @property
    def can_split(self) -> bool:
        return max(map(len, self.spans.values())) > SHORTEST_SPLIT

    def split(self) -> tuple["NamedTexts", ...]:
        name, longest = max(self.spans.items(), key=lambda each: len(each[1]))
        return tuple(NamedTexts({**self.spans, name: half}) for half in longest.halves())

    def shown(self, code: str) -> str:
        return "\n".join(tagged(name, code, str(span)) for name, span in self.spans.items())


def tagged(name: str, code: str, text: str) -> str:
    return f"<{name}-{code}>\n{text}\n</{name}-{code}>"


def left_out(characters: int) -> str:
    return f"[{characters} characters left out]"


def without_template_tokens(text: str) -> str:
    """A space after its bracket makes such a token plain text."""
    return _TEMPLATE_TOKEN.sub(r"\g<0> ", text)
