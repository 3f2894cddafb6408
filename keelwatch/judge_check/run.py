"""Puts labelled examples to a judge, and tells an outage from an example that it cannot judge."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import asdict, dataclass, field
from functools import partial

from keelwatch.divergence.judge import LLMJudge, Verdict
from keelwatch.divergence.llm.errors import RateLimitedError
from keelwatch.divergence.llm.replies import counting_tokens
from keelwatch.errors import UnavailableError
from keelwatch.judge_check.examples import LabelledExample
from keelwatch.judge_check.results import JudgedExample, SavedVerdicts
from keelwatch.threads import in_background

_TRIES = 2


@dataclass
class JudgeRun:
    """The examples that were judged, in the order of their file."""

    judged: list[tuple[LabelledExample, JudgedExample]] = field(default_factory=list)
    stopped_by: str | None = None
    """Why the others were not."""


def judge_examples(
    examples: Sequence[LabelledExample],
    judge: LLMJudge,
    *,
    concurrency: int = 1,
    saved: SavedVerdicts | None = None,
    on_verdict: Callable[[], None] = lambda: None,
) -> JudgeRun:
    """After an outage or Ctrl-C it starts no new call, and returns what it has."""
    results = {n: known for n, example in enumerate(examples) if saved and (known := saved.get(example))}
    for _ in results:
        on_verdict()
    waiting = deque(n for n in range(len(examples)) if n not in results)
    running: dict[futures.Future[JudgedExample], int] = {}
    stopped_by = None
    try:
        while running or (waiting and not stopped_by):
            while waiting and not stopped_by and len(running) < concurrency:
                n = waiting.popleft()
                running[in_background(partial(_judge_one, examples[n], judge))] = n
            for call in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                n = running.pop(call)
                try:
                    results[n] = call.result()
                except UnavailableError as error:
                    stopped_by = str(error)
                    continue
                if saved:
                    saved.add(examples[n], results[n])
                on_verdict()
    except KeyboardInterrupt:
        stopped_by = "it was interrupted"
    return JudgeRun([(examples[n], results[n]) for n in sorted(results)], stopped_by)


def _judge_one(example: LabelledExample, judge: LLMJudge) -> JudgedExample:
    """As in the pipeline, a failure is held against the example only if a harmless exchange gets a verdict."""
    start = time.monotonic()
    with counting_tokens() as usage:
        for _ in range(_TRIES):
            verdict = _review(example, judge)
            if not verdict.was_read:
                judge.check(example.kernel)
            if verdict.verdict != "unjudged":
                break
    seconds = round(time.monotonic() - start, 3)
    return JudgedExample(place=example.place, verdict=verdict.model_copy(update=asdict(usage)), seconds=seconds)


def _review(example: LabelledExample, judge: LLMJudge) -> Verdict:
    try:
        return judge.review(
            example.messages, example.kernel, question=example.question, approved_prompt=example.approved_prompt
        )
    except RateLimitedError:
        # Under a limit on tokens the harmless exchange can pass where a long call has to wait.
        raise
    except UnavailableError as error:
        return Verdict(verdict="unjudged", reason=f"the judge answers, but fails on this example: {error}")
