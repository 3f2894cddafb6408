"""Runs a user's SQL so that it can read the history and do nothing else.

`readonly=1` is not enough: under it the embedded engine still reads and writes files. So the engine
parses the query first, and only a plain SELECT over this database's tables is run.
"""

import functools
import re

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from keelwatch.errors import BadInputError
from keelwatch.queries.formats import SETTINGS, Format, fetch
from keelwatch.sinks.clickhouse.connection import ClickHouse, Row
from keelwatch.sinks.clickhouse.errors import is_about_the_query, translated

MAX_QUERY_CHARS = 30_000

_SPELLING = "SELECT formatQuerySingleLine({q:String})"
_LISTING = re.compile(r"SHOW TABLES|DESCRIBE TABLE \w+")
# In the engine's spelling of a query: a string, or a name with the character after it.
_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|(?:`((?:[^`\\]|\\.)*)`|([\w$]+))\s*(?=(.?))", re.DOTALL)

# Asked of the engine, so that what a newer one adds is refused too.
_OFF_LIMITS = """
SELECT lower(name), '' FROM system.functions WHERE match(lower(name), {reaching_out:String})
UNION ALL SELECT lower(name), '(' FROM system.table_functions WHERE name NOT IN {harmless:Array(String)}
"""
_REACHING_OUT = (
    "^(file|filesystem.*|ai[a-z]+|dict.*|joinget.*|hascolumnintable|catboost.*|addressto.*|"
    "getserver.*|getmacro|getclienthttpheader|showcertificate)$"
)
_HARMLESS = ["numbers", "generate_series", "generateSeries", "values", "format"]


def run_query(clickhouse: ClickHouse, query: str, form: Format = "json") -> bytes:
    if len(query) > MAX_QUERY_CHARS:
        raise BadInputError(f"a query may have {MAX_QUERY_CHARS:,} characters at most")
    with clickhouse.client(SETTINGS) as client, translated(_SPELLING, {"q": query}):
        try:
            # From here on only the engine's own spelling is used: one statement, with no comments.
            statement = client.query(_SPELLING, {"q": query}).result_rows[0][0]
            if not _LISTING.fullmatch(statement):
                _check(client, statement, _off_limits(clickhouse))
            return fetch(client, statement, {}, form)
        except ClickHouseError as error:
            if not is_about_the_query(error):
                raise
            cause = str(error).partition("DB::Exception: ")[2] or str(error)
            raise BadInputError(re.split(r": In scope SELECT formatQuery| \(version ", cause)[0]) from None


def _off_limits(clickhouse: ClickHouse) -> set[Row]:
    """Names, each with the character that must not follow it."""
    databases = clickhouse.rows("SELECT lower(name), '.' FROM system.databases WHERE name != currentDatabase()")
    return {*_functions(clickhouse), *databases, ("system", "."), ("default", ".")}


@functools.lru_cache(1)
def _functions(clickhouse: ClickHouse) -> list[Row]:
    return clickhouse.rows(_OFF_LIMITS, reaching_out=_REACHING_OUT, harmless=_HARMLESS)


def _check(client: Client, statement: str, off_limits: set[Row]) -> None:
    """By its words, because the syntax tree that the engine prints leaves out some of what it would run."""
    try:
        client.query(_SPELLING, {"q": f"SELECT * FROM ({statement})"})
    except ClickHouseError as error:
        if not is_about_the_query(error):
            raise
        raise BadInputError("only SELECT (with no INTO or FORMAT), SHOW TABLES and DESCRIBE are allowed") from None
    for quoted, bare, following in _TOKEN.findall(statement):
        name = quoted or bare
        if bare == "SETTINGS":
            raise BadInputError("a query may not change settings")
        # A quoted name can hold a database and a table, and a function can be passed by its name alone.
        start = name.partition(".")[0].lower()
        if {(start, ""), (start, "." if "." in name else following)} & off_limits:
            raise BadInputError(f"{name} is not allowed: queries read the history only, and SHOW TABLES lists it")
