"""Repetition, in terms or in characters."""

from collections.abc import Sequence


def period(items: Sequence[object]) -> int:
    """The length of the shortest unit whose repetition gives the items. The last copy may be cut short."""
    # borders[n] is the longest proper prefix of items[: n + 1] that is also its suffix.
    borders = [0]
    for item in items[1:]:
        border = borders[-1]
        while border and items[border] != item:
            border = borders[border - 1]
        borders.append(border + (items[border] == item))
    return len(items) - borders[-1]
