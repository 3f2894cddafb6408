"""Plausible wrong values for a field, best first."""

import random
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from keelwatch.faults.fields import Field, fields_of, number_as_period, parsed, spelling
from keelwatch.faults.periods import moved, read_period

Catalogue = Mapping[str, Sequence[Any]]
"""For a field's name, the entities that it may hold."""

NOISE = Decimal("0.05")
_CATALOGUED = 200

_FAMILIAR = [
    group.split(",")
    for group in (
        "Apple,Microsoft,Alphabet,Google,Amazon,Meta,Nvidia,Tesla,Netflix,Intel,Oracle,Samsung",
        "AAPL,MSFT,GOOGL,AMZN,META,NVDA,TSLA,NFLX,INTC,ORCL",
        "London,Paris,Berlin,Madrid,Rome,Oslo,Tokyo,Sydney,Toronto,New York,Chicago,San Francisco",
        "France,Germany,Spain,Italy,Japan,Canada,Brazil,India,Australia,United Kingdom,United States",
        "USD,EUR,GBP,JPY,CHF,CAD,AUD",
    )
]
_INVENTED = ("Marlow", "Halden", "Corvin", "Ashby", "Linden", "Weston", "Calder", "Norwood")
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:[eE][-+]?\d+)?")


def catalogue_of(payloads: Iterable[Any]) -> dict[str, list[Any]]:
    """The entities that these payloads hold, by the name of their field."""
    found: dict[str, dict[Any, None]] = {}
    for payload in payloads:
        for field in fields_of(parsed(payload))[0]:
            if field.is_entity and len(values := found.setdefault(field.name, {})) < _CATALOGUED:
                values[field.value] = None
    return {name: list(values) for name, values in found.items()}


def other_entities(
    field: Field, keywords: Mapping[str, Any], catalogue: Catalogue, rng: random.Random
) -> Iterator[Any]:
    listed = [value for name, values in catalogue.items() if spelling(name) == field.name for value in values]
    familiar = next((group for group in _FAMILIAR if field.value in group), [])
    for pool in (listed, keywords.get("enum", ()), keywords.get("examples", ()), familiar):
        alike = [value for value in pool if type(value) is type(field.value)]
        yield from rng.sample(alike, min(len(alike), 8))
    if "enum" not in keywords:
        for _ in range(8):
            yield type(field.value)(_lookalike(str(field.value), rng))


def _lookalike(text: str, rng: random.Random) -> str:
    if runs := list(re.finditer(r"\d+", text)):
        run = max(runs, key=lambda found: len(found[0]))
        first = "0" if run[0][0] == "0" and len(run[0]) > 1 else rng.choice("123456789")
        return text[: run.start()] + first + "".join(rng.choices(string.digits, k=len(run[0]) - 1)) + text[run.end() :]
    if text.isupper() and " " not in text:
        return re.sub("[A-Z]", lambda _: rng.choice(string.ascii_uppercase), text)
    word = rng.choice(_INVENTED)
    return re.sub(r"[^\W\d_]+", word.lower() if text[0].islower() else word, text, count=1)


def other_periods(field: Field, keywords: Mapping[str, Any], rng: random.Random) -> Iterator[Any]:
    value = field.value
    steps = [-1, 1, -2, 2, -7, 7] if field.period and field.period.grain == "day" else [-1, 1]
    rng.shuffle(steps)
    for step in steps:
        if not str(value).isdigit():
            yield moved(str(value).strip(), step) or value
        elif str(int(value) + step * _unit(field)).isdigit():
            after = int(value) + step * _unit(field)
            if not field.period or read_period(number_as_period(field.name, after)):
                yield after if isinstance(value, int) else str(after).zfill(len(value))
    options = [option for option in keywords.get("enum", ()) if type(option) is type(value)]
    yield from rng.sample(options, min(len(options), 8))


def _unit(field: Field) -> int:
    """What one step adds to a period that is a number: seconds or milliseconds since 1970 move by a day."""
    if not (field.period and field.period.instant):
        return 1
    return 86_400 * round(int(field.value) / (field.period.instant - datetime.fromtimestamp(0, UTC)).total_seconds())


def other_numbers(field: Field, keywords: Mapping[str, Any], rng: random.Random) -> Iterator[Any]:
    """Within NOISE, and as precise as the true value."""
    text = str(field.value)
    if not (found := _NUMBER.search(text)):
        return
    true = Decimal(found[0].replace(",", ""))
    unit = Decimal(str(keywords.get("multipleOf", 0))) or Decimal(1).scaleb(int(true.as_tuple().exponent))
    while isinstance(field.value, float) and "multipleOf" not in keywords and 0 < true * NOISE < unit:
        unit /= 10
    most = int(true * NOISE / unit)
    for attempt in range(8 if most else 0):
        # The last tries stay close, for a schema with tight bounds.
        units = rng.randint(max(1, most // 5), most) * rng.choice((-1, 1)) if attempt < 6 else (-1) ** attempt
        spelt = format(true + units * unit, ",f" if "," in found[0] else "f")
        changed = text[: found.start()] + spelt + text[found.end() :]
        yield int(Decimal(changed)) if isinstance(field.value, int) else type(field.value)(changed)
