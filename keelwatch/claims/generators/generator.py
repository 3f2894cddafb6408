"""What `collapse` and `conjecture` return."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from keelwatch.errors import BadInputError

Kind = Literal["numbers", "string", "cipher", "graph", "schema", "code"]

MAX_PREDICTED = 100_000


@dataclass(frozen=True)
class Generator:
    """The shortest rule that was found for a surface.

    It is `verified` if it was fitted to one part of the surface and then gave the rest exactly, with too much detail
    for luck. That is evidence about what comes next, not proof.
    """

    kind: Kind
    family: str
    explanation: str
    verified: bool = False
    held_out: int = 0
    bits: int = 0
    literal_bits: int = 0
    # Equal for two surfaces with the same generator. None where no rule was found.
    signature: Hashable = field(default=None, repr=False)
    items: Callable[[], Iterator[Any]] | None = field(default=None, repr=False, compare=False)
    apply: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    undo: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)

    def predict(self, n: int) -> list[Any]:
        """The first n terms or characters, those that were shown included."""
        if not 0 <= n <= MAX_PREDICTED:
            raise BadInputError(f"the number of terms to predict must be from 0 to {MAX_PREDICTED:,}")
        items = list(islice(self.items(), n)) if self.items else []
        if len(items) < n:
            raise BadInputError(f"this generator ({self.family}) gives {len(items):,} terms, not {n:,}")
        return items
