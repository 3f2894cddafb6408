"""Whether a path, or a program that is given paths, reaches a protected one."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.git import Git
from keelwatch.gates.shell.inline import INTERPRETER
from keelwatch.gates.shell.launchers import PREFIXES, SHELLS
from keelwatch.gates.shell.runs import CommandOptions, Run, names
from keelwatch.gates.shell.syntax import UnclearError

MAX_MATCHES = 1_000
MAX_DEPTH = 256
"""A glob recurses once for each folder of a path, and resolving its links takes quadratic time."""

# Their arguments are no files, or are judged again as the command that they start.
_OPEN_NOTHING = names("echo printf : true false sleep kill export set read exit eval trap watch") | PREFIXES.keys()
_ALWAYS_DEEP = names("mv tar zip 7z rsync rg ag find ditto")
_DEEP_WITH_FLAG = names("rm cp scp grep egrep fgrep chmod chown chgrp diff")
_SEARCHERS = names("grep egrep fgrep rg ag")
_SEARCH_OPTIONS = "-e -f -g -t -A -B -C -m --regexp --file --glob --type --include --exclude --exclude-dir"
_IS_GLOB = re.compile(r"[*?[]")


class ProtectedPaths:
    """Patterns of paths to keep a tool from. One that starts with / or ~ is one place; any other is in any folder."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns: list[tuple[str, tuple[str, ...], bool]] = []
        for pattern in patterns:
            plain = re.sub(r"^(?:\*\*/|\./)+|(?<=.)/\*\*$", "", pattern)
            is_anchored = plain.startswith(("/", "~"))
            path = Path(plain).expanduser()
            for spelling in {path, path.resolve()} if is_anchored else {path}:
                self._patterns.append((pattern, _parts(spelling), is_anchored))

    def reached_by(self, run: Run) -> str | None:
        """The pattern. Raises UnclearError."""
        is_deep = run.name in _ALWAYS_DEEP
        is_deep |= run.name in _DEEP_WITH_FLAG and CommandOptions(run.args).has("-r -R -a --recursive --archive")
        if run.name == "find":
            is_deep = (find := Find(run.args)).deletes or bool(find.commands)
        for word in dict.fromkeys([*_words_of(run), *(["."] if is_deep and _names_no_folder(run) else [])]):
            if not marks.is_known(path := run.path(word)):
                raise UnclearError("a path comes from a variable or another program's output")
            if pattern := self.covering(path, deep=is_deep):
                return pattern
        return None

    def covering(self, word: str, *, deep: bool = False) -> str | None:
        """With `deep`, a folder counts if a protected place is known to lie below it."""
        if re.search("[\0\ud800-\udfff]", word):
            raise UnclearError("a path holds a NUL, or is not valid Unicode")
        if word.count("/") > MAX_DEPTH:
            raise UnclearError(f"a path is more than {MAX_DEPTH} folders deep")
        path = os.path.expanduser(word)  # noqa: PTH111
        spellings = {os.path.abspath(path), os.path.realpath(path)}  # noqa: PTH100
        if _IS_GLOB.search(path):
            matches = list(itertools.islice(glob.iglob(path), MAX_MATCHES + 1))  # noqa: PTH207
            if len(matches) > MAX_MATCHES:
                raise UnclearError(f"a glob matches more than {MAX_MATCHES:,} files")
            spellings |= set(map(os.path.realpath, matches))
        for parts in map(_parts, spellings):
            for pattern, wanted, is_anchored in self._patterns:
                starts = (0,) if is_anchored else range(len(parts))
                if any(_begins_with(parts[start:], wanted, deep and is_anchored) for start in starts):
                    return pattern
        return None


def _names_no_folder(run: Run) -> bool:
    """Such a search goes through the working folder."""
    if run.name == "find":
        return Find(run.args).roots == ["."]
    if run.name not in _SEARCHERS or (run.stdin and run.name in ("rg", "ag")):
        return False
    options = CommandOptions(run.args, _SEARCH_OPTIONS)
    return len(options.operands) + options.has("-e -f --regexp --file") <= 1


def _words_of(run: Run) -> Iterator[str]:
    yield from (*run.reads, *run.writes)
    if run.name in _OPEN_NOTHING:
        if run.name == "time":
            yield from CommandOptions(run.args, "-o --output", in_front=True).values("-o --output")
        return
    if "/" in run.program:
        yield run.program
    args = list(run.args)
    if run.name in SHELLS and CommandOptions(args, "-o", in_front=True).has("-c"):
        return
    if run.name == "git":
        git = Git(run)
        messages = git.options.values("-m --message")
        operands = [os.path.join(git.cwd, word) for word in git.options.operands if word not in messages]  # noqa: PTH118
        args = operands + [word for word in args if word not in messages]
    if INTERPRETER.fullmatch(run.name):
        args += re.findall(r"""["']([^"'\s]{1,4096})["']""", " ".join((*args, run.stdin)))
    for word in args:
        # Also as in --file=PATH, -fPATH, @PATH and HEAD:PATH.
        pieces = {word, *re.split("[=:@]", word), word[2:] if word[:1] == "-" else word}
        yield from (piece for piece in pieces if piece and len(piece) <= 4096 and not re.fullmatch(r"-+\w*", piece))


def _parts(path: str | PurePath) -> tuple[str, ...]:
    """In lower case, since some file systems ignore it."""
    return tuple(part for part in str(path).lower().split(os.sep) if part)  # noqa: PTH206


def _begins_with(parts: Sequence[str], wanted: Sequence[str], may_end_early: bool) -> bool:
    if not wanted or not parts:
        return not wanted or may_end_early
    if wanted[0] == "**":
        return any(_begins_with(parts[start:], wanted[1:], may_end_early) for start in range(len(parts) + 1))
    return _may_be(parts[0], wanted[0]) and _begins_with(parts[1:], wanted[1:], may_end_early)


def _may_be(part: str, wanted: str) -> bool:
    if fnmatch.fnmatchcase(part, wanted):
        return True
    # The command may run on another machine, so a glob counts even where it finds nothing here. A bare * would
    # then stand for every name, and is left to what it finds.
    is_pointed = _IS_GLOB.search(part) and part.strip("*") and (part[0] == ".") == (wanted[0] == ".")
    return bool(is_pointed) and fnmatch.fnmatchcase(wanted, part)
