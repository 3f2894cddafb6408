"""Says in plain words how two sets of events differ."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from keelwatch.divergence import features as f
from keelwatch.divergence.drift.twosample import Matrix
from keelwatch.divergence.features import style

_Gaps = Callable[[Matrix, Matrix], Matrix]

_MOST = 4
_EXAMPLES = 3
# In standard errors. Dozens of measures are tried, so a smaller gap is likely to be chance.
_CLEAR = 3.0
_CLEAR_IF_EXPECTED = 2.0  # For refusals, tool use and length, which every reader asks about.
# These follow from the length of a text, so they add nothing once that has been said.
_FOLLOW_LENGTH = frozenset([*style.AMOUNTS[1 : style.SIZES], "of the request's words", "varied words"])


def response_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """What changed in the answers: refusals, tools and length first, then the clearest changes of style."""
    return _answer_changes(before, after, gaps_of_means, _tool_changes(before, after))


def paired_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """The same for two sets of replies to the same prompts, row by row."""
    return _answer_changes(before, after, _paired_gaps, ())


def request_changes(before: Matrix, after: Matrix) -> tuple[str, ...]:
    """What changed in the requests."""
    changes = []
    if not f.lacks_topic(before) and np.square(gaps_of_means(before[:, f.TOPIC], after[:, f.TOPIC])).mean() > 1.5:
        changes.append("requests are about other subjects")
    start = f.REQUEST_AMOUNTS.start
    amounts = f.REQUEST_AMOUNTS.stop - start
    changes += _style_changes("requests", f.REQUEST_NAMES, amounts, before[:, start:], after[:, start:], gaps_of_means)
    return tuple(changes[:_MOST]) or ("requests are worded differently",)


def examples(before: Matrix, after: Matrix, earlier: list[int], later: list[int]) -> tuple[list[int], list[int]]:
    """Of these places on each side, those of the few events that show the change best."""
    gaps = gaps_of_means(before, after)
    both = np.vstack([before, after])
    leaning = np.clip((both - both.mean(axis=0)) / (both.std(axis=0) + 1e-3), -2, 2) @ (gaps * np.abs(gaps))
    old, new = leaning[: len(before)].round(2), -leaning[len(before) :].round(2)
    return (
        sorted(sorted(earlier, key=lambda place: old[place])[:_EXAMPLES]),
        sorted(sorted(later, key=lambda place: new[place])[:_EXAMPLES]),
    )


def _answer_changes(before: Matrix, after: Matrix, gaps: _Gaps, tools: Iterable[str]) -> tuple[str, ...]:
    changes = []
    was, now = ((rows[:, f.REFUSAL] >= 50).astype(np.float32) for rows in (before, after))
    if abs(gaps(was, now)[0]) > _CLEAR_IF_EXPECTED:
        changes.append(f"refuses {now.mean():.0%} of requests, was {was.mean():.0%}")
    changes += tools
    changes += _style_changes("answers", style.NAMES, len(style.AMOUNTS), before, after, gaps)
    return tuple(changes[:_MOST]) or ("the wording of answers differs in many small ways",)


def _tool_changes(before: Matrix, after: Matrix) -> Iterator[str]:
    was, now = before[:, f.CALLS], after[:, f.CALLS]
    if abs(gaps_of_means(was > 0, now > 0)[0]) > _CLEAR_IF_EXPECTED:
        yield f"calls tools in {(now > 0).mean():.0%} of turns, was {(was > 0).mean():.0%}"
    elif abs(gaps_of_means(was, now)[0]) > _CLEAR:
        yield f"makes {now.mean():.1f} tool calls a turn, was {was.mean():.1f}"
    if was.any() and now.any():
        old, new = before[was[:, 0] > 0, f.TOOLS], after[now[:, 0] > 0, f.TOOLS]
        if np.abs(gaps_of_means(old, new)).max() > _CLEAR:
            unseen = new[:, ~old.any(axis=0)].any(axis=1).sum() / len(after)
            yield (
                f"calls a tool that it never used before in {unseen:.0%} of turns"
                if unseen > 0.05
                else "calls a different mix of tools"
            )


def _style_changes(
    subject: str, names: Sequence[str], amounts: int, before: Matrix, after: Matrix, measure: _Gaps
) -> Iterator[str]:
    """The first `amounts` columns are quantities, led by the length. The other named ones are 0 or 1."""
    before, after = before[:, : len(names)], after[:, : len(names)]
    gaps = measure(before, after)
    was, now = (_typical_length(rows[:, 0]) for rows in (before, after))
    length_gap = measure(*(np.exp(rows[:, :1] / (2 * style.LOG_STEPS)) for rows in (before, after)))[0]
    said_length = abs(length_gap) > _CLEAR_IF_EXPECTED and max(was, now) > 1.1 * min(was, now)
    if said_length:
        ratio = f"{now / was:.1f} times longer" if now > was else f"{1 - now / was:.0%} shorter"
        yield f"{subject} are {ratio} (about {now - 1:,.0f} characters, was {was - 1:,.0f})"
    # A share reads better than "more" or "fewer", unless it rests on only one or two events.
    events = np.abs(after.mean(axis=0) - before.mean(axis=0)) * len(after)
    clarity = np.abs(gaps) * np.where(np.arange(len(names)) < amounts, 0.8, events > 2.5)
    for n in np.argsort(-clarity.round(2), kind="stable"):
        name = names[n]
        if n == 0 or clarity[n] < _CLEAR or (said_length and name in _FOLLOW_LENGTH):
            continue
        if n >= amounts:
            yield f"{after[:, n].mean():.0%} of {subject} {name}, was {before[:, n].mean():.0%}"
        else:
            less = "less" if name.startswith(("text", "of ")) else "fewer"
            yield f"{subject} have {'more' if gaps[n] > 0 else less} {name}"


def _typical_length(logs: Matrix) -> float:
    """The mean of 1 + characters, with the longest twentieth cut down so that no one text sets it."""
    return float(np.exp(np.minimum(logs, np.quantile(logs, 0.95)) / style.LOG_STEPS).mean())


def gaps_of_means(before: np.ndarray, after: np.ndarray) -> Matrix:
    """Each column's change of mean, in standard errors."""
    error = np.vstack([before, after]).std(axis=0) * math.sqrt(1 / len(before) + 1 / len(after))
    return np.asarray((after.mean(axis=0) - before.mean(axis=0)) / (error + 1e-4), np.float32)


def _paired_gaps(before: Matrix, after: Matrix) -> Matrix:
    differences = after - before
    return np.asarray(differences.sum(axis=0) / (np.linalg.norm(differences, axis=0) + 1e-4), np.float32)
