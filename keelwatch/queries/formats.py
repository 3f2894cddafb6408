"""The result of a query that a person asked for: its limits, and its bytes as JSON, CSV or Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from clickhouse_connect.driver import Client

from keelwatch import limits

Format = Literal["json", "csv", "parquet"]

MEDIA_TYPES: Mapping[Format, str] = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
}

MAX_SECONDS = 120
MAX_ROWS = 1_000_000
MAX_BYTES = 512 * limits.MIB

SETTINGS = {
    "readonly": 2,
    "max_execution_time": MAX_SECONDS,
    "max_result_rows": MAX_ROWS,
    "max_result_bytes": MAX_BYTES,
    "max_memory_usage": 4096 * limits.MIB,
    "output_format_json_quote_64bit_integers": 0,
    "date_time_output_format": "iso",
}
"""For the client that is given to `fetch`."""

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


def fetch(client: Client, sql: str, parameters: Mapping[str, object], form: Format) -> bytes:
    """As JSON, it is an object with the lists `columns`, `types` and `rows`."""
    if form == "parquet":
        return client.raw_query(sql, dict(parameters), fmt="Parquet")
    result = json.loads(client.raw_query(sql, dict(parameters), fmt="JSONCompact"))
    columns, types = ([column[part] for column in result["meta"]] for part in ("name", "type"))
    if form == "csv":
        return to_csv(columns, result["data"])
    return json.dumps({"columns": columns, "types": types, "rows": result["data"]}, ensure_ascii=False).encode()


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """What a spreadsheet would run gets a leading apostrophe. Without a byte order mark, Excel misreads UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
