"""Finds the statements that drop a table, or delete or overwrite all its rows, wherever they are wrapped.

Procedural code has a grammar for each database, so this goes by tokens, and needs no statement to parse.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.conditions import covers_all, outermost
from keelwatch.gates.sql.tokens import (
    NAME,
    NUMBER,
    OPEN_COMMENT,
    STRING,
    VARIABLE,
    SqlReading,
    Statement,
    UnreadableSqlError,
    content_of,
    is_refused,
    is_word,
    readings_of,
)

MAX_WRAPPINGS = 3
MAX_WRITES = 200
MAX_WRITE_DEPTH = 4
"""Both in one statement. Each delete or update is read to its end, so with no limits the time would be quadratic."""

_DROPS = "it drops a table or a database"
_DELETES = "it deletes every row of a table"
_OVERWRITES = "it overwrites every row of a table"
_WORTH_READING = re.compile(
    r"(?i)(?:(?<![a-z_])|\\[nrt])(?:drop|truncate|delete|update|replace|exec|execute|prepare)(?![a-z_])"
)
_PLACEHOLDER = re.compile(r"%(?:\d\$)?[IsL]")
_CLIENT_LINE = re.compile(
    r"(?im)^[\ufeff \t]*+(?:\\[a-z]|\.(?:mode|headers?|open|bail|echo|timer|print|output|changes) ).*"
)
_OPERATOR_OR_COMMENT = re.compile(r"\s*+(?:#>|#-|//)")
"""Where MySQL or Snowflake sees a comment that cuts an UPDATE's WHERE off, PostgreSQL or DuckDB is meant."""
_STORES = names("TABLE TABLES DATABASE SCHEMA KEYSPACE OWNED TABLESPACE CATALOG PARTITION COLUMNFAMILY")
_BESIDE_KIND = names("FOREIGN EXTERNAL PLUGGABLE ICEBERG DYNAMIC TRANSIENT IF EXISTS")
_RUNS_TEXT = re.compile(
    r"(?:EXEC|EXECUTE|PREPARE|GEXEC|SP_EXECUTESQL|SP_MSFOREACH\w+) (?!ON$|FUNCTION$|PROCEDURE$).*"
    r"|(?:DBLINK\w*|OPENQUERY|SCHEDULE|\w+_EXECUTE|EXEC(?:UTE)?_\w+) \("
)
"""A token's key, and the next one's."""
_BEFORE_MESSAGE = names("RAISE NOTICE INFO WARNING EXCEPTION PRINT")
_BEFORE_STATEMENT = names("( ) BEGIN ATOMIC THEN ELSE LOOP DO REPEAT AS ANALYZE ANALYSE VERBOSE ROW BATCH") | {""}
_BEFORE_NO_STATEMENT = names(". ON FOR OF OR AFTER BEFORE KEY GRANT REVOKE DENY , SHOW SELECT DISTINCT")
"""After these the word is an event, a right or a column."""
_AFTER_CONDITION = names(
    ") RETURNING ORDER LIMIT OPTION SETTINGS END ELSE SELECT INSERT UPDATE DELETE COMMIT ROLLBACK PRINT WHEN \\"
)


def harm_in(sql: str, dialect: str | None = None, wrappings: int = 0) -> str | None:
    """Raises UnreadableSqlError past a limit."""
    if not _WORTH_READING.search(sql):
        return None
    if wrappings > MAX_WRAPPINGS:
        raise UnreadableSqlError(f"runs text that runs text more than {MAX_WRAPPINGS} levels deep")
    # Each unknown part gets a name of its own, since `$a = $b` is not `x = x`.
    sql = marks.PATTERN.sub(lambda found: f"x{found.start()}", sql)
    # A client takes a line of its own commands apart, with no regard for its quotes.
    readings = [
        each for text in dict.fromkeys((sql, _CLIENT_LINE.sub(_ended, sql))) for each in readings_of(text, dialect)
    ]
    is_valid = any(not any(map(_is_misread, reading.statements)) for reading in readings)
    executed: dict[str, None] = {}
    for reading in readings:
        for statement in reading.statements:
            if is_valid and _is_misread(statement):
                continue
            anywhere = dialect is not None or reading.is_batch
            harm = _harm_of(statement, anywhere=anywhere)
            is_cut = dialect is None and _OPERATOR_OR_COMMENT.match(sql, statement[-1].at + len(statement[-1].text))
            if harm and not (harm == _OVERWRITES and (is_cut or (is_valid and _splits_a_string(statement)))):
                return harm
        executed |= dict.fromkeys(_executed(reading))
    if sum(map(len, executed)) > 4 * len(sql):
        raise UnreadableSqlError("runs text that can be read in too many ways")
    return next(filter(None, (harm_in(text, dialect, wrappings + 1) for text in executed)), None)


def _ended(line: re.Match[str]) -> str:
    return ";".ljust(len(line[0]))


def _is_misread(statement: Statement) -> bool:
    """It is in another dialect's quotes, and no database would run it as it is read here."""
    is_comment = statement[0].key == "#"
    return (
        is_comment
        or is_refused(statement)
        or any(
            (first.key, second.key) == ("\\", STRING)
            or (second.key == "[" and first.key in ("FROM", "SET", "UPDATE", "."))
            for first, second in pairwise(statement)
        )
    )


def _splits_a_string(statement: Statement) -> bool:
    """As a dialect without such quotes does with `'it\\'s; so'` and `$$a; b$$`, which cuts a WHERE off."""
    return any(
        (first.key == STRING and first.text.endswith("\\'") and is_word(second.key))
        or (first.key == "$" and second.text[0] == "$")
        for first, second in pairwise(statement)
        if second.at == first.at + len(first.text)
    )


def _executed(reading: SqlReading) -> Iterator[str]:
    """The strings that may be run: bodies of code, and all of them if something runs a text."""
    runs_text = any(
        _RUNS_TEXT.fullmatch(f"{token.key} {after.key}")
        for statement in reading.statements
        for token, after in zip(statement, [*statement[1:], statement[-1]], strict=True)
    )
    for statement in reading.statements:
        is_code = statement[0].key == "DO" or (
            statement[0].key == "CREATE" and any(token.key in ("FUNCTION", "PROCEDURE") for token in statement[:4])
        )
        if is_refused(statement) or not (runs_text or is_code):
            continue
        text, is_joined = "", False
        joiners = ("||", "+", ",") if any(token.key == "CONCAT" for token in statement) else ("||", "+")
        for before, token in pairwise([statement[0], *statement]):
            if before.key in _BEFORE_MESSAGE and token.key == STRING:
                continue
            if token.key == STRING or (token.key == NAME and token.text[0] == '"'):
                if not is_joined and text:
                    yield text
                    text = ""
                text += _PLACEHOLDER.sub(marks.GIVEN, re.sub(r"\\[nrt]", " ", content_of(token)))
                is_joined = False
            elif token.key in joiners:
                is_joined = True
            elif text and is_joined and token.key != "N" and not text.endswith(marks.GIVEN):
                text += marks.GIVEN
        yield text


def _harm_of(statement: Statement, *, anywhere: bool) -> str | None:
    keys = ["", *(token.key for token in statement), *[""] * 5]
    is_planned = keys[1] == "EXPLAIN" and not {"ANALYZE", "ANALYSE"} & set(keys[:20])
    if is_planned or keys[1:3] == ["ALTER", "PUBLICATION"]:
        return None
    alters, writes, depth = keys[1:3] == ["ALTER", "TABLE"], 0, 0
    kinds = set(keys)
    for index, key in enumerate(keys[1:-5]):
        before, after = keys[index], keys[index + 2]
        depth += (key in ("(", "CASE") and before != "END") - (key in (")", "END") and depth > 0)
        if key == "REPLACE" and keys[1:3] == ["CREATE", "OR"] and after in ("DATABASE", "SCHEMA"):
            return _DROPS
        if key not in ("DROP", "TRUNCATE", "DELETE", "UPDATE") or (before == "AS" and keys[1] in ("SELECT", "WITH")):
            continue
        if keys[index - 1 : index + 3] == ["ON", "COMMIT", "DELETE", "ROWS"]:
            continue
        # As in `SET NOCOUNT ON`.
        starts = before in _BEFORE_STATEMENT or (before == "ON" and keys[1] == "SET")
        if not (starts or (alters and before != "ON") or (anywhere and before not in _BEFORE_NO_STATEMENT)):
            continue
        if key == "DROP":
            if _drops_a_store(keys[index + 2 : index + 7], kinds):
                return _DROPS
        elif key == "TRUNCATE":
            if _is_name(keys[index + 3]) if after in ("TABLE", "PARTITION") else starts and _is_name(after):
                return _DELETES
        elif (writes := writes + 1) > MAX_WRITES or depth > MAX_WRITE_DEPTH:
            raise UnreadableSqlError("has too many deletes or updates in one statement, or nests one too deeply")
        elif _takes_all(statement, index, alters=alters):
            return _DELETES if key == "DELETE" else _OVERWRITES
    return None


def _drops_a_store(following: list[str], all_keys: set[str]) -> bool:
    kind, name, *_ = [*(key for key in following if key not in _BESIDE_KIND), "", ""]
    if kind == "USER":
        return "CASCADE" in all_keys
    # A list that starts with a temporary table may go on with another.
    return kind in _STORES and (_is_name(name) or name == "(" or (name.startswith("#") and "," in all_keys))


def _is_name(key: str) -> bool:
    """Not a temporary table's, which starts with `#`."""
    return (is_word(key) and key[0] != "#") or key in (NAME, NUMBER, VARIABLE, STRING, "{", "$", "%", ":", "&")


def _takes_all(statement: Statement, at: int, *, alters: bool) -> bool:
    """Whether the DELETE or UPDATE at this place is one of every row."""
    rest = statement[at + 1 :]
    outer = list(takewhile(lambda pair: pair[1] not in ("SELECT", "DELETE", "UPDATE", "INSERT"), outermost(rest)))
    keys = [key for _, key in outer]
    if statement[at - 1].key == "THEN" and any(token.key == "MATCHED" for token in statement[:at]):
        is_plain = statement[0].key == "MERGE" and statement[at - 2].key == "MATCHED" and "WHERE" not in keys
        return is_plain and covers_all(_after("ON", statement), "")
    if statement[at].key == "UPDATE":
        is_write = alters or "SET" in keys[1:]
    else:
        # The FROM is optional in SQL Server, Oracle and BigQuery. Within a sentence, more than a name is prose.
        words = sum(map(_is_name, keys)) - keys.count(".")
        is_write = alters or bool({"FROM", "WHERE", "OUTPUT", "WITH", "RETURNING"} & set(keys)) or words <= 1 + (not at)
    if not is_write or (statement[at - 1].key == "DO" and keys[:1] == ["SET"]):
        return False
    if not _is_name(next((key for key in keys if key not in ("FROM", "*")), "")):
        return False
    if "LIMIT" in keys or (keys[0] == "TOP" and "PERCENT" not in keys):
        return False
    named = next((token for token in rest[:3] if token.key not in ("FROM", "ONLY")), None)
    table = content_of(named).upper() if named else ""
    if "JOIN" in keys and not {"LEFT", "CROSS", "FULL"} & set(keys) and not covers_all(_after("ON", rest), table):
        return False
    return "WHERE" not in keys or covers_all(_after("WHERE", rest), table)


def _after(word: str, tokens: Statement) -> Statement:
    """The condition that the word opens."""
    start = None
    for index, key in outermost(tokens):
        if start is None:
            start = index + 1 if key == word else None
        elif key in _AFTER_CONDITION or key in ("WHERE", "SET", OPEN_COMMENT):
            return tokens[start:index]
    return () if start is None else tokens[start:]
