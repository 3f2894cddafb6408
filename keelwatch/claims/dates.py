"""Checks date arithmetic in the Gregorian calendar. `01/02/2024` may be either of two days, and is not read."""

import re
from collections.abc import Iterator
from datetime import date, timedelta

from keelwatch.claims.bounds import UnreadableError, WorkLimit
from keelwatch.claims.claim import CheckedClaim, ClaimVerdict, decided, refused

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = rf"(?:{'|'.join(_MONTHS)}|sept|{'|'.join(month[:3] for month in _MONTHS)})\.?"
_DAY = r"[0-3]?[0-9](?:st|nd|rd|th)?"
_DATE = rf"(?:[0-9]{{4}}-[01][0-9]-[0-3][0-9]|{_MONTH} {_DAY},? [0-9]{{4}}|{_DAY} (?:of )?{_MONTH},? [0-9]{{4}})(?!\w)"
_FIRST, _SECOND = rf"\**(?P<first>{_DATE})\**,?", rf"\**(?P<second>{_DATE})"
_COUNT = r"\**(?P<count>[0-9]{1,3}(?:,[0-9]{3}){1,2}|[0-9]{1,7})"
_SPAN = rf"{_COUNT} (?P<unit>day|week|month|year)s?\b\**"
_DAYS = rf"{_COUNT} (?P<unit>day|week)s?\b\**"
_IS = r"(?:=|is|was|will be|would be|falls on|fell on|equals|gives)"
_RANGE = rf"(?P<way>between|from) {_FIRST} (?:and|to|until) {_SECOND}\**"

_SHIFTS = (
    rf"{_SPAN} (?P<way>after|from|before) {_FIRST} {_IS} {_SECOND}",
    rf"{_FIRST} (?P<way>[-+−]|plus|minus) {_SPAN} {_IS} {_SECOND}",
    rf"{_SECOND}\**,? {_IS} {_SPAN} (?P<way>after|before) \**(?P<first>{_DATE})",
)
_DISTANCES = (
    rf"there (?:are|were) {_DAYS} {_RANGE}",
    rf"(?:the )?(?:number of )?(?P<unit>day|week)s {_RANGE},? {_IS} {_COUNT}(?: (?P=unit)s)?",
    rf"{_RANGE},? (?:{_IS}|there (?:are|were)) {_DAYS}",
    rf"{_SECOND} (?P<way>[-−]|minus) {_FIRST} {_IS} {_DAYS}",
)
_WEEKDAY = (rf"{_FIRST} {_IS} (?:on )?(?:an? )?\**(?P<weekday>{'|'.join(_WEEKDAYS)})",)

_ENDS = r"(?=\**(?: *(?:\n|$)|[.;:!?)\"”](?![0-9])|, (?![0-9]|and [0-9])| \(| (?:and|so|because|which|but) (?![0-9])))"
_FORMS = [
    (forms, re.compile(rf"(?<![\w.,/-]){form}{_ENDS}", re.IGNORECASE | re.ASCII))
    for forms in (_SHIFTS, _DISTANCES, _WEEKDAY)
    for form in forms
]
_ANY_DATE = re.compile(_DATE, re.IGNORECASE | re.ASCII)
_OPENS_CLAUSE = re.compile(
    r"(?:^|[\n.:;!?(\"“*`>•]|(?<![a-z0-9] )-|(?<!days)(?<!weeks)(?<!months)(?<!years)(?:,| and)"
    r"|\b(?:so|that|then|because|since|thus|if|whether|date))\s*\Z",
    re.IGNORECASE,
)
_COUNTS_OTHERWISE = re.compile(r"inclu|exclu|business|working|weekdays|trading|julian|counting", re.IGNORECASE)
# The last European country left the Julian calendar in 1923.
_GREGORIAN_EVERYWHERE = date(1924, 1, 1)


def check_dates(text: str, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    budget.spend((end - start) // 2)
    if not _ANY_DATE.search(text, start, end):
        return
    budget.spend(2 * (end - start))
    for forms, pattern in _FORMS:
        for match in pattern.finditer(text, start, end):
            if not _OPENS_CLAUSE.search(text[max(start, match.start() - 20) : match.start()]):
                continue
            try:
                verdict = (
                    _shift(match) if forms is _SHIFTS else _distance(match) if forms is _DISTANCES else _weekday(match)
                )
            except UnreadableError as error:
                verdict = error.verdict
            if _COUNTS_OTHERWISE.search(text, max(start, match.start() - 100), min(end, match.end() + 100)):
                verdict = refused("the days may be counted another way")
            yield CheckedClaim("date", *match.span(), verdict)


def _date(written: str) -> date:
    numbers = [int(number) for number in re.findall(r"[0-9]+", written)]
    if month := re.search(rf"\b{_MONTH}", written.lower()):
        numbers = [numbers[1], 1 + [name[:3] for name in _MONTHS].index(month[0][:3]), numbers[0]]
    try:
        return date(*numbers)
    except ValueError:
        raise UnreadableError("there is no such date") from None


def _count(match: re.Match[str]) -> int:
    return int(match["count"].replace(",", "")) * {"week": 7, "year": 12}.get(match["unit"].lower(), 1)


def _shift(match: re.Match[str]) -> ClaimVerdict:
    first = _date(match["first"])
    count = _count(match) * (1 if match["way"].lower() in ("after", "from", "+", "plus") else -1)
    try:
        if match["unit"].lower() in ("day", "week"):
            reached = first + timedelta(days=count)
        else:
            years, month = divmod(first.month - 1 + count, 12)
            reached = first.replace(year=first.year + years, month=month + 1)
    except (ValueError, OverflowError):
        return refused("it leads to no date of the calendar")
    return _in_calendar(first, reached == _date(match["second"]), f"it leads to {reached.isoformat()}")


def _distance(match: re.Match[str]) -> ClaimVerdict:
    first, second, way = _date(match["first"]), _date(match["second"]), match["way"].lower()
    days = abs((second - first).days) if way in ("between", "from") else (second - first).days
    excess = _count(match) - days
    if excess and match["unit"].lower() == "week" and abs(excess) < 7:
        return refused(f"{days} days, rounded to weeks")
    if (way, excess) in (("between", 1), ("between", -1), ("from", 1)):
        return refused(f"ambiguous: {days} days apart, but it holds if the two ends are counted another way")
    return _in_calendar(min(first, second), not excess, f"they are {days} days apart")


def _weekday(match: re.Match[str]) -> ClaimVerdict:
    day = _date(match["first"])
    weekday = _WEEKDAYS[day.weekday()]
    return _in_calendar(day, weekday == match["weekday"].lower(), f"it is a {weekday.capitalize()}")


def _in_calendar(day: date, holds: bool, reason: str) -> ClaimVerdict:
    return decided(holds, reason) if holds or day >= _GREGORIAN_EVERYWHERE else refused("it may be a Julian date")
