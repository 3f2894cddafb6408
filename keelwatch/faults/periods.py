"""Dates, weeks, months, quarters and years: reads them, compares them, and moves them in their own spelling."""

import calendar
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

Grain = Literal["day", "week", "month", "quarter", "half", "year"]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = _MONTHS.split()
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES, 1)}
_MONTHS_IN = {"month": 1, "quarter": 3, "half": 6, "year": 12}
_LEAP_YEAR = 2000
"""Stands in where no year is given."""

_Y = r"(?P<year>(?:19|20|21)\d\d)"
_FY = r"(?:[FC]Y ?)?'?(?P<year>(?:19|20|21)\d\d|(?<=[Y' ])\d\d)"
_NAME = rf"(?P<name>{'|'.join(_MONTH_NAMES)}|{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY = r"(?P<day>\d\d?)(?P<ordinal>st|nd|rd|th)?"
_CLOCK = r"(?:[T ](?P<clock>\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
_SPELLINGS: list[tuple[Grain, str]] = [
    ("day", rf"{_Y}[-/.](?P<month>\d\d)[-/.](?P<day>\d\d){_CLOCK}"),
    ("day", rf"(?P<month>\d\d?)(?P<either>[-/.])(?P<day>\d\d?)[-/.]{_Y}{_CLOCK}"),
    ("day", rf"{_NAME} {_DAY}(?:,? {_Y})?"),
    ("day", rf"{_DAY}[ -]{_NAME}(?:[ -]{_Y})?"),
    ("week", rf"{_Y}-?W(?P<week>\d\d)"),
    ("quarter", rf"Q(?P<part>[1-4])(?:[ /_-]?{_FY})?"),
    ("quarter", rf"{_FY}[ /_-]?Q(?P<part>[1-4])"),
    ("half", rf"H(?P<part>[12])[ /_-]?{_FY}"),
    ("half", rf"{_FY}[ /_-]?H(?P<part>[12])"),
    ("month", rf"{_Y}[-/](?P<month>\d\d)"),
    ("month", rf"{_NAME},?[ -]{_Y}"),
    ("year", r"[FC]Y ?(?P<year>(?:19|20|21)?\d\d)"),
]
_ALONE: list[tuple[Grain, str]] = [("month", r"--(?P<month>\d\d)"), ("month", rf"(?P<name>{'|'.join(_MONTH_NAMES)})")]
_FORMS = [(grain, re.compile(spelling, re.I | re.A)) for grain, spelling in _SPELLINGS + _ALONE]
_ANY_SPELLING = "|".join(re.sub(r"\?P<\w+>", "?:", spelling) for _, spelling in _SPELLINGS)
# How each of them begins, which spares most words a try of them all.
_OPENING = rf"(?=['\dacdfhjmnoqs])(?=['\d]|[qh]\d|[fc]y|{'|'.join(_MONTH_NUMBERS)})"
_IN_PROSE = re.compile(rf"\b{_OPENING}(?:{_ANY_SPELLING})\b", re.I | re.A)


class Period(NamedTuple):
    """A day, week, month, quarter, half or year that a value names."""

    grain: Grain
    starts: tuple[date, ...]
    """Two where day and month could be either way round."""
    has_year: bool = True
    clock: str = ""
    instant: datetime | None = None
    """Where the time has a zone."""

    def differs(self, other: "Period") -> bool:
        """False where it cannot be told: a fiscal quarter, for one, may hold any day."""
        if self.instant and other.instant:
            return self.instant.date() != other.instant.date()
        grains = {self.grain, other.grain}
        if len(grains) > 1 and grains != {"day", "month"}:
            return False
        parts = slice(0 if self.has_year and other.has_year else 1, 2 if "month" in grains else 3)
        return {day.timetuple()[parts] for day in self.days()}.isdisjoint(d.timetuple()[parts] for d in other.days())

    def days(self) -> tuple[date, ...]:
        """An instant falls on another day in another zone."""
        if not self.instant:
            return self.starts
        return (*self.starts, *((self.instant + timedelta(hours=hours)).date() for hours in (-10, 12)))


def read_period(text: str) -> Period | None:
    matched = _match(text)
    return _period(*matched) if matched else None


def periods_in(prose: str) -> Iterator[tuple[str, Period]]:
    for found in _IN_PROSE.finditer(prose):
        if period := read_period(found[0]):
            yield found[0], period


def moved(text: str, steps: int) -> str | None:
    """The period `steps` of its own grain later, or None if that cannot be spelt in the same way."""
    matched = _match(text)
    if not matched or not (period := _period(*matched)):
        return None
    grain, found = matched
    start = period.starts[0]
    if grain in _MONTHS_IN:
        year, month = divmod(start.year * 12 + start.month - 1 + steps * _MONTHS_IN[grain], 12)
        start = date(year, month + 1, 1)
    else:
        start += timedelta(days=steps * (7 if grain == "week" else 1))
    parts = {name: part for name, part in found.groupdict().items() if part}
    spelt = _spelt(grain, start, parts)
    for name in sorted(parts.keys() & spelt.keys(), key=found.start, reverse=True):
        text = text[: found.start(name)] + spelt[name] + text[found.end(name) :]
    after = read_period(text)
    return text if after and len(after.starts) == len(period.starts) and after.starts[0] != period.starts[0] else None


def _match(text: str) -> tuple[Grain, re.Match[str]] | None:
    if len(text) <= 40:
        for grain, form in _FORMS:
            if found := form.fullmatch(text):
                return grain, found
    return None


def _period(grain: Grain, found: re.Match[str]) -> Period | None:
    parts = {name: part for name, part in found.groupdict().items() if part}
    year = int(parts.get("year", _LEAP_YEAR))
    year += 2000 * (year < 100)
    month, day = int(parts.get("month", 1)), int(parts.get("day", 1))
    if "name" in parts:
        month = _MONTH_NUMBERS[parts["name"][:3].lower()]
    elif "part" in parts:
        month = (int(parts["part"]) - 1) * _MONTHS_IN[grain] + 1
    readings = [(month, day), (day, month)] if "either" in parts else [(month, day)]
    starts = tuple(date(year, m, d) for m, d in readings if 1 <= m <= 12 and 1 <= d <= calendar.monthrange(year, m)[1])
    try:
        if "week" in parts:
            starts = (date.fromisocalendar(year, int(parts["week"]), 1),)
        instant = None
        if "zone" in parts and len(starts) == 1:
            instant = datetime.fromisoformat(f"{starts[0]}T{parts['clock']}{parts['zone'].upper()}").astimezone(UTC)
    except ValueError:
        return None
    return Period(grain, starts, "year" in parts, parts.get("clock", ""), instant) if starts else None


def _spelt(grain: Grain, start: date, parts: dict[str, str]) -> dict[str, str]:
    year, week, _ = start.isocalendar()
    month, day = start.month, start.day
    if "either" in parts and int(parts["month"]) > 12:
        month, day = day, month
    numbers = [parts[part] for part in ("month", "day") if part in parts]
    padded = any(n[0] == "0" for n in numbers) or ("month" in parts and all(len(n) == 2 for n in numbers))
    was = parts.get("name", "")
    name = _MONTH_NAMES[start.month - 1][: None if was.lower() in _MONTH_NAMES else 3]
    return {
        "year": str(year if grain == "week" else start.year)[-len(parts.get("year", "")) :],
        "week": f"{week:02}",
        "part": str((start.month - 1) // _MONTHS_IN.get(grain, 1) + 1),
        "month": str(month).zfill(2 * padded),
        "day": str(day).zfill(2 * padded),
        "ordinal": "th" if 10 < day < 14 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th"),
        "name": name.upper() if was.isupper() else name if was.islower() else name.title(),
    }
