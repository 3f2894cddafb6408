"""Exponential backoff: the one formula for how long to wait after failures."""

from typing import NamedTuple


class Backoff(NamedTuple):
    """A wait in seconds that doubles with each failure in a row, from `first` up to `longest`."""

    first: float
    longest: float

    def after(self, failures: int) -> float:
        return min(self.first * 2.0 ** min(max(failures - 1, 0), 64), self.longest)
