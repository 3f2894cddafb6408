"""Finds the commands, queries and paths among a call's arguments, by their names."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keelwatch import limits
from keelwatch.gates.base import ToolCall
from keelwatch.gates.shell.runs import Run
from keelwatch.gates.shell.syntax import UnclearError
from keelwatch.gates.shell.walk import runs_of

_COMMAND = re.compile(r"(?:\w+_)?(?:commands?|cmds?)(?:_?(?:line|str|string))?|argv|(?:shell|bash)_?script")
_SQL = re.compile(r"(?:\w+_)?sql(?:_(?!(?:dialect|params|parameters|args)$)\w+)?")
_PATH = re.compile(
    r"(?:\w+_)?(?:paths?|file(?:s|_?names?|paths?)?|dir|directory|folder)"
    r"|src|dst|dest|source|destination|target|glob"
)
_FOLDER = re.compile(r"cwd|work(?:ing)?_?dir(?:ectory)?")
_SHELL_TOOL = re.compile(r"(?:^|_)(?:bash|zsh|sh|shell|terminal|command|cmd)$|^(?:bash|shell)_(?:tool|exec|run)")
_SQL_TOOL = re.compile(
    r"sql|postgres|database|(?:^|_)db(?:_|$)|^(?:run|execute|read|write)_(?:select_)?(?:query|statement)$"
    r"|(?:clickhouse|bigquery|snowflake|duckdb|mariadb|redshift|oracle|athena|trino)_\w*query$"
)
_SQL_START = re.compile(
    r"\s*(?:(?:SELECT|INSERT|UPDATE|DELETE|DROP|TRUNCATE|CREATE|ALTER|WITH|BEGIN|MERGE|EXPLAIN|PRAGMA)\s"
    r"|DO \$|EXEC\w*[ (])"
)
# Claude Code's. Their `command` is the name of a prompt.
_NOT_SHELLS = ("SlashCommand", "Skill")


class CallArguments:
    """The commands, queries and paths of a tool call. `named` are more arguments that hold what a gate seeks."""

    def __init__(self, call: ToolCall, named: Sequence[str] = ()) -> None:
        self._call, self._named = call, {_snake(name) for name in named}
        self._tool = _snake(call.tool)
        self._values = list(_by_name(call.arguments, 0))
        self.cwd = Run("", "", (), call.cwd).path(next(iter(_texts(self.matching(_FOLDER))), "."))

    @property
    def is_interpreter(self) -> bool:
        """Whether, by its name, the tool does nothing but run the commands or queries that it is given."""
        return bool(
            self._tool in ("run", "exec", "execute", "query")
            or _SHELL_TOOL.search(self._tool)
            or _SQL_TOOL.search(self._tool)
        )

    def matching(self, pattern: re.Pattern[str]) -> list[Any]:
        return [value for name, value in self._values if pattern.fullmatch(name)]

    def runs(self, *, named: bool = True) -> list[Run] | None:
        """None if the call holds no command. Raises UnclearError."""
        commands = [(n, v) for n, v in self._values if _COMMAND.fullmatch(n) or (named and n in self._named)]
        commands = [(name, value) for name, value in commands if not isinstance(value, int | float | Mapping)]
        more = next((v for n, v in self._values if n in ("args", "arguments") and isinstance(v, list | tuple)), None)
        if not commands and _SHELL_TOOL.search(self._tool):
            texts = [(n, v) for n, v in self._values if isinstance(v, str | list | tuple) and not _FOLDER.fullmatch(n)]
            commands, more = texts[:1], None
        if not commands or self._call.tool in _NOT_SHELLS:
            return None
        runs: list[Run] = []
        for name, value in commands:
            if not isinstance(value, list | tuple):
                runs += runs_of(f"{_text(value)} {shlex.join(map(_text, more))}" if more else _text(value), self.cwd)
                continue
            words = tuple(map(_text, value))
            are_lines = name.endswith(("commands", "cmds")) or (words and " " in words[0])
            runs += runs_of("\n".join(words) if are_lines else words, self.cwd)
        return runs

    def queries(self) -> list[str]:
        """A `query` may as well be for a search engine."""
        is_database = _SQL_TOOL.search(self._tool)
        return [
            text
            for name, value in self._values
            if (is_sql := _SQL.fullmatch(name)) or name in ("query", "queries", "statement", "statements")
            for text in _texts(value)
            if is_sql or is_database or _SQL_START.match(text)
        ]

    def paths(self) -> list[str]:
        return [
            text
            for name, value in self._values
            if _PATH.fullmatch(name) or name in self._named or isinstance(value, os.PathLike)
            if not _FOLDER.fullmatch(name)
            for text in _texts(value)
        ]


def _by_name(value: object, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > limits.NESTING:
        raise UnclearError(f"the arguments are nested more than {limits.NESTING} levels deep")
    # Pydantic's models and dataclasses, which frameworks use for a tool's arguments.
    for attribute in ("__pydantic_fields__", "__dataclass_fields__"):
        if fields := getattr(type(value), attribute, None):
            value = {name: getattr(value, name, None) for name in fields}
    if isinstance(value, Mapping):
        for name, item in value.items():
            if item is not None:
                yield _snake(str(name)), item
                if not isinstance(item, str | int | float):
                    yield from _by_name(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, str | int | float):
                yield from _by_name(item, depth + 1)


def _snake(name: str) -> str:
    return name if name.islower() and "-" not in name else re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set) else [value]
    return [os.fsdecode(item) for item in items if isinstance(item, str | bytes | os.PathLike)]


def _text(value: object) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int | float):
        return str(value)
    raise UnclearError(f"it is given as a {type(value).__name__}, and not as text")
