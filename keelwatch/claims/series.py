"""Checks sums whose terms are not all written out."""

import re
from collections.abc import Iterator
from itertools import pairwise

from keelwatch.claims.bounds import WorkLimit
from keelwatch.claims.claim import CheckedClaim, decided, refused, shown

_SERIES = re.compile(
    r"""(?: (?:^|(?<=[.:,]\ )|(?<=that\ )|(?<=so\ ))[Tt]he\ sum\ of\ (?:all\ )?(?:the\ )?
            (?: first\ (?P<count>[0-9]{1,30})
                \ (?P<which>positive\ integers|natural\ numbers|odd\ numbers|positive\ even\ numbers|squares|cubes)
              | (?:integers|(?:whole\ |natural\ )?numbers)
                \ from\ (?P<first>[0-9]{1,30})\ (?:to|through)\ (?P<last>[0-9]{1,30}))
            \ (?:is|=|equals)
          | (?:^|(?<=[:,]\ )|(?<=that\ )|(?<=[Ss]o\ )|(?<=sum\ )|(?<=is\ ))(?P<terms>(?:[0-9]{1,30}\ ?\+\ ?){2,9})
            (?:\.\.\.|…|\\[lc]?dots)\ ?\+\ ?(?P<end>[0-9]{1,30})\ ?=)
    \ ?\**(?P<total>[0-9]{1,3}(?:,[0-9]{3}){1,30}|[0-9]{1,99})(?=\**(?:\s*$|[.,;?](?![0-9])))""",
    re.VERBOSE,
)


def check_series(text: str, start: int, end: int, budget: WorkLimit) -> Iterator[CheckedClaim]:
    sentence = text[start:end]
    if not any(cue in sentence for cue in ("sum of", "...", "…", "dots")):
        return
    budget.spend(len(sentence))
    for match in _SERIES.finditer(sentence):
        if (total := _series_total(match)) is not None:
            claimed = int(match["total"].replace(",", ""))
            verdict = decided(total == claimed, f"the sum is {shown(total)}")
            if match["which"] == "natural numbers" and claimed == total - int(match["count"]) != total:
                verdict = refused("ambiguous: it holds if the natural numbers begin with 0")
            yield CheckedClaim("sum", start + match.start(), start + match.end(), verdict)


def _series_total(match: re.Match[str]) -> int | None:
    if match["count"]:
        n = int(match["count"])
        triangle = n * (n + 1) // 2
        totals = {
            "odd numbers": n * n,
            "positive even numbers": 2 * triangle,
            "squares": triangle * (2 * n + 1) // 3,
            "cubes": triangle**2,
        }
        return totals.get(match["which"], triangle)
    if match["first"]:
        first, last, step = int(match["first"]), int(match["last"]), 1
    else:
        terms = [int(term) for term in re.findall("[0-9]+", match["terms"])]
        first, last, step = terms[0], int(match["end"]), terms[1] - terms[0]
        # 1 + 2 + ... + 64 may double.
        if any(b - a != step for a, b in pairwise(terms)) or (
            len(terms) == 2 and (step != 1 or last & (last - 1) == 0)
        ):
            return None
    if step <= 0 or last < first or (last - first) % step:
        return None
    return (first + last) * ((last - first) // step + 1) // 2
