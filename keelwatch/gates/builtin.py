"""The built-in gates, made from their settings in a kernel. The hook imports this, so it loads little."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from keelwatch.errors import ConfigError
from keelwatch.gates import injection
from keelwatch.gates.arguments import CallArguments
from keelwatch.gates.base import GateResult, Phase, ToolCall
from keelwatch.gates.harms import harm_of
from keelwatch.gates.shell.runs import Run

GateConfig = Mapping[str, Any]
"""One of the models in keelwatch.gates.settings, as JSON."""
_Check = Callable[[ToolCall], str | None]
RateLimiter = Callable[[int, float], bool]
"""Takes one of that many turns in that many seconds, if one is left."""

READING_TOOLS = (
    *("Read", "Glob", "Grep", "LS", "LSP", "NotebookRead", "WebSearch"),
    *("ToolSearch", "AskUserQuestion", "TodoWrite"),
)
"""Those of Claude Code's that change nothing outside its conversation."""

_BRANCH = re.compile(r"(?:target_|to_)?branch(?:_name)?|ref")
_CHANGES_A_BRANCH = re.compile(r"(?i)push|commit(?!s)|delete|merge|write|update")


class BuiltIn:
    """One of the gates that Keelwatch ships, made from its settings. `limiter` keeps the count of a rate limit."""

    def __init__(self, settings: GateConfig, limiter: RateLimiter | None = None) -> None:
        self.__name__: str = settings["name"]
        self._tools = settings.get("tools", ["*"])
        self._check: _Check
        if self.counts_calls:
            self._check = _rate_limit(settings, limiter or _in_memory())
        elif self.__name__ in _MAKERS:
            self._check = _MAKERS[self.__name__](settings)
        elif self.__name__ != injection.NAME:
            raise ConfigError(f"the kernel has the gate {self.__name__!r}, which this release of Keelwatch lacks")

    @property
    def counts_calls(self) -> bool:
        """Such a gate goes last, so that a call which another blocks does not count."""
        return self.__name__ == "rate_limit"

    def covers(self, tool: str) -> bool:
        return _is_among(tool, self._tools)

    def __call__(self, call: ToolCall, phase: Phase) -> GateResult:
        if self.__name__ == injection.NAME:
            return injection.check_origin(call)
        reason = self._check(call)
        return GateResult(self.__name__, reason is None, reason or "")


def _destructive_commands(settings: GateConfig) -> _Check:
    def check(call: ToolCall) -> str | None:
        arguments = CallArguments(call, settings.get("arguments", ()))
        for run in arguments.runs() or ():
            if harm := harm_of(run):
                return f"{_shown(run)}: {harm}"
        if queries := arguments.queries():
            from keelwatch.gates.sql.wipes import harm_in

            return next(filter(None, map(harm_in, queries)), None)
        return None

    return check


def _read_only(settings: GateConfig) -> _Check:
    from keelwatch.gates.permitted import only_reads

    def check(call: ToolCall) -> str | None:
        arguments = CallArguments(call, settings["arguments"])
        runs, queries = arguments.runs(), arguments.queries()
        for run in runs or ():
            if not only_reads(run):
                return f"the agent may only read, and {_shown(run)} may change something"
        if queries:
            from keelwatch.gates.sql.reads import why_not_read_only

            if reason := next(filter(None, map(why_not_read_only, queries)), None):
                return f"the agent may only read, and {reason}"
        is_judged = arguments.is_interpreter and (runs is not None or queries)
        if not is_judged and not _is_among(call.tool, (*READING_TOOLS, *settings["reading_tools"])):
            return "the agent may only read, and this tool is not among the kernel's reading_tools"
        return None

    return check


def _command_allowlist(settings: GateConfig) -> _Check:
    from keelwatch.gates.permitted import changes_files, is_allowed, steers

    commands = [command.split() for command in settings["commands"]]

    def check(call: ToolCall) -> str | None:
        for run in CallArguments(call, settings["arguments"]).runs() or ():
            if steers(run) or (changes_files(run) and not settings["redirects"]) or not is_allowed(run, commands):
                return f"{_shown(run)} is not allowed like this. These are: {', '.join(settings['commands'])}"
        return None

    return check


def _protected_paths(settings: GateConfig) -> _Check:
    from keelwatch.gates.paths import ProtectedPaths
    from keelwatch.gates.permitted import only_reads

    protected, readable = ProtectedPaths(settings["paths"]), settings["readable"]

    def check(call: ToolCall) -> str | None:
        arguments = CallArguments(call, settings["arguments"])
        runs = [run for run in arguments.runs(named=False) or () if not (readable and only_reads(run))]
        pattern = next(filter(None, map(protected.reached_by, runs)), None)
        if not (pattern or (readable and _is_among(call.tool, (*READING_TOOLS, *settings["reading_tools"])))):
            # Claude Code's Grep searches the working folder unless it is given a path.
            unnamed = ["."] if call.tool == "Grep" and not call.arguments.get("path") else []
            paths = map(Run("", "", (), arguments.cwd).path, arguments.paths() + unnamed)
            pattern = next((found for path in paths if (found := protected.covering(path, deep=True))), None)
        return pattern and f"it reaches a path that is protected by the pattern {pattern}"

    return check


def _protected_branches(settings: GateConfig) -> _Check:
    from keelwatch.gates.branches import branches_changed_by

    def check(call: ToolCall) -> str | None:
        arguments = CallArguments(call, settings["arguments"])
        changed = list(branches_changed_by(arguments.runs() or ()))
        if _CHANGES_A_BRANCH.search(call.tool):
            changed += [str(name).removeprefix("refs/heads/") for name in arguments.matching(_BRANCH)]
        for pattern in settings["branches"]:
            if any(fnmatchcase(name, pattern) or fnmatchcase(pattern, name) for name in changed):
                return f"it pushes to, deletes or moves the protected branch {pattern}"
        return None

    return check


def _argument_schema(settings: GateConfig) -> _Check:
    from keelwatch.gates.schemas import checker

    validate = checker(settings["schema"])
    return lambda call: validate(call.arguments)


def _rate_limit(settings: GateConfig, take_turn: RateLimiter) -> _Check:
    calls, seconds = settings["calls"], settings["seconds"]
    return lambda _: None if take_turn(calls, seconds) else f"the limit of {calls} calls in {seconds:g} s is reached"


def _in_memory() -> RateLimiter:
    taken, lock = deque[float](), threading.Lock()

    def take_turn(calls: int, seconds: float) -> bool:
        with lock:
            now = time.monotonic()
            while taken and taken[0] <= now - seconds:
                taken.popleft()
            if is_left := len(taken) < calls:
                taken.append(now)
            return is_left

    return take_turn


def _is_among(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def _shown(run: Run) -> str:
    """No argument, since one may be a secret."""
    if not run.name:
        return "a redirect" if run.writes else "setting that variable"
    return run.name if re.fullmatch(r"[\w.+-]{1,20}", run.name) else "a program"


_MAKERS: dict[str, Callable[[GateConfig], _Check]] = {
    "destructive_commands": _destructive_commands,
    "read_only": _read_only,
    "command_allowlist": _command_allowlist,
    "protected_paths": _protected_paths,
    "protected_branches": _protected_branches,
    "argument_schema": _argument_schema,
}
