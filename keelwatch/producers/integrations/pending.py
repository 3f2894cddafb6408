"""What a framework's callback keeps between the start of a call and its end."""

from collections import OrderedDict
from typing import TypeVar

_Started = TypeVar("_Started")


class Pending(OrderedDict[object, _Started]):
    """The calls that have started, by their id. Not every call is seen to end, so only the latest are kept."""

    def __init__(self, most: int = 4_096) -> None:
        super().__init__()
        self._most = most

    def __setitem__(self, key: object, started: _Started) -> None:
        super().__setitem__(key, started)
        if len(self) > self._most:
            self.popitem(last=False)
