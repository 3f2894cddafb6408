"""What `collapse` and `conjecture` return."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, takewhile
from typing import Any, Literal, TypeVar

from keelwatch.claims.bounds import MAX_DIGITS
from keelwatch.claims.claim import Rational
from keelwatch.errors import BadInputError

T = TypeVar("T")
SurfaceKind = Literal["numbers", "string", "cipher", "graph", "schema", "code"]

MAX_PREDICTED = 10_000
TOO_LONG = 10**MAX_DIGITS


@dataclass(frozen=True)
class Generator:
    """The shortest rule that was found for a surface: the numbers, text or other data that it is to explain.

    It is `verified` if it was fitted to one part of the surface and then gave the rest exactly, in too much detail for
    luck. That is evidence about what comes next, not proof.
    """

    kind: SurfaceKind
    family: str
    rule: str
    verified: bool = False
    held_out: int = 0
    bits: int = 0
    literal_bits: int = 0
    # What `certify` said of a conjectured closed form.
    certificate: Mapping[str, Any] | None = field(default=None, repr=False)
    # How many terms or characters the surface has.
    length: int = field(default=0, repr=False)
    # The rule without its starting values: equal for two surfaces that have the same generator.
    law: object = field(default=None, repr=False)
    items: Callable[[], Iterator[Any]] | None = field(default=None, repr=False, compare=False)
    apply: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    undo: Callable[[str], str] | None = field(default=None, repr=False, compare=False)

    @property
    def explanation(self) -> str:
        if self.verified:
            return f"{self.rule}. Verified: it gave all {self.held_out:,} held-out {_ITEMS[self.kind]} exactly."
        if self.held_out:
            return f"{self.rule}. Not verified: the held-out {_ITEMS[self.kind]} ({self.held_out:,}) say too little."
        return f"{self.rule}. Not verified."

    def predict(self, n: int) -> list[Any]:
        """The first n terms or characters, those that were shown included. Terms are integers or fractions."""
        if self.items is None:
            raise BadInputError(f"only numbers and strings have terms to predict, and this is a {self.kind} surface")
        if not 0 <= n <= MAX_PREDICTED:
            raise BadInputError(f"the number of terms to predict must be from 0 to {MAX_PREDICTED:,}")
        items = list(islice(self.items(), n))
        if len(items) < n:
            raise BadInputError(f"this generator ({self.family}) gives only {len(items):,} terms, not {n:,}")
        return items

    def summary(self, more: int) -> dict[str, Any]:
        """For JSON, with up to `more` of the terms that follow the surface if the rule is verified.

        They are strings, because JSON has no fractions and its readers round long integers.
        """
        following = islice(self.items(), self.length, self.length + more) if self.verified and self.items else ()
        return {
            "kind": self.kind,
            "family": self.family,
            "rule": self.rule,
            "verified": self.verified,
            "held_out": self.held_out,
            "bits": self.bits,
            "literal_bits": self.literal_bits,
            "explanation": self.explanation,
            "next": [str(item) for item in takewhile(_printable, following)],
            "certificate": self.certificate,
        }


def _printable(item: Rational | str) -> bool:
    return isinstance(item, str) or max(abs(item.numerator), item.denominator) < TOO_LONG


_ITEMS = {
    "numbers": "terms",
    "string": "characters",
    "cipher": "characters",
    "graph": "pairs of nodes",
    "schema": "records",
    "code": "statements",
}


def verbatim(kind: SurfaceKind, items: Sequence[Any], bits: int, rule: str) -> Generator:
    """The description that lists every term or character, and that any rule has to beat."""
    return Generator(
        kind, "literal", rule, bits=bits, literal_bits=bits, length=len(items), law=items, items=partial(iter, items)
    )


def shortest(found: Iterable[Generator], literal: Generator) -> Generator:
    """The shortest verified rule; failing that, the shortest description of any kind."""
    return min([literal, *found], key=lambda generator: (not generator.verified, generator.bits))


def shown(text: str) -> str:
    """Someone's text, cut short and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def exactly(count: int, what: str, material: Sequence[T]) -> Sequence[T]:
    if len(material) != count:
        raise BadInputError(f"this generator is cast onto {what}: it takes {count:,}, not {len(material):,}")
    return material
