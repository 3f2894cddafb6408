"""Finds an export's rows in what is around them: a page of an API, or a table as pandas writes it in JSON."""

from collections.abc import Callable
from typing import Any

from keelwatch.records.parts import Json

PAGES = ("data", "runs", "spans", "traces")
"""The fields under which a page has its rows."""


def rows_in(document: Json, fits: Callable[[Any], bool]) -> list[Any] | None:
    """None unless it holds rows that fit."""
    columns, data = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(data, list) and fits(dict.fromkeys(map(str, columns))):
        return [dict(zip(map(str, columns), row, strict=False)) if isinstance(row, list) else row for row in data]
    for name in PAGES:
        if isinstance(rows := document.get(name), list) and any(map(fits, rows[:10])):
            return rows
    if data == [] and document.keys() <= {"data", "meta", "next_cursor"}:
        return []
    if not document or not all(isinstance(value, dict) for value in document.values()):
        return None
    first = next(iter(document.values()))
    if len(document) > 2 and all(column.keys() == first.keys() for column in document.values()) and fits(document):
        return [{name: column[index] for name, column in document.items()} for index in first]
    return [*document.values()] if fits(first) else None
