"""What a check is, and how one is run against a deadline."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from keelwatch.errors import KeelwatchError

Status = Literal["ok", "skipped", "warning", "failed"]


class CheckResult(NamedTuple):
    """What a check found, and what to do about it."""

    status: Status
    detail: str
    advice: str = ""


class Check(NamedTuple):
    """One test of the install or of a service."""

    name: str
    run: Callable[[], CheckResult]
    advice: str
    """What to do if it raises, or does not end."""


def run_together(checks: Sequence[Check], seconds: float) -> list[tuple[str, CheckResult]]:
    """A check that hangs is left behind on its thread, which does not keep the process alive."""
    outcomes = [CheckResult("failed", f"no answer in {seconds:g} s", check.advice) for check in checks]

    def run(place: int, check: Check) -> None:
        try:
            outcomes[place] = check.run()
        except KeelwatchError as error:
            outcomes[place] = CheckResult("failed", str(error), check.advice)
        except Exception as error:
            # Another's message may quote a URL with its password.
            cause = error.strerror if isinstance(error, OSError) else None
            outcomes[place] = CheckResult("failed", cause or type(error).__name__, check.advice)

    threads = [threading.Thread(target=run, args=each, daemon=True) for each in enumerate(checks)]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return [(check.name, outcome) for check, outcome in zip(checks, outcomes, strict=True)]
