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


class ParameterRef(NamedTuple):
    name: str
    quoted: bool
    subscript: str = ""
    operator: str = ""
    operand: "Word" = ()


class Substitution(NamedTuple):
    body: "ShellNode"
    quoted: bool
    sign: str = "$"
    """< or > for a process substitution."""


class Arithmetic(NamedTuple):
    expression: "Word"


Part: TypeAlias = PlainText | ParameterRef | Substitution | Arithmetic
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
    parts: "tuple[ShellNode, ...]"


class Chain(NamedTuple):
    """Commands joined by && and ||."""

    parts: "tuple[ShellNode, ...]"
    has_or: bool


class Block(NamedTuple):
    parts: "tuple[ShellNode, ...]"


class Branches(NamedTuple):
    """Any of the parts may run, or none."""

    parts: "tuple[ShellNode, ...]"


class Subshell(NamedTuple):
    body: "ShellNode"


class Loop(NamedTuple):
    body: "ShellNode"
    name: str = ""
    words: tuple[Word, ...] = ()


class FunctionDefinition(NamedTuple):
    name: str
    body: "ShellNode"


class Redirected(NamedTuple):
    body: "ShellNode"
    redirects: tuple[Redirect, ...]


ShellNode: TypeAlias = Simple | Pipe | Chain | Block | Branches | Subshell | Loop | FunctionDefinition | Redirected
