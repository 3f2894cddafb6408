"""The tree of a shell command."""

from typing import NamedTuple, TypeAlias

from keelwatch.errors import BadInputError


class UnclearError(BadInputError):
    """What the command would do cannot be worked out. Spell it more plainly."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot tell what the command would do: {cause}")


class RunsDownloadError(UnclearError):
    def __init__(self) -> None:
        super().__init__("it runs a download as code. Save the download, read it, and then run it")


class PlainText(NamedTuple):
    text: str
    quoted: bool = False


class Parameter(NamedTuple):
    name: str
    quoted: bool
    subscript: str = ""
    operator: str = ""
    operand: "Word" = ()


class Substitution(NamedTuple):
    body: "Node"
    quoted: bool
    sign: str = "$"
    """< or > for a process substitution."""


class Arithmetic(NamedTuple):
    expression: "Word"


Part: TypeAlias = PlainText | Parameter | Substitution | Arithmetic
Word: TypeAlias = tuple[Part, ...]


class Redirect:
    """A here-document's word is its body, which is filled in when the line ends."""

    def __init__(self, descriptor: str, operator: str, word: Word) -> None:
        self.descriptor, self.operator, self.word = descriptor, operator, word


class Assignment(NamedTuple):
    name: str
    words: tuple[Word, ...]
    is_array: bool = False
    appends: bool = False


class Simple(NamedTuple):
    words: tuple[Word, ...]
    assignments: tuple[Assignment, ...] = ()
    redirects: tuple[Redirect, ...] = ()


class Pipe(NamedTuple):
    parts: "tuple[Node, ...]"


class Chain(NamedTuple):
    """Commands joined by && and ||."""

    parts: "tuple[Node, ...]"
    has_or: bool


class Block(NamedTuple):
    parts: "tuple[Node, ...]"


class Branches(NamedTuple):
    """Any of the parts may run, or none."""

    parts: "tuple[Node, ...]"


class Subshell(NamedTuple):
    body: "Node"


class Loop(NamedTuple):
    body: "Node"
    name: str = ""
    words: tuple[Word, ...] = ()


class Function(NamedTuple):
    name: str
    body: "Node"


class Redirected(NamedTuple):
    body: "Node"
    redirects: tuple[Redirect, ...]


Node: TypeAlias = Simple | Pipe | Chain | Block | Branches | Subshell | Loop | Function | Redirected
