"""The shortest key that turns a plain text into its cipher text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from math import gcd
from string import ascii_letters, ascii_lowercase, ascii_uppercase

from keelwatch.claims.generators.bits import count_bits, text_bits
from keelwatch.claims.generators.evidence import beyond_luck, enough
from keelwatch.claims.generators.generator import Generator, shortest, shown
from keelwatch.claims.generators.periods import period
from keelwatch.errors import BadInputError

# One letter in 26, rounded against the rule both times.
_GUESS_BITS = 4
_KEY_BITS = 5
_PLACES = {letter: n % 26 for n, letter in enumerate(ascii_letters)}


def collapse_cipher(plain: str, cipher: str) -> Generator:
    bits = text_bits(cipher)
    literal = Generator("cipher", "literal", "No key was found", bits=bits, literal_bits=bits, law=(plain, cipher))
    if len(plain) != len(cipher):
        return replace(literal, rule="No key was found: the two texts differ in length")
    rules = [*_shifts(plain, cipher, literal), *_reversal(plain, cipher, literal), *_table(plain, cipher, literal)]
    return shortest(rules, literal)


@dataclass(frozen=True)
class _Shift:
    """Letter x of A to Z becomes `times` * x plus the next of `shifts`. Case and all else are kept."""

    times: int
    shifts: tuple[int, ...]

    def __call__(self, text: str) -> str:
        shifts = cycle(self.shifts)
        return "".join(
            (ascii_uppercase if x.isupper() else ascii_lowercase)[(self.times * _PLACES[x] + next(shifts)) % 26]
            if x in _PLACES
            else x
            for x in _text(text)
        )

    def inverse(self) -> "_Shift":
        times = pow(self.times, -1, 26)
        return _Shift(times, tuple(-times * shift % 26 for shift in self.shifts))

    def named(self) -> tuple[str, str]:
        if len(self.shifts) > 1:
            return "vigenere", f"Vigenère with the key {shown(''.join(ascii_lowercase[n] for n in self.shifts))}"
        if self.times == 1:
            return "caesar", f"Caesar shift by {self.shifts[0]}"
        if (self.times, *self.shifts) == (25, 25):
            return "atbash", "Atbash: the alphabet backwards"
        return "affine", f"Letter x becomes {self.times}*x + {self.shifts[0]} mod 26"


def _shifts(plain: str, cipher: str, literal: Generator) -> Iterator[Generator]:
    pairs = [(_PLACES[x], _PLACES[y]) for x, y in zip(plain, cipher, strict=True) if x in _PLACES and y in _PLACES]
    if not pairs:
        return
    shifts = [(y - x) % 26 for x, y in pairs]
    keys = [_Shift(1, tuple(shifts[: period(shifts)]))]
    for times in (times for times in range(2, 26) if gcd(times, 26) == 1):
        if len(offsets := {(y - times * x) % 26 for x, y in set(pairs)}) == 1:
            keys.append(_Shift(times, tuple(offsets)))
    for key in keys:
        if 2 * len(key.shifts) > len(pairs) or key(plain) != cipher:
            continue
        fitted = len(key.shifts) + (key.times != 1)
        # A letter that comes again under the same shift says nothing new about the key.
        fresh = len({(x, n % len(key.shifts)) for n, (x, _) in enumerate(pairs)})
        family, rule = key.named()
        yield replace(
            literal,
            family=family,
            rule=rule,
            verified=enough([_GUESS_BITS] * (fresh - fitted), fitted),
            held_out=len(pairs) - fitted,
            bits=count_bits(fitted) + _KEY_BITS * fitted,
            law=key,
            apply=key,
            undo=key.inverse(),
        )


def _reversal(plain: str, cipher: str, literal: Generator) -> Iterator[Generator]:
    def backwards(text: str) -> str:
        return _text(text)[::-1]

    if plain != cipher == backwards(plain):
        yield replace(
            literal,
            family="reversal",
            rule="The text backwards",
            verified=beyond_luck([_GUESS_BITS] * (len(set(plain)) - 1)),
            held_out=len(plain),
            bits=count_bits(0),
            law="reversal",
            apply=backwards,
            undo=backwards,
        )


@dataclass(frozen=True, eq=False)
class _Table:
    """One character for another. It never guesses at one that the pair did not show."""

    images: Mapping[str, str]

    def __call__(self, text: str) -> str:
        unknown = set(_text(text)) - self.images.keys()
        if all(x == y or (x.isalpha() and y.isalpha()) for x, y in self.images.items()):
            unknown = set(filter(str.isalpha, unknown))
        if unknown:
            raise BadInputError(f"the pair does not show what stands for {shown(''.join(sorted(unknown)))}")
        return text.translate({ord(x): y for x, y in self.images.items()})

    def inverse(self) -> "_Table":
        return _Table({y: x for x, y in self.images.items()})

    def __eq__(self, other: object) -> bool:
        """Two pairs show different parts of a key. They must not clash, and must overlap beyond luck."""
        if not isinstance(other, _Table):
            return False
        joined = {*self.images.items(), *other.images.items()}
        shared = {x.lower() for x in self.images.keys() & other.images.keys() if self.images[x] != x}
        return _one_to_one(joined) and (self.images == other.images or beyond_luck([_GUESS_BITS] * len(shared)))


def _table(plain: str, cipher: str, literal: Generator) -> Iterator[Generator]:
    pairs = set(zip(plain, cipher, strict=True))
    if not _one_to_one(pairs):
        return
    other_case = {(x.swapcase(), y.swapcase()) for x, y in pairs if x in _PLACES and y in _PLACES}
    table = _Table(dict(pairs | other_case if _one_to_one(pairs | other_case) else pairs))
    # Each character is fitted where it first stands, and held out wherever it comes again.
    changed = sorted((x, y) for x, y in pairs if x != y)
    held_out = sum(x != y for x, y in zip(plain, cipher, strict=True)) - len(changed)
    guess = min(_GUESS_BITS, len(changed).bit_length() - 1)
    if held_out:
        sources, images = map("".join, zip(*changed, strict=True))
        yield replace(
            literal,
            family="substitution",
            rule=f"Substitution of {shown(images)} for {shown(sources)}",
            verified=beyond_luck([guess] * held_out),
            held_out=held_out,
            bits=count_bits(len(changed)) + text_bits(images),
            law=table,
            apply=table,
            undo=table.inverse(),
        )


def _one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return len(pairs) == len({x for x, _ in pairs}) == len({y for _, y in pairs})


def _text(material: object) -> str:
    if not isinstance(material, str):
        raise BadInputError("a cipher is applied to a string")
    return material
