"""A row of another tool's export, whose fields are the same in camelCase and snake_case, typed or as a table's text."""

import functools
from datetime import datetime, timedelta
from typing import Any

from keelwatch.errors import BadInputError
from keelwatch.producers.files.rows import NULLS, ReadOptions, as_name, bare_name
from keelwatch.producers.files.times import time_of
from keelwatch.producers.otlp.event_fields import EPOCH
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json

_bare = functools.lru_cache(maxsize=4096)(bare_name)


class ExportRow:
    """The fields of a row, by any spelling of their names. Of several names, the first that has a value counts."""

    def __init__(self, fields: Json, options: ReadOptions) -> None:
        self.fields, self.options = fields, options
        self._by_name = {_bare(name): value for name, value in fields.items()}

    def within(self, fields: Json) -> "ExportRow":
        return ExportRow(fields, self.options)

    def has(self, *names: str) -> bool:
        """Whether it has all these fields, even if they are empty."""
        return all(_bare(name) in self._by_name for name in names)

    def has_any(self, *names: str) -> bool:
        return any(map(self.has, names))

    def said(self, name: str) -> Any:
        """For a field that may hold somebody's words, such as "None"."""
        value = self._by_name.get(_bare(name))
        return None if value in ("", "null", "\\N") or value != value else value

    def get(self, *names: str) -> Any:
        return next((value for value in map(self.said, names) if not is_empty(value)), None)

    def name(self, *names: str) -> str | None:
        return next(filter(None, (name_in(self.get(name)) for name in names)), None)

    def object(self, *names: str) -> Json:
        return decoded_object(self.get(*names))

    def items(self, *names: str) -> list[Any]:
        return found if isinstance(found := decoded(self.get(*names)), list) else []

    def count(self, *names: str) -> int | None:
        texts = (self.name(name) or "" for name in names)
        counts = (text.removesuffix(".0") for text in texts)
        return next((int(text) for text in counts if text.isdecimal() and len(text) < 16 and int(text)), None)

    def time(self, *names: str) -> int:
        """In nanoseconds since 1970, or 0 if there is none. Raises BadInputError if it cannot be read."""
        try:
            value = decoded(self.get(*names))
            text = None if value is None else time_of(value, self.options.time_format)
        except BadInputError:
            if self.options.with_times:
                raise
            return 0
        return max((datetime.fromisoformat(text) - EPOCH) // timedelta(microseconds=1), 0) * 1000 if text else 0


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return len(value) < 16 and value.strip().lower() in NULLS
    return value is None or value != value


def name_in(value: object) -> str | None:
    """Some exports write even a name as JSON, with its quotes."""
    name = as_name(decoded(value) if isinstance(value, str) and value.startswith('"') else value)
    return name if isinstance(name, str) else None
