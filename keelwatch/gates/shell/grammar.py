"""The grammar of bash's commands, by recursive descent. docs/gates.md says why it is not a library's."""

import re

from keelwatch.gates.shell import syntax as tree
from keelwatch.gates.shell.syntax import PlainText, Redirect, ShellNode, Word
from keelwatch.gates.shell.words import WordReader

DECLARATIONS = frozenset({"declare", "export", "local", "readonly", "typeset"})

_ENDS = r"(?=[ \t\n|&;()<>]|\Z)"
_BLANK = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_OPENER = re.compile(rf"\(|(?:if|while|until|for|select|case|function|\{{|\[\[){_ENDS}")
_CLOSER = re.compile(rf"\)|;;&?|;&|(?:then|elif|else|fi|do|done|esac|\}}){_ENDS}|\Z")
_PREFIX = re.compile(rf"(?:!|time(?:[ \t]+-p)?(?:[ \t]+--)?(?![ \t]+-)|coproc(?:[ \t]+\w+(?=[ \t]+[{{(]))?){_ENDS}")
_SEPARATOR = re.compile(r";(?![;&])|&")
_JOINT = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|&|\|(?!\|)")
_REDIRECT = re.compile(r"(\d*|\{\w+\})(<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|(&>>?)", re.ASCII)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]\n`(]{0,200}+\])?(\+?)=(\(?)", re.ASCII)
_NAME = re.compile(r"\w+", re.ASCII)
_IN = re.compile(rf"in{_ENDS}")
_PARENTHESES = re.compile(r"\([ \t]*\)")
_TEST_END = re.compile(rf"\]\]{_ENDS}")
_TEST_OPERATOR = re.compile(r"[()|&<>]")
_NOTHING: Word = (PlainText(":"),)


def parse(text: str) -> ShellNode:
    """Raises UnclearError."""
    return _Parser(text).script()


class _Parser(WordReader):
    def __init__(self, text: str, depth: int = 0) -> None:
        super().__init__(text, depth)
        self._documents: list[tuple[Redirect, str, bool]] = []
        self._substitutions = 0

    def script(self) -> ShellNode:
        return self._until("")[0]

    def substitution(self) -> ShellNode:
        waiting, self._documents = self._documents, []
        self._substitutions += 1
        body, _ = self._until(")")
        self._substitutions -= 1
        self._documents = waiting + self._documents
        return body

    def _until(self, *closers: str) -> tuple[ShellNode, str]:
        self.descend()
        parts = []
        self._lines()
        while not (closer := self.take(_CLOSER)):
            parts.append(self._chain())
            if separator := self.take(_SEPARATOR):
                parts[-1] = tree.Subshell(parts[-1]) if separator[0] == "&" else parts[-1]
            elif not self.sees("\n") and not _CLOSER.match(self.text, self.at):
                raise self.mistake("a command does not end where it should")
            self._lines()
        if closer[0] not in closers:
            raise self.mistake(f"{closer[0]!r} is out of place" if closer[0] else f"{closers[-1]!r} is missing")
        self.depth -= 1
        return parts[0] if len(parts) == 1 else tree.Block(tuple(parts)), closer[0]

    def _chain(self) -> ShellNode:
        parts, has_or = [self._pipeline()], False
        while joint := self.take(_JOINT):
            has_or |= joint[0] == "||"
            self._lines()
            parts.append(self._pipeline())
        return tree.Chain(tuple(parts), has_or) if parts[1:] else parts[0]

    def _pipeline(self) -> ShellNode:
        while self.take(_PREFIX):
            self.take(_BLANK)
        parts = [self._command()]
        while self.take(_PIPE):
            self._lines()
            parts.append(self._command())
        return tree.Pipe(tuple(parts)) if parts[1:] else parts[0]

    def _command(self) -> ShellNode:
        if not (opener := self.take(_OPENER)):
            return self._simple()
        self.descend()
        body, redirects = self._compound(opener[0]), []
        self.depth -= 1
        while self.take(_BLANK) and (redirect := self._redirect()):
            redirects.append(redirect)
        return tree.Redirected(body, tuple(redirects)) if redirects else body

    def _simple(self) -> ShellNode:
        words: list[Word] = []
        assignments, redirects, declares = [], [], False
        while self.take(_BLANK):
            if redirect := self._redirect():
                redirects.append(redirect)
            elif (declares or not words) and (assigned := self.take(_ASSIGNMENT)):
                value = self._words_until(")") if assigned[4] else (self.word(),)
                is_array = bool(assigned[2] or assigned[4])
                assignments.append(tree.Assignment(assigned[1], value, is_array, bool(assigned[2] or assigned[3])))
            elif word := self.word():
                declares = declares if words else _spelling(word) in DECLARATIONS
                words.append(word)
            else:
                break
        if len(words) == 1 and self.take(_PARENTHESES):
            return self._function(words[0])
        if not (words or assignments or redirects):
            raise self.mistake("a command is missing")
        return tree.Simple(tuple(words), tuple(assignments), tuple(redirects))

    def _compound(self, opener: str) -> ShellNode:
        if opener == "(":
            arithmetic = self.sees("(") and self.arithmetic()
            return tree.Simple((_NOTHING, (arithmetic,))) if arithmetic else tree.Subshell(self._until(")")[0])
        if opener == "{":
            return self._until("}")[0]
        if opener in ("while", "until"):
            return tree.Loop(tree.Block((self._until("do")[0], self._until("done")[0])))
        self.take(_BLANK)
        if opener == "function":
            name = self._word()
            self.take(_BLANK)
            self.take(_PARENTHESES)
            return self._function(name)
        return {"if": self._if, "case": self._case, "[[": self._test}.get(opener, self._for)()

    def _function(self, name: Word) -> ShellNode:
        self._lines()
        if not _OPENER.match(self.text, self.at):
            raise self.mistake("a function has no body")
        return tree.FunctionDefinition(_spelling(name), self._command())

    def _if(self) -> ShellNode:
        first = self._until("then")[0]
        body, closer = self._until("elif", "else", "fi")
        branches = [body]
        while closer == "elif":
            branches.append(self._until("then")[0])
            body, closer = self._until("elif", "else", "fi")
            branches.append(body)
        if closer == "else":
            branches.append(self._until("fi")[0])
        return tree.Block((first, tree.Branches(tuple(branches))))

    def _for(self) -> ShellNode:
        words: list[Word] = [(tree.ParameterRef("@", True),)]
        name = self.take(_NAME)
        if name:
            self._lines()
            if self.take(_IN):
                words = []
                while self.take(_BLANK) and (word := self.word()):
                    words.append(word)
        elif self._skip("(") and self.sees("(") and (arithmetic := self.arithmetic()):
            words = [(arithmetic,)]
        else:
            raise self.mistake("a loop has no variable")
        self.take(_BLANK)
        self._skip(";")
        if self._skip("{", after_lines=True):
            body = self._until("}")[0]
        else:
            body = tree.Block((self._until("do")[0], self._until("done")[0]))
        return tree.Loop(body, name[0] if name else "_", tuple(words))

    def _case(self) -> ShellNode:
        words, branches, closer = [_NOTHING, self._word()], [], ""
        self._lines()
        if not self.take(_IN):
            raise self.mistake("'in' is missing")
        while closer != "esac":
            self._skip("(", after_lines=True)
            self.take(_BLANK)
            if (pattern := self._word()) == (PlainText("esac"),):
                break
            words += [pattern, *self._words_until(")", between="|")]
            body, closer = self._until(";;", ";&", ";;&", "esac")
            branches.append(body)
        return tree.Block((tree.Simple(tuple(words)), tree.Branches(tuple(branches))))

    def _test(self) -> ShellNode:
        words: list[Word] = [(PlainText("test"),)]
        while not self.take(_TEST_END):
            if word := self.word():
                words.append(word)
            elif not self.take(_TEST_OPERATOR):
                raise self.mistake("']]' is missing")
            self._lines()
        return tree.Simple(tuple(words))

    def _words_until(self, closer: str, between: str = "") -> tuple[Word, ...]:
        self.descend()
        words = []
        while not self._skip(closer, after_lines=True):
            self._skip(between)
            self.take(_BLANK)
            words.append(self._word())
        self.depth -= 1
        return tuple(words)

    def _redirect(self) -> Redirect | None:
        if not (found := self.take(_REDIRECT)):
            return None
        self.take(_BLANK)
        start = self.at
        redirect = Redirect(found[1] or "", found[2] or found[3], self._word())
        if redirect.operator in ("<<", "<<-"):
            if not all(isinstance(part, PlainText) for part in redirect.word):
                raise self.mistake("a here-document's delimiter is not plain text")
            is_literal = re.search(r"['\"]|\\(?!\n)", self.text[start : self.at]) is not None
            self._documents.append((redirect, _spelling(redirect.word), is_literal))
            redirect.word = ()
        return redirect

    def _lines(self) -> None:
        while self.take(_BLANK) and self._skip("\n"):
            waiting, self._documents = self._documents, []
            for redirect, delimiter, is_literal in waiting:
                body = self._document(delimiter, is_literal=is_literal, strips=redirect.operator == "<<-")
                redirect.word = (PlainText(body, True),) if is_literal else self.inner(body).quoted()

    def _document(self, delimiter: str, *, is_literal: bool, strips: bool) -> str:
        pattern = re.compile(r"([^\n]*)\n?" if is_literal else r"((?:[^\n\\]++|\\.?)*+)\n?", re.DOTALL)
        lines = []
        while self.at < len(self.text) and (found := self.take(pattern)):
            line = found[1].lstrip("\t") if strips else found[1]
            if line.replace("\\\n", "") == delimiter:
                break
            if self._substitutions and line.startswith(delimiter) and line[len(delimiter) :].lstrip()[:1] == ")":
                self.at = found.end(1) - len(line) + len(delimiter)
                break
            lines.append(line + "\n")
        return "".join(lines)

    def _word(self) -> Word:
        if not (word := self.word()):
            raise self.mistake("a word is missing")
        return word

    def _skip(self, text: str, *, after_lines: bool = False) -> bool:
        if after_lines:
            self._lines()
        if seen := self.sees(text):
            self.at += len(text)
        return seen


def _spelling(word: Word) -> str:
    return "".join(part.text if isinstance(part, PlainText) else "$" for part in word)
