"""Finds what Python code starts, deletes or sends to a database, where its text says so plainly."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import DELETE_TREE, Run, Script, Start, names

_TO_SHELL = names("os.system os.popen subprocess.getoutput subprocess.getstatusoutput")
_WIPES = names("drop_all drop_database flushall flushdb")
# A letter, so that a mark is valid both in a string and as a name.
_PLACEHOLDER = "\u0298"


def launched_by_python(code: str, run: Run) -> Iterator[Start | Script]:
    """Raises SyntaxError."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(marks.PATTERN.sub(_PLACEHOLDER, code).encode(errors="replace"))))
    imported: dict[str, str] = {}
    assigned: dict[str, ast.expr] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: module + alias.name for alias in node.names}
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            assigned[node.targets[0].id] = node.value
    for node in nodes:
        if isinstance(node, ast.Call) and _dotted(node.func, imported).rpartition(".")[2] in _WIPES:
            yield Start(("dropdb",), "", guessed=True)
        elif isinstance(node, ast.Call) and (given := [*node.args, *(keyword.value for keyword in node.keywords)]):
            first = assigned.get(given[0].id, given[0]) if isinstance(given[0], ast.Name) else given[0]
            has_shell = any(keyword.arg == "shell" for keyword in node.keywords)
            yield from _in_call(_dotted(node.func, imported), first, run, has_shell=has_shell)


def _in_call(function: str, first: ast.expr, run: Run, *, has_shell: bool) -> Iterator[Start | Script]:
    method = function.rpartition(".")[2]
    if method in ("rmtree", "remove_tree"):
        yield DELETE_TREE
    elif method in ("execute", "executescript", "exec_driver_sql"):
        query = _text(first.args[0] if isinstance(first, ast.Call) and first.args else first)
        yield Start(("psql", "-c", query.replace(marks.GIVEN, marks.NAME)), "", guessed=True)
    elif function in _TO_SHELL or re.fullmatch(r"subprocess\.(?:run|call|check_call|check_output|Popen)", function):
        if function in _TO_SHELL or has_shell:
            yield Script(_text(first), stdin="")
            return
        words = list(map(_text, first.elts)) if isinstance(first, ast.List | ast.Tuple) else _text(first).split()
        # Code that chooses its programs as it runs is as opaque as a script's file, and as common.
        if words and marks.is_known(words[0]):
            yield Start([word.replace(marks.GIVEN, marks.NAME) for word in words], "")
    elif function in ("exec", "eval"):
        is_file = any(isinstance(node, ast.Name) and node.id in ("open", "Path") for node in ast.walk(first))
        if not is_file:
            yield Start((run.program, "-c", _text(first)))


def _dotted(node: ast.expr, imported: Mapping[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, imported)}.{node.attr}"
    if isinstance(node, ast.Call) and node.args and _dotted(node.func, {}) in ("__import__", "getattr"):
        return ".".join(_dotted(part, imported) for part in node.args)
    return imported.get(node.id, node.id) if isinstance(node, ast.Name) else _text(node)


def _text(node: ast.expr) -> str:
    if isinstance(node, ast.Constant):
        return str(node.value).replace(_PLACEHOLDER, marks.GIVEN)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    if isinstance(node, ast.BinOp):
        return _text(node.left) + (_text(node.right) if isinstance(node.op, ast.Add) else "")
    if isinstance(node, ast.Attribute) and node.attr == "executable":
        return "python"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ("split", "format"):
        return _text(node.args[0] if node.args and node.func.attr == "split" else node.func.value)
    return marks.GIVEN
