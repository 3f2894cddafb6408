"""Follows a command as the shell would, down every branch, and lists the programs that it may start."""

import contextlib
import functools
import re
from collections.abc import Iterable, Sequence

from keelwatch.gates.shell import marks
from keelwatch.gates.shell import syntax as tree
from keelwatch.gates.shell.expansion import MAX_CHARS, Expander, Value
from keelwatch.gates.shell.grammar import DECLARATIONS, parse
from keelwatch.gates.shell.launchers import launched_by
from keelwatch.gates.shell.outputs import printed_by, saved_by
from keelwatch.gates.shell.runs import CommandOptions, Run, Script, Start, name_of
from keelwatch.gates.shell.syntax import RunsDownloadError, UnclearError
from keelwatch.gates.shell.variables import Variables

MAX_STEPS = 20_000
MAX_LAUNCHES = 16

_CHARS_A_STEP = 500
_HOLDS_A_COMMAND = re.compile("PROMPT_COMMAND|GIT_SSH_COMMAND|(?:GIT_|GIT_SEQUENCE_)?(?:EDITOR|PAGER)")
_GLOB = re.compile(r"[*?]|\[.+\]|[+@!]\(")


@functools.lru_cache(maxsize=8)
def runs_of(command: str | tuple[str, ...], cwd: str = ".") -> tuple[Run, ...]:
    """A text is shell code, and a tuple one program with its arguments. Raises UnclearError.

    Several gates ask about each command, hence the cache.
    """
    whole = command if isinstance(command, str) else " ".join(command)
    if len(whole) > MAX_CHARS:
        raise UnclearError(f"it is longer than {MAX_CHARS:,} characters")
    if "\0" in whole or not marks.is_known(whole):
        raise UnclearError("it holds a NUL or a noncharacter")
    walk = _Walk(cwd)
    try:
        if isinstance(command, str):
            walk.script(Script(command.removeprefix("\ufeff"), in_this_shell=True), "")
        else:
            walk.start(command, "")
        walk.unused_functions()
    except RecursionError:
        raise UnclearError("it is nested too deeply") from None
    return tuple(walk.runs)


class _Walk:
    """Each step is given the text on its standard input, and returns what it prints."""

    def __init__(self, cwd: str) -> None:
        self.runs: list[Run] = []
        self._variables = Variables(cwd)
        self._files: dict[str, str] = {}
        self._functions: dict[str, list[tree.ShellNode]] = {}
        self._aliases: dict[str, str] = {}
        self._called: set[str] = set()
        self._calling: list[str] = []
        self._steps = self._launches = 0

    def script(self, script: Script, stdin: str) -> str:
        if marks.DOWNLOAD in script.text:
            raise RunsDownloadError
        self._spend(5 * len(script.text) // _CHARS_A_STEP)
        with contextlib.nullcontext() if script.in_this_shell else self._variables.apart():
            if not script.in_this_shell:
                self._variables.set("0", tuple(script.args[:1]) or ("sh",))
                self._variables.set("@", tuple(script.args[1:]))
            return self._node(parse(script.text), stdin if script.stdin is None else script.stdin)

    def unused_functions(self) -> None:
        """A shell that lives on may call them later."""
        while names := self._functions.keys() - self._called:
            self._call(min(names), (marks.GIVEN,), "")

    def start(self, words: Sequence[str], stdin: str, *, guessed: bool = False) -> str:
        if not words:
            return ""
        if words[0] == marks.SETUP:
            self.runs.append(Run("source", "source", (), self._variables.cwd))
            return self.start(words[1:], stdin)
        self._spend(1 + (sum(map(len, words)) + 10 * len(words) + len(stdin)) // _CHARS_A_STEP)
        name = name_of(words[0])
        if not marks.is_known(name) or (_GLOB.search(name) and not name.endswith((".sh", ".py"))):
            if marks.DOWNLOAD in name:
                raise RunsDownloadError
            raise UnclearError("a program's name comes from a variable, a glob or another program's output")
        run = Run(words[0], name, tuple(words[1:]), self._variables.cwd, stdin, guessed=guessed)
        self.runs.append(run)
        self._builtin(run)
        printed = []
        for launch in launched_by(run, self._files):
            text = self._launch(run, launch)
            if not (isinstance(launch, Start) and launch.guessed) or marks.DOWNLOAD in text:
                printed.append(text)
        if name in self._functions:
            printed.append(self._call(name, run.args, stdin))
        if alias := self._aliases.pop(name, None):
            printed.append(self._launch(run, Script(f'{alias} "$@"', ("sh", *run.args))))
            self._aliases[name] = alias
        self._files |= saved_by(run, self._files)
        return "".join(printed) if printed else printed_by(run, self._files)

    def _launch(self, by: Run, launch: Start | Script) -> str:
        self._launches += 1
        if self._launches > MAX_LAUNCHES:
            raise UnclearError(f"programs start one another more than {MAX_LAUNCHES} levels deep")
        if isinstance(launch, Script):
            printed = self.script(launch, by.stdin)
        else:
            with contextlib.nullcontext() if by.name in ("command", "builtin") else self._variables.apart():
                self._variables.set("PWD", (by.path(launch.cwd),))
                self._declare(launch.variables)
                stdin = by.stdin if launch.stdin is None else launch.stdin
                printed = self.start(launch.words, stdin, guessed=by.guessed or launch.guessed)
        self._launches -= 1
        return printed

    def _node(self, node: tree.ShellNode, stdin: str) -> str:
        self._spend(1 + len(self._variables) // 50)
        variables = self._variables
        if isinstance(node, tree.Simple):
            words = (*node.words, *(w for a in node.assignments for w in a.words), *(r.word for r in node.redirects))
            return _either(self._simple(node, stdin) for _ in variables.each_choice(words))
        if isinstance(node, tree.Block):
            return "".join([self._node(part, stdin) for part in node.parts])
        if isinstance(node, tree.Pipe):
            for part in node.parts:
                with variables.apart():
                    stdin = self._node(part, stdin)
            return stdin
        if isinstance(node, tree.Chain):
            printed = [self._node(node.parts[0], stdin)]
            printed += [self._node(part, stdin) for part in variables.maybe(node.parts[1:], in_turn=not node.has_or)]
            return _either(printed) if node.has_or else "".join(printed)
        if isinstance(node, tree.Branches):
            return _either(self._node(part, stdin) for part in variables.maybe(node.parts))
        if isinstance(node, tree.Subshell):
            with variables.apart():
                return self._node(node.body, stdin)
        if isinstance(node, tree.Loop):
            return self._loop(node, stdin)
        if isinstance(node, tree.FunctionDefinition):
            self._functions.setdefault(name := name_of(node.name), []).append(node.body)
            self._called.discard(name)
            return ""
        return _either(self._redirected(node, stdin) for _ in variables.each_choice(r.word for r in node.redirects))

    def _redirected(self, node: tree.Redirected, stdin: str) -> str:
        stdin, outputs = self._redirect(node.redirects, stdin)
        return self._save(self._node(node.body, stdin), outputs)

    def _loop(self, loop: tree.Loop, stdin: str) -> str:
        variables, printed = self._variables, []
        values = [
            value for _ in variables.each_choice(loop.words) for value in self._expander(stdin).fields(loop.words)
        ]
        # Twice if the count is unknown, so that the start of the body sees what its end assigns.
        is_counted = loop.name and all(marks.is_known(value) and not _GLOB.search(value) for value in values)
        for value in variables.maybe((values or [""]) * (1 if is_counted else 2), in_turn=True):
            self._assign(loop.name, (value,))
            printed.append(self._node(loop.body, stdin))
        return "".join(printed)

    def _simple(self, node: tree.Simple, stdin: str) -> str:
        words = self._expander(stdin).fields(node.words)
        stdin, outputs = self._redirect(node.redirects, stdin)
        is_prefix = node.assignments and words and words[0] not in DECLARATIONS
        before = {each.name: self._variables.choices(each.name) for each in node.assignments} if is_prefix else {}
        for assignment in node.assignments:
            expander = self._expander(stdin)
            is_array = assignment.is_array
            value = tuple(expander.fields(assignment.words)) if is_array else (expander.text(assignment.words[0]),)
            if assignment.appends:
                old = self._variables.get(assignment.name) or ()
                value = old + value if is_array else ("".join(old[:1] + value),)
            self._assign(assignment.name, value)
        printed = self.start(words, stdin)
        self._variables.restore(before)
        return self._save(printed, outputs)

    def _redirect(self, redirects: Iterable[tree.Redirect], stdin: str) -> tuple[str, dict[str, bool]]:
        """The standard input, and the files that take the standard output, each with whether it is appended to."""
        outputs = {}
        for redirect in redirects:
            expander, operator = self._expander(stdin), redirect.operator
            if operator.startswith("<<"):
                stdin = expander.text(redirect.word)
                self._files[f"/dev/fd/{redirect.descriptor or 0}"] = stdin
                continue
            run = Run("", "", (), self._variables.cwd)
            for target in expander.fields([redirect.word]):
                if operator.endswith("&") and re.fullmatch(r"\d*-?", target):
                    stdin = self._files.get(f"/dev/fd/{target}", marks.MADE) if operator == "<&" else stdin
                    continue
                self.runs.append(run._replace(reads=(target,)) if operator == "<" else run._replace(writes=(target,)))
                if operator.startswith("<"):
                    is_socket = target.startswith(("/dev/tcp/", "/dev/udp/"))
                    stdin = self._files.get(run.path(target), marks.DOWNLOAD if is_socket else marks.GIVEN)
                elif redirect.descriptor in ("", "1"):
                    outputs[run.path(target)] = operator.endswith(">>")
        return stdin, outputs

    def _save(self, printed: str, outputs: dict[str, bool]) -> str:
        self._spend(len(printed) // _CHARS_A_STEP)
        for path, appends in outputs.items():
            if path != "/dev/null":
                before = self._files.get(path, "")
                self._files[path] = before + printed if appends else _either([before, printed])
        return printed if not outputs or "/dev/stdout" in outputs else ""

    def _expander(self, stdin: str) -> Expander:
        def substitute(part: tree.Substitution) -> str:
            with self._variables.apart():
                printed = self._node(part.body, marks.worst(stdin) if part.sign == ">" else stdin)
            if part.sign == "$":
                # $(<file) prints the file.
                is_read = isinstance(part.body, tree.Simple) and part.body.redirects and not part.body.words
                return marks.GIVEN if is_read else printed
            self._files[path := f"/dev/fd/{self._steps + 100}"] = printed
            return path

        return Expander(self._variables.get, self._assign, substitute)

    def _assign(self, name: str, value: Value) -> None:
        self._spend(sum(map(len, value)) // _CHARS_A_STEP + len(value) // 50)
        self.runs.append(Run("", "", (), self._variables.cwd, assigns=(name,)))
        self._variables.set(name, value)
        if _HOLDS_A_COMMAND.fullmatch(name) and " " in (text := " ".join(value)):
            self._launch(self.runs[-1], Script(text))

    def _declare(self, words: Iterable[str]) -> None:
        for name, equals, value in (word.partition("=") for word in words):
            if equals or not marks.is_known(name):
                self._assign(name, (value,))

    def _builtin(self, run: Run) -> None:
        name, args = run.name, run.args
        if name in ("cd", "pushd", "popd"):
            target = (CommandOptions(args).operands or ["~" if name == "cd" else "-"])[0]
            self._variables.set("PWD", (marks.GIVEN if target == "-" else run.path(target),))
        elif name in DECLARATIONS:
            if name != "export" and CommandOptions(args).has("-n -l -u"):
                raise UnclearError("a variable is declared to refer to another, or to change case")
            self._declare(args)
        elif name in ("read", "mapfile", "readarray"):
            options = CommandOptions(args, "-a -d -n -N -p -t -u" if name == "read" else "-d -n -s -u")
            mark = marks.worst(run.stdin, marks.MADE if run.stdin.lstrip().startswith("-") else marks.GIVEN)
            for variable in options.operands + options.values("-a"):
                self._assign(variable, (mark,))
        elif name == "printf" and args[:1] == ("-v",) and args[1:]:
            self._assign(args[1], (printed_by(run._replace(args=args[2:]), {}),))
        elif name == "unset":
            for variable in args:
                self._variables.set(variable, ())
        elif name == "set" and (operands := CommandOptions(args, "-o", in_front=True).operands):
            self._variables.set("@", tuple(operands))
        elif name == "shift" and (given := self._variables.get("@")):
            self._variables.set("@", given[int(args[0][:9]) if args and args[0].isdecimal() else 1 :])
        elif name == "alias":
            self._aliases |= {name_of(key): text for key, _, text in (word.partition("=") for word in args) if text}

    def _call(self, name: str, args: Value, stdin: str) -> str:
        if name in self._calling:
            # A function that wraps the program of its own name does not recur.
            if self.runs[-2:-1] and self.runs[-2].name in ("command", "builtin"):
                return marks.MADE
            raise UnclearError("a function calls itself")
        self._called.add(name)
        self._calling.append(name)
        before, printed = {"@": self._variables.choices("@")}, []
        for body in self._variables.maybe(tuple(self._functions[name])):
            self._variables.set("@", args)
            printed.append(self._node(body, stdin))
        self._variables.restore(before)
        self._calling.pop()
        return _either(printed)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise UnclearError(f"following it takes more than {MAX_STEPS:,} steps")


def _either(printed: Iterable[str]) -> str:
    """What is printed if any one of several things happens."""
    texts = set(printed) - {""}
    return marks.worst("".join(texts)) if len(texts) > 1 else "".join(texts)
