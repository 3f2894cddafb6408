"""Looks into code that a command hands to an interpreter, for what it starts, deletes or sends to a database.

A deletion is told as the rm that would do the same, and a query as a run of psql. Only plain calls are found.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import Options, Run, Script, Start, names
from keelwatch.gates.shell.syntax import UnclearError
from keelwatch.gates.shell.words import unescape

INTERPRETER = re.compile(r"(python|pypy|node|bun|deno|perl|ruby|php|[gm]?awk|pwsh|powershell)(?:js|[\d.]*)")
STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

_JAVASCRIPT = ("-e --eval --print", "-r --require --import")
_OPTIONS = {
    "python": ("-c", "-m -W -X"),
    "pypy": ("-c", "-m -W -X"),
    "node": _JAVASCRIPT,
    "bun": _JAVASCRIPT,
    "perl": ("-e -E", "-M -I"),
    "ruby": ("-e", "-r -I"),
    "php": ("-r", "-d -S"),
}
"""Those that give code, and the others that take a value."""
_DELETE_TREE = Start(("rm", "-rf", marks.NAME), guessed=True)
_WORTH_PARSING = re.compile("rmtree|remove_tree|system|popen|subprocess|exec|eval|spawn")
_TO_SHELL = names("os.system os.popen subprocess.getoutput subprocess.getstatusoutput")
_STRING = r"""(?P<quote>["'`])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*+)(?:(?P=quote)|\\?\Z)"""
_CALLS = (
    r"(?P<tree>\b(?:rm_rf|rm_r|rmtree|remove_tree|remove_dir|rimraf)\b|\b(?:rm|rmdir|remove)(?:Sync)?['\"\]]*\s*\("
    r"[^;]{0,200}?\brecursive\b|(?i:\bRemove-Item\b[^;|]{0,200}\s-r))"
    r"|(?:\b(?:system|execSync|shell_exec|passthru|popen)|(?<![/\w])(?<!/\.)(?<!/\w\.)exec)\b\s*\(?\s*"
    rf"(?P<call>)(?=[\"'`])|{_STRING}"
)
# A letter, so that a mark is valid both in a string and as a name.
_PLACEHOLDER = "\u0298"


def launched_by_code(run: Run, files: Mapping[str, str]) -> Iterator[Start | Script]:
    language = INTERPRETER.sub(r"\1", run.name)
    for code in _codes(language, run, files):
        if marks.DOWNLOAD in code.strip()[:1]:
            raise UnclearError("it runs a download as code. Save the download, read it, and then run it")
        if code.strip() in (marks.MADE, marks.GIVEN):
            raise UnclearError(f"the code for {language} comes from a variable or another program's output")
        yield from _in_python(code, run) if language in ("python", "pypy") else _in_other(code, language)


def _codes(language: str, run: Run, files: Mapping[str, str]) -> list[str]:
    if language.endswith("awk"):
        return [word for word in Options(run.args, "-F -v -f").operands[:1] if "system" in word]
    if language in ("pwsh", "powershell") or (language == "deno" and run.args[:1] == ("eval",)):
        return [" ".join(run.args)]
    gives_code, others = _OPTIONS.get(language, ("", ""))
    args = ["-e" if language == "node" and word in ("-p", "-pe") else word for word in run.args]
    options = Options(args, f"{gives_code} {others}", in_front=True)
    if codes := options.values(gives_code):
        return codes if language in ("perl", "ruby") else codes[:1]
    if options.has("-m --version -V"):
        return []
    script = (options.operands or ["-"])[0]
    code = run.stdin if script in STANDARD_INPUT else files.get(run.path(script), "")
    # A file that is piped in is no less known than one that is named.
    return [] if code == marks.GIVEN else [code]


def _in_other(code: str, language: str) -> Iterator[Start | Script]:
    is_command = False
    for found in re.finditer(_CALLS, code, re.DOTALL):
        if found["tree"]:
            yield _DELETE_TREE
        elif found["quote"] and (is_command or (found["quote"] == "`" and language in ("perl", "ruby", "php"))):
            listed = re.match(r"(?:\s*,\s*[\"'][^\"']*[\"'])*+", code[found.end() : found.end() + 1000])
            yield Script(unescape(found["text"]) + (listed[0].replace(",", " ") if listed else ""))
        is_command = found["call"] is not None


def _in_python(code: str, run: Run) -> Iterator[Start | Script]:
    if not _WORTH_PARSING.search(code):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(marks.PATTERN.sub(_PLACEHOLDER, code))))
    except (SyntaxError, ValueError, MemoryError):
        # It may be valid in another version of Python.
        yield from _in_other(code, "python")
        return
    imported: dict[str, str] = {}
    assigned: dict[str, ast.expr] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: module + alias.name for alias in node.names}
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            assigned[node.targets[0].id] = node.value
    for node in nodes:
        if isinstance(node, ast.Call) and (given := [*node.args, *(keyword.value for keyword in node.keywords)]):
            first = assigned.get(given[0].id, given[0]) if isinstance(given[0], ast.Name) else given[0]
            has_shell = any(keyword.arg == "shell" for keyword in node.keywords)
            yield from _in_call(_dotted(node.func, imported), first, run, has_shell=has_shell)


def _in_call(function: str, first: ast.expr, run: Run, *, has_shell: bool) -> Iterator[Start | Script]:
    method = function.rpartition(".")[2]
    if method in ("rmtree", "remove_tree"):
        yield _DELETE_TREE
    elif method in ("execute", "executescript", "exec_driver_sql"):
        query = _text(first.args[0] if isinstance(first, ast.Call) and first.args else first)
        yield Start(("psql", "-c", query.replace(marks.GIVEN, "x")), "", guessed=True)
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
