"""Times as files have them. One that could mean two moments is refused."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser

from keelwatch.errors import BadInputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
_LONGEST = 80


def time_of(value: object, time_format: str | None, day: object = None) -> str | None:
    """In RFC 3339 and UTC. `day` is the row's date, if it has a column of its own."""
    text = str(value).strip()
    if text in ("", "nan"):
        return None
    if isinstance(value, dict | list | bool) or len(text) > _LONGEST:
        raise BadInputError("time: neither a text nor a number that tells a time; name its column with --map")
    if isinstance(day, str) and re.match(r"\d{1,2}:\d\d", text):
        text = f"{day.strip()[:_LONGEST]} {text}"
    try:
        time = _as_warned(text, time_format) if time_format else _unaided(text)
        return (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()
    except (ValueError, ArithmeticError):
        advice = f"does not fit {time_format!r}" if time_format else "is not a whole date; give --time-format"
        raise _refusal(text, advice) from None


def _refusal(text: str, advice: str) -> BadInputError:
    # A reason is sealed for good, and a wrong column may hold a prompt.
    shown = repr(text) if len(re.findall(r"[^\W\d_]", text)) <= 8 and re.search(r"\d", text) else "the value"
    return BadInputError(f"time: {shown} {advice}")


def _as_warned(text: str, time_format: str) -> datetime:
    if time_format == "epoch":
        return _since_1970(float(text))
    if time_format == "excel":
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    return datetime.strptime(text, time_format)  # noqa: DTZ007


def _unaided(text: str) -> datetime:
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?", text):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")  # noqa: DTZ007
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):
        raise _refusal(text, "may be a spreadsheet's day or seconds since 1970; give --time-format excel or epoch")
    if re.fullmatch(r"\d[.,]\d{1,5}E\+\d+", text):
        raise _refusal(text, "was rounded by a spreadsheet; export the column as text")
    if re.fullmatch(r"-?\d+(\.\d+)?([eE]\+?\d+)?", text):
        return _since_1970(float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    # dateutil reads "GMT+2" as POSIX does: two hours behind.
    written = re.sub(r"\s*(?:GMT|UTC)(?=[+-]\d)|\s*\(.*\)$", " ", text).strip()
    year_first = re.match(r"\d{4}\D", written) is not None

    def read(default: datetime, *, day_first: bool) -> datetime:
        return parser.parse(written, default=default, dayfirst=day_first and not year_first, tzinfos=_zone)

    time = read(_DEFAULTS[0], day_first=False)
    if time != read(_DEFAULTS[1], day_first=False):
        raise ValueError
    if time != read(_DEFAULTS[0], day_first=True):
        raise _refusal(text, "may have the day or the month first; give --time-format, such as '%d/%m/%Y %H:%M'")
    return time


def _zone(name: str | None, offset: int | None) -> Any:
    if name and offset is None:
        raise BadInputError(f"time: the zone {name} means different things in different places; write it as an offset")
    return offset


def _since_1970(count: float) -> datetime:
    """In seconds, or a thousandth, millionth or billionth of one: the first that gives a year before 2603."""
    per_second = next((unit for unit in (1, 10**3, 10**6) if abs(count) < 2e10 * unit), 10**9)
    return _EPOCH + timedelta(seconds=count / per_second)
