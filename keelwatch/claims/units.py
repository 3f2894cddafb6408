"""Units, known only well enough to see that an equation may convert between them. No conversion is ever verified."""

from fractions import Fraction
from functools import cache

from keelwatch.claims.claim import Rational
from keelwatch.claims.vocabulary import words

# The spellings of each unit, and its size among its own kind.
_KINDS = {
    "time": "ms millisecond=0.001, s sec second=1, min minute=60, h hr hour=3600, day=86400, wk week=604800, "
    "mo month=2592000, yr year=31536000, decade=315360000, century centuries=3153600000",
    "length": "nm=0.000001, mm millimeter millimetre=1, cm centimeter centimetre=10, m meter metre=1000, "
    "km kilometer kilometre=1000000, inch inches \" ″ ”=25.4, ft foot feet ' ’=304.8, yd yard=914.4, mi mile=1609344",
    "mass": "mg milligram=0.001, g gram=1, kg kilo kilogram=1000, tonne=1000000, oz ounce=28.35, lb pound=453.6, "
    "stone=6350.4, ton=907200",
    "volume": "ml milliliter millilitre=1, l liter litre=1000, tsp teaspoon=4.93, tbsp tablespoon=14.79, cup=236.64, "
    "pint=473.28, qt quart=946.56, gal gallon=3786.24",
    "money": "cent ¢ penny pennies pence=1, nickel=5, dime=10, quarter=25, $ dollar usd buck=100",
    "data": "bit=0.125, byte=1, kb kilobyte=1000, mb megabyte=1000000, gb gigabyte=1000000000, "
    "tb terabyte=1000000000000, kib=1024, mib=1048576, gib=1073741824",
    "energy": "j joule=1, kj=1000, wh=3600, kwh=3600000, mwh=3600000000",
    "power": "w watt=1, kw kilowatt=1000, mw megawatt=1000000",
    "speed": "kph kmh=1, mph=1.609, knot=1.852",
    "count": "single=1, pair couple=2",
    "temperature": "°c celsius=1, °f fahrenheit=1.8, kelvin=1.0",
    "angle": "° degree=1, rad radian=57.3",
}
_UNITS = {
    spelling: (kind, spellings.split()[0], Fraction(size))
    for kind, listed in _KINDS.items()
    for spellings, size in (unit.split("=") for unit in listed.split(", "))
    for spelling in spellings.split()
} | {sign: ("money", sign, Fraction(100)) for sign in "€£¥₹"}
_UNITS |= {"euro": _UNITS["€"], "eur": _UNITS["€"]}
# Months, areas and volumes, which sizes alone do not give.
_MORE_FACTORS = {"time": (4, 12, 52, 31), "length": (9, 27, 144, 1728, 10_000), "data": (1024,)}

LETTERS = words("g m s h l L W J V")
"""Units that could as well be variables."""

_COINS = words("nickel dime quarter")
_ORDINALS = words("st nd rd th")


def stem(word: str) -> str:
    """The same for a noun and its plural, and for each spelling of a unit. Only a unit's stem is a unit."""
    if unit := _find(word):
        return unit[1]
    bare = word.removesuffix("s").removesuffix("e").removesuffix("i").removesuffix("y") or word
    return f"{bare}-" if is_known(bare) else bare  # bites are not bits


def kind_of(word: str) -> str | None:
    unit = _find(word)
    return unit[0] if unit else None


def is_known(word: str) -> bool:
    return _find(word) is not None


def is_suffix(word: str) -> bool:
    """Whether it may touch its number. Other letters that do are algebra."""
    return (
        word in _ORDINALS or is_known(word) or (len(word) > 3 and word.isascii() and word.isalpha() and word.islower())
    )


def converts(word: str, ratio: Rational) -> bool:
    """Whether another unit of this one's kind differs from it by this factor, which is above 1."""
    if not (unit := _find(word)):
        return False
    whole, rough = _factors(unit[0], unit[2])
    return ratio in whole or any(abs(Fraction(ratio - factor)) * 200 <= factor for factor in rough)


@cache
def _factors(kind: str, size: Fraction) -> tuple[set[Rational], set[Rational]]:
    sizes = {other for of, name, other in _UNITS.values() if of == kind and name not in _COINS}
    factors: set[Rational] = {max(size / other, other / size) for other in sizes} | {*_MORE_FACTORS.get(kind, ())}
    return factors, {factor for factor in factors if factor.denominator > 1 and factor > 1.5}


def _find(word: str) -> tuple[str, str, Fraction] | None:
    word = word.lower()
    return _UNITS.get(word) or _UNITS.get(word.removesuffix("s"))
