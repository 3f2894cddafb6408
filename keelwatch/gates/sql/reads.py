"""Whether SQL only reads, whichever database gets it."""

import re

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.effects import effect_of
from keelwatch.gates.sql.statements import PRAGMAS_ON_SOMETHING, StatementReader
from keelwatch.gates.sql.tokens import (
    MAX_CHARS,
    NAME,
    OPEN_COMMENT,
    STRING,
    VARIABLE,
    VERBS,
    SqlReading,
    Statement,
    UnreadableSqlError,
    is_refused,
    is_word,
    readings_of,
)

_CHANGES = "the SQL may change something"
_WRITES = VERBS | {"REPLACE", "UPSERT"}
_ONLY_ASK = names("SELECT WITH FROM VALUES TABLE SHOW DESCRIBE DESC EXPLAIN SUMMARIZE USE (")
_LOOKS = re.compile(
    r"""(?:\A\ufeff?|(?<=;))(?:\s*+(?:
    \\(?:d[A-Za-z]{0,4}|l|list|z|sf|sv|conninfo|x|a|t|timing|pset|c|connect|q|echo)\+?
    |\.(?:tables|schema|fullschema|indexes|indices|databases|dbinfo|headers?|mode|width|nullvalue|show|dump|timer|quit|exit)
    )(?:[ \t]++(?:[\w.*%?+]++|-{1,2}\w++|"\w++"|'[\w%]++')++)*+[ \t]*+;?[ \t\r]*+(?=\n|\Z))++""",
    re.VERBOSE,
)
"""Clients' own commands that only look, or set the format. They hold nothing that could open a string."""
_ACTING_COMMAND = re.compile(
    r"\\(?:[!.]|(?:g|gx|gexec|gset|i|ir|include\w*|o|out|w|write|copy|e|edit|set|T|P)\s|gexec)"
)


def why_not_read_only(sql: str, dialect: str | None = None) -> str | None:
    """None if a database can parse it as reads, and no other could take it for more."""
    if not marks.is_known(sql):
        return "the SQL comes in part from a variable or another program's output"
    if len(sql) <= MAX_CHARS:
        sql = _LOOKS.sub(lambda found: " " * len(found[0]), sql)
    mistakes, is_parsed, doubt = [], False, None
    try:
        for reading in readings_of(sql, dialect):
            unparsed = _unparsed(reading)
            is_parsed |= not unparsed
            mistakes += [mistake for _, mistake in unparsed[:1]]
            for statement in reading.statements:
                if not is_refused(statement) and (effect := effect_of(statement)):
                    return f"{_CHANGES}: {effect}"
            if any(_may_act(statement, reading, sql) for statement, _ in unparsed):
                doubt = f"{_CHANGES}: databases disagree on its quotes or comments, and one may take it for a write"
    except UnreadableSqlError as error:
        return str(error)
    return doubt if is_parsed else mistakes[0]


def _unparsed(reading: SqlReading) -> list[tuple[Statement, str]]:
    unparsed, in_transaction = [], False
    for statement in reading.statements:
        try:
            StatementReader(statement).read(in_transaction=in_transaction)
        except UnreadableSqlError as error:
            unparsed.append((statement, _CHANGES if statement[0].key in VERBS else str(error)))
        except RecursionError:
            raise UnreadableSqlError("is nested too deeply") from None
        in_transaction |= statement[0].key in ("BEGIN", "START")
    return unparsed


def _may_act(statement: Statement, reading: SqlReading, sql: str) -> bool:
    """The grammar lacks some of every dialect, so a statement that it refuses may still run."""
    if any(token.key == "\\" and _ACTING_COMMAND.match(sql, token.at) for token in statement):
        return True
    if is_refused(statement) and not reading.is_batch:
        return False
    keys = [token.key for token in statement]
    # Only SQLite and DuckDB have pragmas, and the name, which says what one does, comes before any quote.
    if keys[0] == "PRAGMA" and keys[2:3] == ["("] and keys[1].lower() in PRAGMAS_ON_SOMETHING:
        keys[0] = "SHOW"
    if keys[0] not in _ONLY_ASK and keys[0] not in ("#", "/", "]", ")", ",", STRING, VARIABLE, OPEN_COMMENT):
        return True
    for before, key, after in zip(["", *keys], keys, [*keys[1:], ""], strict=False):
        if reading.is_batch and key in VERBS and before not in (".", "SHOW") and after not in (",", ")"):
            return True
        is_inner = before in ("(", ")") or keys[0] in ("WITH", "EXPLAIN", "DESCRIBE", "DESC")
        if key in _WRITES and is_inner and before not in (".", "[") and (is_word(after) or after == NAME):
            return True
    return False
