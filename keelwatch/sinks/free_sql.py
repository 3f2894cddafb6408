"""Runs a user's SQL so that it can read the history and do nothing else.

`readonly=1` is not enough: under it the embedded engine still reads and writes files. So the engine
parses the query first, and only a plain SELECT over this database's tables is run.
"""

import json
import re
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.sinks.clickhouse import ClickHouse

MAX_QUERY_CHARS = 30_000
MAX_SECONDS = 120
MAX_ROWS = 1_000_000
MAX_BYTES = 512 * limits.MIB

_LISTING = re.compile(r"SHOW TABLES|DESCRIBE TABLE \w+")
_TABLE_FUNCTIONS = {"numbers", "generate_series", "generateseries", "values"}
_REACHES_OUT = re.compile(
    r"file|filesystem\w+|ai[a-z]+|dict\w+|joinget\w*|hascolumnintable|catboost\w+|addressto\w+|"
    r"getserver\w+|getmacro|getclienthttpheader|showcertificate"
)
_SETTINGS = {
    "readonly": 2,
    "max_execution_time": MAX_SECONDS,
    "max_result_rows": MAX_ROWS,
    "max_result_bytes": MAX_BYTES,
    "max_memory_usage": 4096 * limits.MIB,
    "output_format_json_quote_64bit_integers": 0,
    "date_time_output_format": "iso",
}


def run_query(clickhouse: ClickHouse, query: str) -> dict[str, Any]:
    """The result's column names and rows, as JSON values."""
    if len(query) > MAX_QUERY_CHARS:
        raise BadInputError(f"a query may have {MAX_QUERY_CHARS:,} characters at most")
    with clickhouse.own_client(_SETTINGS) as client:
        try:
            # From here on only the engine's own spelling is used: one statement, with no comments.
            statement = client.query("SELECT formatQuerySingleLine({q:String})", {"q": query}).result_rows[0][0]
            if not _LISTING.fullmatch(statement):
                _check(client, statement, clickhouse.database)
            result = json.loads(client.raw_query(statement, fmt="JSONCompact"))
        except OperationalError:
            raise
        except ClickHouseError as error:
            cause = str(error).partition("DB::Exception: ")[2] or str(error)
            raise BadInputError(re.split(r": In scope SELECT formatQuery| \(version ", cause)[0]) from None
    return {"columns": [column["name"] for column in result["meta"]], "rows": result["data"]}


def _check(client: Client, statement: str, database: str) -> None:
    try:
        tree = client.query(f"EXPLAIN AST SELECT * FROM ({statement})").result_rows
    except OperationalError:
        raise
    except ClickHouseError:
        raise BadInputError("only SELECT (with no INTO or FORMAT), SHOW TABLES and DESCRIBE are allowed") from None
    parent = ""
    for (line,) in tree:
        node, _, rest = line.strip().partition(" ")
        name = re.sub(r"( \(alias .*\))?( \(children \d+\))?$", "", rest)
        if node == "Set":
            raise BadInputError("a query may not change settings")
        if node == "Function" and (
            _REACHES_OUT.fullmatch(name.lower())
            or (parent == "TableExpression" and name.lower() not in _TABLE_FUNCTIONS)
        ):
            raise BadInputError(f"the function {name} is not allowed: queries read the history only")
        # The right side of IN can name a table too, and the tree calls that a plain identifier.
        if (node == "TableIdentifier" and not re.fullmatch(rf"({database}\.)?\w+", name)) or (
            node == "Identifier" and re.match(r"(default|system|information_schema)\.", name.lower())
        ):
            raise BadInputError(f"{name} is not a table of the history; SHOW TABLES lists them")
        parent = node
