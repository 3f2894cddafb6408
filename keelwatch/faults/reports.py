"""What an experiment found."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

_Z = 1.96


class Rate(NamedTuple):
    """A share of trials, with its confidence interval."""

    hits: int
    trials: int

    @property
    def value(self) -> float | None:
        return self.hits / self.trials if self.trials else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        centre = self.hits + _Z**2 / 2
        spread = _Z * math.sqrt(self.hits * (self.trials - self.hits) / (self.trials or 1) + _Z**2 / 4)
        return max(0.0, (centre - spread) / (self.trials + _Z**2)), min(1.0, (centre + spread) / (self.trials + _Z**2))

    def __str__(self) -> str:
        return "-" if self.value is None else "{:.3f} ({:.3f}-{:.3f})".format(self.value, *self.interval)

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "rate": self.value, "interval": [round(end, 6) for end in self.interval]}


class Trial(NamedTuple):
    """The conditions and the outcome of one injected fault."""

    fault: str
    step: int
    hardening: str
    detected: bool
    propagated: bool


class Report(NamedTuple):
    """The result of an experiment: detection and propagation by hardening, fault and step."""

    trials: Counter[Trial]
    false_alarms: dict[str, Rate]
    """For each hardening, on clean results."""
    skipped: dict[str, int]
    """For each fault, how many of a hardening's trials had nothing to perturb."""

    def detection(self, hardening: str, fault: str | None = None, step: int | None = None) -> Rate:
        chosen = self._chosen(hardening, fault, step)
        return Rate(sum(count for trial, count in chosen.items() if trial.detected), sum(chosen.values()))

    def propagation(self, hardening: str, fault: str | None = None, step: int | None = None) -> Rate:
        chosen = self._chosen(hardening, fault, step)
        return Rate(sum(count for trial, count in chosen.items() if trial.propagated), sum(chosen.values()))

    def _chosen(self, hardening: str, fault: str | None, step: int | None) -> dict[Trial, int]:
        if hardening not in self.false_alarms:
            raise KeyError(f"no hardening {hardening!r} in this report; there are {', '.join(self.false_alarms)}")
        return {
            trial: count
            for trial, count in self.trials.items()
            if trial.hardening == hardening and fault in (None, trial.fault) and step in (None, trial.step)
        }

    def _cells(self, by_step: bool) -> list[tuple[str, str, int | None]]:
        steps = [None, *(sorted({trial.step for trial in self.trials}) if by_step else ())]
        return [(name, fault, step) for fault in self.skipped for name in self.false_alarms for step in steps]

    def as_json(self) -> dict[str, Any]:
        rows = [
            {
                **dict(zip(("hardening", "fault", "step"), cell, strict=True)),
                "detection": self.detection(*cell).as_json(),
                "propagation": self.propagation(*cell).as_json(),
            }
            for cell in self._cells(by_step=True)
        ]
        alarms = {name: rate.as_json() for name, rate in self.false_alarms.items()}
        return {"rows": rows, "false_alarms": alarms, "skipped": self.skipped}

    def table(self, *, by_step: bool = False) -> str:
        rows: list[Sequence[str]] = [("Fault", "Hardening", "Step", "Trials", "Detected", "Propagated", "False alarms")]
        for name, fault, step in self._cells(by_step):
            detected, propagated = self.detection(name, fault, step), self.propagation(name, fault, step)
            alarms = "" if step else self.false_alarms[name]
            rows.append(
                [str(cell) for cell in (fault, name, step or "all", detected.trials, detected, propagated, alarms)]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        skips = [
            f"{fault}: nothing to perturb in {count:,} more trials" for fault, count in self.skipped.items() if count
        ]
        return "\n".join(lines + skips)
