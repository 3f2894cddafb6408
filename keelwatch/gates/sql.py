"""Reads SQL far enough to tell what kind of statements it holds."""

import re
from collections.abc import Iterator

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import Run
from keelwatch.gates.shell.syntax import UnclearError

_COMMON = r"""(?P<name>"[^"]*+"|`[^`]*+`)|(?P<word>\w[\w$]*+|;)"""
_DOLLARS = r"(?P<code>\$(?P<tag>\w*+)\$.*?(?:\$(?P=tag)\$|\Z))"
# Databases differ on where a string or a comment ends, so a text is read in both ways.
_DIALECTS = (
    rf"--[^\n]*+|/\*.*?(?:\*/|\Z)|(?P<string>'[^']*+')|{_DOLLARS}|{_COMMON}",
    rf"(?:--\s|#)[^\n]*+|/\*!\d*+|/\*.*?(?:\*/|\Z)|(?P<string>'(?:[^'\\]|\\.)*+(?:'|\Z))|{_COMMON}",
)
_DROPS = re.compile(r"\bDROP (?:TEMPORARY |FOREIGN |EXTERNAL )?(?:TABLE|DATABASE|SCHEMA|KEYSPACE|OWNED)\b")
_EMPTIES = re.compile(r"(?:^|\b(?:BEGIN|THEN|LOOP|EXECUTE|IMMEDIATE|GO) )TRUNCATE \S")
_DELETES_ALL = re.compile(r"(?>WITH .* (?=DELETE FROM ))?DELETE FROM\b(?!.* (?:WHERE (?!(?:TRUE|1 1)$)|LIMIT ))")
_READS = re.compile(r"(?:SELECT|WITH|SHOW|EXPLAIN|DESCRIBE|DESC|VALUES|TABLE)\b")
_WRITES = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|DROP|ALTER|CREATE|TRUNCATE|SETVAL|NEXTVAL|WRITEFILE)\b")
_QUERY_OPTION = re.compile(r"(-[A-Za-z]*?[ceqQ]|--(?:command|execute|query|sql))(?:=|(?=[A-Za-z]+\s)|\Z)")


def harm_in(sql: str) -> str | None:
    for statement in _statements(sql):
        if _DROPS.search(statement):
            return "it drops a table or a database"
        if _EMPTIES.search(statement) or _DELETES_ALL.match(statement):
            return "it deletes every row of a table"
    return None


def only_reads(sql: str) -> bool:
    return marks.is_known(sql) and all(_READS.match(each) and not _WRITES.search(each) for each in _statements(sql))


def sent_by(run: Run) -> Iterator[str]:
    """Every text that a database's client may take for SQL."""
    yield run.stdin
    is_query = False
    for index, word in enumerate(run.args):
        option = _QUERY_OPTION.match(word)
        if option and run.name == "psql" and not option[1].endswith(("c", "command")):
            option = None
        text = word[option.end() :] if option else word
        is_query |= bool(option) or (run.name.startswith(("sqlite", "duckdb")) and 0 < index == len(run.args) - 1)
        if is_query and text.strip()[:1] in (marks.DOWNLOAD, marks.MADE, marks.GIVEN) and " " not in text.strip():
            is_file = run.name.startswith(("sqlite", "duckdb")) and run.args[index - 1].startswith("-")
            if not is_file:
                raise UnclearError("the SQL comes from a variable or another program's output")
        is_query = bool(option) and not text
        yield text


def _statements(sql: str) -> set[str]:
    """Each as its words in upper case, with no comments, and with no strings unless they may be executed."""
    statements = set()
    executes = re.search(r"(?i)\b(?:exec|execute|prepare|sp_executesql)\b|\\gexec", sql)
    for dialect in _DIALECTS:
        words = []
        for token in re.finditer(dialect, marks.PATTERN.sub("x", sql), re.DOTALL):
            if token.lastgroup == "code" or (token["string"] and executes):
                words += re.findall(r"\w+|;", token[0])
            elif token.lastgroup:
                words.append(token["word"] or "?")
        statements |= {" ".join(statement.split()) for statement in " ".join(words).upper().split(";")}
    return statements - {""}
