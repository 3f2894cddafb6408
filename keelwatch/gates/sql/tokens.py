"""Splits SQL into statements of tokens, once for each way in which a database may read it.

Databases disagree on where a string, a name or a comment ends, so what one takes for text another runs.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keelwatch.errors import BadInputError
from keelwatch.gates.shell.runs import names

MAX_CHARS = 200_000
MAX_READ_CHARS = 1_000_000
"""Over all the readings of a text."""
MAX_DEPTH = 40

STRING, NAME, NUMBER, VARIABLE, INVALID, UNCLOSED = "'string", "'name", "'number", "'variable", "'invalid", "'unclosed"
"""The keys of tokens that are no word or sign. A database refuses a statement with one of the last two."""
OPEN_COMMENT = "'comment"
"""SQLite lets a text end in one, and the others do not."""


class UnreadableSqlError(BadInputError):
    """The SQL is past a limit, or breaks the grammar. The message never quotes it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the SQL {cause}")


class SqlToken(NamedTuple):
    """A word, sign, number, string or quoted name."""

    key: str
    """A word in upper case, a sign, or one of the keys above."""
    text: str
    at: int


Statement = Sequence[SqlToken]


class SqlReading(NamedTuple):
    """A text as some databases read it."""

    statements: list[Statement]
    is_batch: bool
    """SQL Server is among them, where a statement may follow another with no semicolon."""


def _quoted(quote: str, *, backslash: bool) -> str:
    inside = rf"[^{quote}\\]++|\\." if backslash else f"[^{quote}]++"
    return f"{quote}(?:{inside}|{quote}{quote})*+(?:{quote}|(?P<open>))"


_ESCAPED = _quoted("'", backslash=True)
_WIDE_LETTER = r"[^\0-#%-/:-@\[-^`{-\x7f]"
_RULES = {
    "triples": ("'''|\"\"\"", STRING, r"(?P<three>'''|\"\"\")(?:(?:[^\\]|\\.)*?(?P=three)|(?P<open>))"),
    "escapes": (r"\\", STRING, _ESCAPED),
    # A string that goes on in the next line keeps the first part's escapes.
    "e_strings": (r"\\", STRING, rf"[eE]{_ESCAPED}(?:[ \t\f]*+(?:--[^\n]*+)?\n(?:\s|--[^\n]*+)*+{_ESCAPED})*+"),
    "raw_strings": (r"\\", STRING, r"""[rR](?:'[^']*+'|"[^"]*+")"""),
    "escaped_names": (r"\\", NAME, _quoted('"', backslash=True)),
    "escaped_backticks": (r"\\", NAME, _quoted("`", backslash=True)),
    "backticks": ("`", NAME, _quoted("`", backslash=False)),
    "brackets": (r"\[", NAME, r"\[[^\]]*+(?:\]|(?P<open>))"),
    "doubled_brackets": (r"\[", NAME, r"\[(?:[^\]]++|\]\])*+(?:\]|(?P<open>))"),
    "dollars": (r"\$(?!\d)", STRING, r"\$(?P<tag>(?!\d)[^\0-/:-@\[-^`{-\x7f]*+)\$(?:.*?\$(?P=tag)\$|(?P<open>))"),
    "heredocs": (r"\$\w*+\$", STRING, r"\$(?P<label>\w*+)\$(?:.*?\$(?P=label)\$|(?P<open>))"),
    "bare_dollars": (r"\$\$", STRING, r"\$\$(?:.*?\$\$|(?P<open>))"),
    "q_strings": (
        "[qQ]'",
        STRING,
        r"[nN]?[qQ]'(?:\[.*?\]'|\{.*?\}'|\(.*?\)'|<.*?>'|(?P<mark>[^\s\[{(<]).*?(?P=mark)'|(?P<open>))",
    ),
    "curly_quotes": ("[‘“]", STRING, "(?:‘[^’]*+(?:’|(?P<open>))|“[^”]*+(?:”|(?P<open>)))"),
    "tcl_variables": (
        r"[$@:#][^\0- $@:#(]*+\(",
        VARIABLE,
        rf"(?<!:)[$@:#](?:::)*+{_WIDE_LETTER}(?:{_WIDE_LETTER}|::)*+(?:\([^\t-\r )]*+\)?)?",
    ),
    "hashes": ("#", "", r"#[^\n]*+"),
    "spaced_hashes": ("#", "", r"#[ !][^\n]*+"),
    "slashes": ("//", "", r"//[^\n]*+"),
    "spaced_dashes": (r"--[^\0- ]", "-", r"-(?=-[^\0- \x7f])"),
    "conditional_comments": (r"/\*M?!", "/*!", r"/\*M?!\d*+"),
    "nested_comments": (r"/\*", "/*", r"/\*"),
    # Every character outside ASCII is a letter to these, even a space.
    "wide_words": (r"[^\0-\x7f]", "word", rf"[^\0-@\[-^`{{-\x7f]{_WIDE_LETTER}*+"),
    "hash_words": ("[#@]", "word", r"(?:#|[^\W\d])[\w$#@]*+"),
    "no_backticks": ("`", INVALID, "`"),
    "no_dollars": (r"\$\w*+\$", INVALID, r"\$(?!\d)\w*+\$"),
}
"""By name: what a text must hold for the rule to matter, the key of its tokens, and their pattern. The first wins."""
_COMMON = (
    ("", r"--[^\n]*+|/\*.*?\*/"),
    (OPEN_COMMENT, r"/\*.*+"),
    (STRING, _quoted("'", backslash=False)),
    (NAME, _quoted('"', backslash=False)),
    ("word", r"[^\W\d][\w$\u0300-\u036f\u0900-\u0eff]*+|\d++_[\w$]*+"),
    (NUMBER, r"0[xX][\da-fA-F]*+|(?:\d++(?:\.(?!\.)\d*+)?|(?<![\w)\]\"`])\.\d++)(?:[eE][+-]?\d*+)?"),
    (VARIABLE, r"@@?[\w$]++|\$\d++|\$\w++|\?\d*+"),
    (
        "sign",
        r"<=>|<->|<#>|->>|#>>|-\|-|::|:=|=>|->|#>|#-|\|>|\|\||[<>!=^]=|<>|<<=?|>>=?|&&|[@&]>|<@|@[@?]|!?~~?\*?|\S",
    ),
)
_POSTGRES = "e_strings dollars nested_comments wide_words no_backticks"
_MYSQL = "backticks hashes spaced_dashes conditional_comments wide_words"
_DIALECTS = {
    "postgres": (_POSTGRES, f"{_POSTGRES} escapes"),
    "mysql": (f"{_MYSQL} escapes escaped_names", f"{_MYSQL} escapes", _MYSQL),
    "sqlite": ("backticks brackets tcl_variables wide_words",),
    "duckdb": (_POSTGRES, _POSTGRES.replace("wide_words", "")),
    "tsql": ("doubled_brackets nested_comments hash_words no_backticks no_dollars",),
    "clickhouse": (
        "escapes escaped_names escaped_backticks backticks heredocs curly_quotes spaced_hashes slashes nested_comments",
    ),
    "bigquery": ("escapes escaped_names escaped_backticks backticks triples hashes",),
    "snowflake": ("escapes bare_dollars slashes no_backticks",),
    "oracle": ("q_strings hash_words no_backticks",),
    "spark": ("escapes escaped_names raw_strings backticks nested_comments",),
    "standard": ("no_backticks",),
}
"""The rules of each. It has several sets where a setting of the server changes them."""
VERBS = names(
    "INSERT UPDATE DELETE MERGE DROP CREATE ALTER TRUNCATE GRANT REVOKE DENY EXEC EXECUTE SHUTDOWN KILL BACKUP RESTORE "
    "DBCC RECONFIGURE CHECKPOINT COMMIT ROLLBACK SAVE SET SETUSER REVERT WAITFOR BULK WRITETEXT UPDATETEXT"
)
"""With one of these SQL Server starts a statement that may change something, wherever it stands."""
_TSQL_KEYWORDS = VERBS | names(
    "SELECT DISTINCT ALL FROM WHERE GROUP HAVING ORDER BY UNION EXCEPT INTERSECT JOIN INNER LEFT RIGHT FULL CROSS "
    "OUTER APPLY ON AND OR NOT IN IS LIKE BETWEEN CASE WHEN THEN ELSE END AS INTO WITH FOR OPTION PIVOT UNPIVOT "
    "TABLESAMPLE IF WHILE BEGIN DECLARE PRINT USE GOTO RETURN RAISERROR OPEN CLOSE FETCH DEALLOCATE READTEXT WINDOW"
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_PLAIN_COMMENT = re.compile(r"""(?:[^'"`#/*-]|-(?!-)|\*(?!/)|'\w*+'|`\w*+`|'[+:\d]++')*+\*/""")
# Clients end a statement at a line of `go` or `/`. Elsewhere the second divides, so a statement must follow it.
_ENDING_LINE = re.compile(
    r"(?im)^[ \t]*+(?:go(?: \d++)?(?=[ \t\r]*+(?:$|--|/\*))|/(?=\s*+(?:\Z|--|/\*)|[ \t\r]*+\n\s*+(?:\.[a-z]|"
    r"(?:select|with|begin|declare|create|alter|drop|truncate|delete|update|insert|vacuum|reindex|analyze|attach"
    r"|detach|pragma|commit|rollback|savepoint|release|exit|quit)\b)))"
)


def readings_of(sql: str, dialect: str | None = None) -> Iterator[SqlReading]:
    """Those of one dialect, or of all. Raises UnreadableSqlError."""
    if len(sql) > MAX_CHARS:
        raise UnreadableSqlError(f"is longer than {MAX_CHARS:,} characters")
    if "\0" in sql:
        raise UnreadableSqlError("holds a NUL")
    sql = re.sub("^\ufeff", " ", sql)
    sql, batches = _ENDING_LINE.subn(lambda line: ";".ljust(len(line[0])), sql)
    relevant = [name for name, (trigger, _, _) in _RULES.items() if re.search(trigger, sql)]
    ways: dict[tuple[str, ...], set[str]] = {}
    for name in [dialect] if dialect else _DIALECTS:
        for rules in _DIALECTS[name]:
            ways.setdefault(tuple(rule for rule in relevant if rule in rules.split()), set()).add(name)
    # For some a carriage return ends a comment, and for others it does not.
    texts = dict.fromkeys((sql, re.sub(r"\r(?!\n)", "\n", sql)))
    if len(sql) * len(texts) * len(ways) > MAX_READ_CHARS:
        raise UnreadableSqlError("is too long for the number of ways in which databases read its quotes and comments")
    for text in texts:
        for way, dialects in ways.items():
            statements = _statements(text, way)
            # SQL Server runs nothing of a batch that it cannot compile.
            is_batch = "tsql" in dialects and bool(batches or not any(map(_breaks_a_batch, statements)))
            yield SqlReading(statements, is_batch)


def is_refused(statement: Statement) -> bool:
    return any(token.key in (INVALID, UNCLOSED) for token in statement)


def is_word(key: str) -> bool:
    return (
        key[:1].isalnum() or key[:1] == "_" or not key.isascii() or (key[:1] == "#" and key not in ("#>", "#>>", "#-"))
    )


def content_of(token: SqlToken) -> str:
    """What stands between its quotes."""
    text = token.text
    if token.key not in (STRING, NAME):
        return text
    if text[0] == "$":
        return text[(size := text.index("$", 1) + 1) : -size]
    if re.match("[nN]?[qQ]'", text):
        return text[text.index("'") + 2 : -2]
    text = text.lstrip("eErR")
    return text[3:-3] if text[:3] == text[-3:] == '"""' else text[1:-1].replace(text[-1] * 2, text[-1])


def _breaks_a_batch(statement: Statement) -> bool:
    """To SQL Server a `#` is a name. After a table or a value it is an alias, which a comment's prose cannot follow."""
    keys = ["", *(token.key for token in statement), "", "", ""]
    if "#" not in keys or is_refused(statement):
        return is_refused(statement)
    before, _, after, then, last = keys[keys.index("#") - 1 : keys.index("#") + 4]
    if not before:
        # It would be a procedure and its argument, which only a statement or a label can follow.
        is_prose = all(key.isalpha() and key not in _TSQL_KEYWORDS for key in (after, then))
        return is_prose and last != ":" and then not in ("ADD", "DISABLE", "ENABLE", "GET", "MOVE", "SEND", "RECEIVE")
    is_alias = before in (NAME, STRING, NUMBER, ")") or (is_word(before) and before not in _TSQL_KEYWORDS)
    return is_alias and after.isalpha() and after not in _TSQL_KEYWORDS and "TOP" not in keys


def _statements(sql: str, way: Sequence[str]) -> list[Statement]:
    rules = [*(_RULES[name][1:] for name in way), *_COMMON]
    first, *rest = "|".join(f"(?P<r{n}>{pattern})" for n, (_, pattern) in enumerate(rules)).split("(?P<open>)")
    # A quote that is not closed takes the rest of the text, so that nothing is searched twice.
    pattern = re.compile(first + "".join(f"(?P<open{n}>.*+){part}" for n, part in enumerate(rest)), re.DOTALL)
    keys = {pattern.groupindex[f"r{n}"]: key for n, (key, _) in enumerate(rules)}
    unclosed = [index for name, index in pattern.groupindex.items() if name.startswith("open")]
    statements: list[list[SqlToken]] = [[]]
    at, is_conditional = 0, False
    while found := pattern.search(sql, at):
        key, text, at = keys[found.lastindex or 0], found[0], found.end()
        if is_conditional and sql.startswith("*/", found.start()):
            at, is_conditional = found.start() + 2, False
        elif key == "/*":
            if not (at := _end_of_comment(sql, at)):
                statements[-1].append(SqlToken(OPEN_COMMENT, text, found.start()))
                break
        elif key == "-" and not statements[-1]:
            # No statement starts with a minus, so MySQL either skips this line or stops at it.
            at = sql.find("\n", at) + 1 or len(sql)
        elif text == ";":
            statements.append([])
        elif key == "/*!":
            is_conditional = True
            # By its version, a server runs this or skips it. Both must leave it at the same place.
            if not _PLAIN_COMMENT.match(sql, at, at + 2000):
                statements[-1].append(SqlToken(key, text, found.start()))
        elif key:
            if at == len(sql) and any(found[index] is not None for index in unclosed):
                key = UNCLOSED
            statements[-1].append(SqlToken(text.upper() if key in ("word", "sign") else key, text, found.start()))
    return [statement for statement in statements if statement]


def _end_of_comment(sql: str, at: int) -> int:
    """0 if it has none."""
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, at):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return 0
