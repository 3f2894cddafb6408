"""Looks into code that a command hands to an interpreter, for what it starts, deletes or sends to a database.

A deletion is told as the rm that would do the same, and a query as a run of psql. Only plain calls are found.
"""

import re
from collections.abc import Iterator, Mapping

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import DELETE_TREE, CommandOptions, Run, Script, Start
from keelwatch.gates.shell.syntax import RunsDownloadError, UnclearError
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
_WORTH_PARSING = re.compile("rmtree|remove_tree|system|popen|subprocess|exec|eval|spawn|drop_|flush")
_STRING = r"""(?P<quote>["'`])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*+)(?:(?P=quote)|\\?\Z)"""
_CALLS = (
    r"(?P<tree>\b(?:rm_rf|rm_r|rmtree|remove_tree|remove_dir|rimraf)\s*[(\"'$]|\b(?:rm|rmdir|remove)(?:Sync)?['\"\]]*\s*\("
    r"[^;]{0,200}?\brecursive\b|(?i:\bRemove-Item\b[^;|]{0,200}\s-r))"
    r"|(?:\b(?:system|execSync|shell_exec|passthru|popen)|(?<![/\w])(?<!/\.)(?<!/\w\.)exec)\b\s*\(?\s*"
    rf"(?P<call>)(?=[\"'`])|{_STRING}"
)


def launched_by_code(run: Run, files: Mapping[str, str]) -> Iterator[Start | Script]:
    language = INTERPRETER.sub(r"\1", run.name)
    for code in _codes(language, run, files):
        if marks.DOWNLOAD in code.strip()[:1]:
            raise RunsDownloadError
        if code.strip() in (marks.MADE, marks.GIVEN):
            raise UnclearError(f"the code for {language} comes from a variable or another program's output")
        yield from _in_python(code, run) if language in ("python", "pypy") else _in_other(code, language)


def _codes(language: str, run: Run, files: Mapping[str, str]) -> list[str]:
    if language.endswith("awk"):
        return [word for word in CommandOptions(run.args, "-F -v -f").operands[:1] if "system" in word]
    if language in ("pwsh", "powershell") or (language == "deno" and run.args[:1] == ("eval",)):
        return [" ".join(run.args), run.stdin if run.args in ((), ("-",)) else ""]
    gives_code, others = _OPTIONS.get(language, ("", ""))
    args = ["-e" if language == "node" and word in ("-p", "-pe") else word for word in run.args]
    options = CommandOptions(args, f"{gives_code} {others}", in_front=True)
    if codes := options.values(gives_code):
        return codes if language in ("perl", "ruby") else codes[:1]
    if options.has("-m --version -V"):
        return []
    script = (options.operands or ["-"])[0]
    code = run.stdin if script in STANDARD_INPUT else files.get(run.path(script), "")
    # A file that is piped in is no less known than one that is named.
    return [] if code == marks.GIVEN else [code]


def _in_python(code: str, run: Run) -> Iterator[Start | Script]:
    if _WORTH_PARSING.search(code):
        from keelwatch.gates.shell.inline_python import launched_by_python

        try:
            yield from launched_by_python(code, run)
        except SyntaxError:
            # It may be valid in another version of Python.
            yield from _in_other(code, "python")


def _in_other(code: str, language: str) -> Iterator[Start | Script]:
    is_command = False
    for found in re.finditer(_CALLS, code, re.DOTALL):
        if found["tree"]:
            yield DELETE_TREE
        elif found["quote"] and (is_command or (found["quote"] == "`" and language in ("perl", "ruby", "php"))):
            listed = re.match(r"(?:\s*,\s*[\"'][^\"']*[\"'])*+", code[found.end() : found.end() + 1000])
            yield Script(unescape(found["text"]) + (listed[0].replace(",", " ") if listed else ""))
        is_command = found["call"] is not None
