"""The skeleton of Python code: what is left without comments, layout, its own names and its literals' values.

The code is parsed, and never run.
"""

import ast
import hashlib
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

from keelwatch.claims.generators.bits import text_bits
from keelwatch.claims.generators.evidence import beyond_luck
from keelwatch.claims.generators.generator import Generator, exactly
from keelwatch.claims.generators.periods import period
from keelwatch.errors import BadInputError

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TOKEN_BITS = 7


def is_code(text: str) -> bool:
    """Many a word is valid Python, so this asks for a statement that does something."""
    try:
        body = _parse(text).body
    except BadInputError:
        return False
    return len(text.split()) > 1 and any(not isinstance(node, ast.Expr | ast.AnnAssign | ast.Pass) for node in body)


def collapse_code(text: str) -> Generator:
    module = _parse(text)
    statements = [node for node in module.body if not _is_docstring(node)]
    if not statements:
        raise BadInputError("the code has no statement")
    own = _own_names(module)
    skeletons = [_skeleton([statement], own) for statement in statements]
    repeated = period(skeletons)
    if 2 * repeated > len(statements):
        repeated = len(statements)
    unit = _skeleton(statements[:repeated], own)
    digest = hashlib.sha256(repr(unit).encode(errors="backslashreplace")).hexdigest()[:12]
    outline = ", ".join(type(statement).__name__ for statement in statements[: min(repeated, 8)])
    held_out = skeletons[repeated:]
    return Generator(
        "code",
        "repeated skeleton" if held_out else "skeleton",
        f"The skeleton {digest} ({outline}{', ...' * (repeated > 8)}){', repeated' * bool(held_out)}",
        # A token counts for one bit.
        verified=beyond_luck([1] * sum(map(len, held_out))),
        held_out=len(held_out),
        bits=_TOKEN_BITS * len(unit),
        literal_bits=text_bits(text),
        law=_skeleton(statements, own),
        apply=partial(_with_literals, text),
    )


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError as error:
        raise BadInputError(f"the code is not valid Python, at line {error.lineno or 1}") from None
    except (ValueError, RecursionError, MemoryError):
        raise BadInputError("the code is nested too deeply, or is not text") from None


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _own_names(module: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler)) and node.name:
            names.add(node.name)
    return names


def _parts(statements: Sequence[ast.stmt]) -> Iterator[tuple[object, object]]:
    """Every node, list and name in order, each with its parent. A long sum nests too deeply for recursion."""
    waiting: list[tuple[object, object]] = [(list(statements), None)]
    while waiting:
        part, parent = waiting.pop()
        if isinstance(part, list):
            part = [inner for inner in part if not _is_docstring(inner)]
            waiting += [(inner, parent) for inner in reversed(part)]
        elif isinstance(part, ast.AST) and not isinstance(part, ast.Constant):
            waiting += [(inner, part) for _, inner in reversed(list(ast.iter_fields(part)))]
        yield part, parent


def _skeleton(statements: Sequence[ast.stmt], own: set[str]) -> tuple[object, ...]:
    numbers: dict[str, int] = {}
    tokens: list[object] = []
    for part, parent in _parts(statements):
        if isinstance(part, ast.Constant):
            tokens.append(("literal", type(part.value).__name__))
        elif isinstance(part, ast.AST):
            tokens.append(type(part).__name__)
        elif isinstance(part, list):
            tokens.append(len(part))
        elif isinstance(part, str) and part in own and not isinstance(parent, ast.Attribute | ast.alias | ast.keyword):
            tokens.append(("own", numbers.setdefault(part, len(numbers))))
        else:
            tokens.append(("fixed", part))
    return tuple(tokens)


def _with_literals(text: str, values: Sequence[object]) -> str:
    module = _parse(text)
    literals = [part for part, _ in _parts(module.body) if isinstance(part, ast.Constant)]
    literals.sort(key=lambda literal: (literal.lineno, literal.col_offset))
    for place, (literal, value) in enumerate(zip(literals, exactly(len(literals), "literals", values), strict=True), 1):
        if type(value) is not type(literal.value):
            raise BadInputError(f"literal {place} must be of type {type(literal.value).__name__}")
        literal.value = value
    try:
        return ast.unparse(_Signed().visit(module))
    except (RecursionError, ValueError):
        raise BadInputError("the code cannot be written out with these literals") from None


class _Signed(ast.NodeTransformer):
    """Python has no negative literals: written bare, -2 ** 2 would be -4."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, int | float) and node.value < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-node.value))
        return node
