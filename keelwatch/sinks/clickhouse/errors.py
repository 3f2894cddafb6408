"""Sorts ClickHouse's failures into those of the service, which are waited out, and those of the data.

Only data that is known to be at fault counts as such, since a record that is set aside is not tried again. Only an
error's name is passed on: ClickHouse's messages quote rows, and its URL has a password.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping

from clickhouse_connect.driver.binding import bind_query
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from keelwatch.errors import BadInputError, ConfigError, KeelwatchError, UnavailableError

_REFUSED = {"AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "WRONG_PASSWORD", "UNKNOWN_USER", "ACCESS_DENIED"}
_STRAINED = {"TOO_MANY_SIMULTANEOUS_QUERIES", "NOT_ENOUGH_SPACE", "CANNOT_SCHEDULE_TASK", "NETWORK_ERROR", "ABORTED"}
# On a read, some of these would tell of a damaged table. A constraint is the operator's doing, since we make none.
_BAD_ROWS = {
    *("TOO_LARGE_STRING_SIZE", "TOO_LARGE_ARRAY_SIZE", "UNKNOWN_ELEMENT_OF_ENUM"),
    *("CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN", "VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE", "DECIMAL_OVERFLOW"),
}
_STATUS = re.compile(r"HTTP driver received (HTTP status \d+)")


def name_of(error: BaseException) -> str | None:
    """Of an error that the engine itself reported, and not a proxy or the network."""
    return getattr(error, "name", None) if getattr(error, "code", None) else None


def is_about_the_query(error: ClickHouseError) -> bool:
    """For a query that a person wrote, which may itself name no table, or ask for too much."""
    return name_of(error) not in {None, *_REFUSED, *_STRAINED} and not isinstance(error, OperationalError)


@contextlib.contextmanager
def translated(sql: str = "", parameters: Mapping[str, object] | None = None) -> Iterator[None]:
    """Around calls of the client, which may raise anything when what answers is not ClickHouse."""
    try:
        yield
    except KeelwatchError:
        raise
    except Exception as error:
        name = name_of(error)
        if name in _REFUSED:
            raise ConfigError(f"ClickHouse refused the user in clickhouse_url ({name})") from None
        if _is_about_a_parameter(error) or not _can_be_sent(sql, parameters or {}):
            raise BadInputError(f"ClickHouse cannot take a value in a query ({name or 'it has no encoding'})") from None
        raise UnavailableError(f"ClickHouse failed ({name or _cause(error)})") from None


@contextlib.contextmanager
def inserting(table: str) -> Iterator[None]:
    with translated():
        try:
            yield
        except ClickHouseError as error:
            if name_of(error) not in _BAD_ROWS:
                raise
            raise BadInputError(f"ClickHouse cannot take a row of {table} ({name_of(error)})") from None


def _is_about_a_parameter(error: Exception) -> bool:
    """A parameter and a damaged table get the same CANNOT_PARSE codes. Only the engine's text tells which it was."""
    name = name_of(error) or ""
    return name == "BAD_QUERY_PARAMETER" or (name.startswith("CANNOT_PARSE_") and "for query parameter" in str(error))


def _can_be_sent(sql: str, parameters: Mapping[str, object]) -> bool:
    try:
        query, values = bind_query(sql, dict(parameters))
        for text in (query, *values.values()):
            str(text).encode()
    except (ValueError, TypeError, OverflowError):
        return False
    return True


def _cause(error: Exception) -> str:
    """For the message alone. The client has no field for the status of a proxy's answer."""
    if isinstance(error, ClickHouseError):
        return status[1] if (status := _STATUS.match(str(error))) else "no answer"
    return getattr(error, "strerror", None) or type(error).__name__
