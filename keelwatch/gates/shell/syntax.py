"""The tree of a shell command."""

from typing import NamedTuple, TypeAlias

from keelwatch.errors import BadInputError


class UnclearError(BadInputError):
    """What the command would do cannot be worked out. Spell it more plainly."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot tell what the command would do: {cause}")


class RunsDownloadError(UnclearError):
    """The command runs downloaded text as code, as `curl URL | sh` does."""

    def __init__(self) -> None:
        super().__init__("it runs a download as code. Save the download, read it, and then run it")


class PlainText(NamedTuple):
    """A part of a word that holds no parameter or substitution."""

    text: str
    quoted: bool = False


class ParameterRef(NamedTuple):
    """A use of a variable, such as `$name` or `${name[0]:-default}`."""

    name: str
    quoted: bool
    subscript: str = ""
    operator: str = ""
    operand: "Word" = ()


class Substitution(NamedTuple):
    """A command inside a word, such as `$(date)` or `<(ls)`."""

    body: "ShellNode"
    quoted: bool
    sign: str = "$"
    """< or > for a process substitution."""


class Arithmetic(NamedTuple):
    """An arithmetic expansion, such as `$((n + 1))`."""

    expression: "Word"


Part: TypeAlias = PlainText | ParameterRef | Substitution | Arithmetic
Word: TypeAlias = tuple[Part, ...]


class Redirect:
    """A redirect, such as `2> log`. A here-document's word is its body, which is filled in when the line ends."""

    def __init__(self, descriptor: str, operator: str, word: Word) -> None:
        self.descriptor, self.operator, self.word = descriptor, operator, word


class Assignment(NamedTuple):
    """An assignment to a variable, such as `name=value` or `name+=(a b)`."""

    name: str
    words: tuple[Word, ...]
    is_array: bool = False
    appends: bool = False


class Simple(NamedTuple):
    """A simple command: a program's words, with its assignments and redirects."""

    words: tuple[Word, ...]
    assignments: tuple[Assignment, ...] = ()
    redirects: tuple[Redirect, ...] = ()


class Pipe(NamedTuple):
    """Commands joined by |."""

    parts: "tuple[ShellNode, ...]"


class Chain(NamedTuple):
    """Commands joined by && and ||."""

    parts: "tuple[ShellNode, ...]"
    has_or: bool


class Block(NamedTuple):
    """Commands that run one after another."""

    parts: "tuple[ShellNode, ...]"


class Branches(NamedTuple):
    """The arms of an `if` or a `case`. Any of them may run, or none."""

    parts: "tuple[ShellNode, ...]"


class Subshell(NamedTuple):
    """Commands whose variables are forgotten afterwards: in parentheses, or in the background."""

    body: "ShellNode"


class Loop(NamedTuple):
    """A loop. That of a `for` or a `select` has a variable's name, and the words that it takes."""

    body: "ShellNode"
    name: str = ""
    words: tuple[Word, ...] = ()


class FunctionDefinition(NamedTuple):
    """The definition of a shell function."""

    name: str
    body: "ShellNode"


class Redirected(NamedTuple):
    """A compound command with redirects, such as `{ a; b; } > log`."""

    body: "ShellNode"
    redirects: tuple[Redirect, ...]


ShellNode: TypeAlias = Simple | Pipe | Chain | Block | Branches | Subshell | Loop | FunctionDefinition | Redirected
