"""The templates, and the words, numbers and addresses that they are written with."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from urllib.parse import quote, urlencode

from fastapi import Request
from jinja2 import Environment, PackageLoader, StrictUndefined

from keelwatch.queries.call_outcomes import CallOutcome
from keelwatch.records.figures import duration, share
from keelwatch.server.dashboard import reading, words

_SPARK_POINTS, _SPARK_WIDTH, _SPARK_HEIGHT = 25, 120, 28
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def url(path: str, /, **query: object) -> str:
    """Ids go in the query, where any character is safe. In a path, browsers would resolve an agent named `..`."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def here(request: Request, /, **changed: object) -> str:
    return url(quote(request.scope["path"]), **{**request.query_params, "done": None, **changed})


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if abs(seconds) >= 30 * 86_400:
        return f"{time.day} {time:%b %Y}"
    span = next((f"{round(abs(seconds) / size)} {unit}" for unit, size in _UNITS if abs(seconds) >= size), None)
    return "just now" if span is None else f"{span} ago" if seconds > 0 else f"in {span}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def visible(text: str) -> str:
    """With characters that take no room spelt out. A model reads them, so whoever approves its prompt must too."""
    hidden = (c for c in set(text) if unicodedata.category(c) in ("Cc", "Cf") and c not in "\t\r\n")
    return text.translate({ord(c): f"⟨U+{ord(c):04X}⟩" for c in hidden})


def marked(text: str, wanted: Sequence[str]) -> list[tuple[str, bool]]:
    """The whole text in pieces, each with whether it is one of these, in any case."""
    pattern = "|".join(map(re.escape, sorted(filter(None, wanted), key=len, reverse=True)))
    pieces = re.split(f"({pattern})", text, flags=re.IGNORECASE) if pattern else [text]
    return [(piece, n % 2 == 1) for n, piece in enumerate(pieces)]


def spark(scores: Sequence[float]) -> str:
    """The points of a small line of their means. All have one scale: a square root, so that a slight rise shows."""
    count = min(_SPARK_POINTS, len(scores))
    means = [fmean(scores[n * len(scores) // count : (n + 1) * len(scores) // count]) for n in range(count)]
    heights = [(_SPARK_HEIGHT - 4) * (1 - math.sqrt(mean)) + 2 for mean in means * (2 if count == 1 else 1)]
    return " ".join(f"{n * _SPARK_WIDTH / (len(heights) - 1):.0f},{height:.1f}" for n, height in enumerate(heights))


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"url": url, "here": here, "words": words, "now": lambda: datetime.now(UTC)}
TEMPLATES.filters |= {
    "ago": ago,
    "utc": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "number": "{:,}".format,
    "figure": lambda value: "–" if value is None else f"{value:.2f}",
    "counted": counted,
    "outcome": CallOutcome.of,
    "share": share,
    "duration": duration,
    "sentence": sentence,
    "indented": reading.indented,
    "folded": reading.folded,
    "runs": reading.runs,
    "name_parts": reading.name_parts,
    "calls_asked_for": reading.calls_asked_for,
    "why_it_failed": reading.why_it_failed,
    "visible": visible,
    "marked": marked,
    "spark": spark,
}
