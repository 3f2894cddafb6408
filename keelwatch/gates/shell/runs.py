"""What a command comes down to: programs with their arguments, and ways to read those."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.syntax import UnclearError


class Run(NamedTuple):
    """One start of a program. Any text may hold marks. Redirects and assignments alone have no program."""

    program: str
    """As it was spelt."""
    name: str
    """Without its folder, and in lower case, as some file systems find it."""
    args: tuple[str, ...]
    cwd: str
    stdin: str = ""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    assigns: tuple[str, ...] = ()
    guessed: bool = False
    """It only seems to be started, by a program whose arguments are not understood."""

    def path(self, word: str) -> str:
        """Absolute, or from ~, or from the folder in which the command starts."""
        path = posixpath.normpath(word if word.startswith("~") else posixpath.join(self.cwd, word))
        return path[1:] if path.startswith("//") else path


class Start(NamedTuple):
    """A program that another starts."""

    words: Sequence[str]
    stdin: str | None = None
    """None if it is inherited."""
    cwd: str = "."
    variables: Sequence[str] = ()
    """Each as NAME=VALUE."""
    guessed: bool = False


DELETE_TREE = Start(("rm", "-rf", "tree"), guessed=True)
"""Stands for a library's call that does the same."""


class Script(NamedTuple):
    """Shell code that a program runs."""

    text: str
    args: Sequence[str] = ()
    stdin: str | None = None
    in_this_shell: bool = False


def name_of(program: str) -> str:
    return program.rpartition("/")[2].lower().removesuffix(".exe").removeprefix("=")


class CommandOptions:
    """Arguments as getopt_long reads them. `valued` names the options that take a value, with spaces between.

    With `in_front`, the options end at the first operand.
    """

    def __init__(self, args: Sequence[str], valued: str = "", *, in_front: bool = False) -> None:
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self.after_dashes: list[str] = []
        takes, rest = valued.split(), iter(args)
        for word in rest:
            if word == "--":
                self.after_dashes = list(rest)
                self.operands += self.after_dashes
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                self.given.append((name, next(rest, "") if not equals and name in takes else value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes:
                        self.given.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self.given.append((f"-{letter}", ""))
            else:
                self.operands += [word, *rest] if in_front else [word]

    def values(self, names: str) -> list[str]:
        """A long option may be cut short."""
        wanted = names.split()
        return [
            value
            for name, value in self.given
            if name in wanted or (name.startswith("--") and any(full.startswith(name) for full in wanted))
        ]

    def has(self, names: str) -> bool:
        return bool(self.values(names))


def refuse_hidden_options(program: str, args: Sequence[str], operands: int = 1) -> None:
    """A variable is taken for an operand, unless that many plain ones follow it. A program's output never is."""
    words = args[: args.index("--")] if "--" in args else args
    plain = sum(word[:1] != "-" and not marks.may_be_option(word) for word in words)
    for word in words:
        if not marks.may_be_option(word):
            plain -= word[:1] != "-"
        elif word[0] != marks.GIVEN or plain >= operands:
            raise UnclearError(f"an option of {program} may come from a variable or another program's output")


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())
