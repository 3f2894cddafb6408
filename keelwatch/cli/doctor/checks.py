"""What a check is, and how one is run against a deadline."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Literal, NamedTuple

from keelwatch.errors import KeelwatchError
from keelwatch.threads import in_background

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
    running = {check: in_background(partial(_result_of, check)) for check in checks}
    done, _ = wait(running.values(), seconds)
    late = partial(CheckResult, "failed", f"no answer in {seconds:g} s")
    return [(check.name, run.result() if run in done else late(check.advice)) for check, run in running.items()]


def _result_of(check: Check) -> CheckResult:
    try:
        return check.run()
    except KeelwatchError as error:
        return CheckResult("failed", str(error), check.advice)
    except Exception as error:
        # Another's message may quote a URL with its password.
        cause = error.strerror if isinstance(error, OSError) else None
        return CheckResult("failed", cause or type(error).__name__, check.advice)
