"""The grammar of SQL's expressions, in all dialects at once."""

from abc import abstractmethod

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.calls import SIGNS, FunctionReader
from keelwatch.gates.sql.data_types import UNITS
from keelwatch.gates.sql.tokens import NAME, NUMBER, STRING, VARIABLE, is_word

_MATCHES = names("LIKE ILIKE RLIKE REGEXP GLOB MATCH IN BETWEEN")
_INFIXES = SIGNS | _MATCHES | names("AND OR XOR DIV MOD OVERLAPS ESCAPE COLLATE")
_PHRASES = (("SIMILAR", "TO"), ("AT", "TIME", "ZONE"), ("MEMBER", "OF"), ("SOUNDS", "LIKE"))
_PREFIXES = names("NOT - + ~ ! @")
_MODIFIERS = names("BINARY PRIOR CONNECT_BY_ROOT VARIADIC SYMMETRIC ASYMMETRIC")


class ExpressionReader(FunctionReader):
    """The part of the SQL parser that reads an expression."""

    @abstractmethod
    def more_of_query(self) -> None:
        """What may follow a query in parentheses: its clauses, and set operations."""

    def expression(self) -> None:
        while True:
            while self.peek() in _PREFIXES or (self.peek() in _MODIFIERS and self._sees_value(1)):
                self.at += 1
            self.operand()
            self._suffixes()
            if not self._infix():
                return

    def group(self) -> None:
        """Parentheses around a query, an expression, or a row of them."""
        self.need("(")
        if self.peek() != ")":
            self.nested(self.query if self.sees_query() else self._row)
        self.need(")")

    def parameter(self) -> bool:
        """A placeholder in any driver's style, or a template's."""
        if self.peek() == "%" and (self.peek(1) in ("S", "D", "B", "T", "F") or self.peek(1) == "("):
            self.at += 1
            if self.peek() == "(":
                self.within(self.word)
            self.word()
        elif self.peek() in (":", "&") and (is_word(self.peek(1)) or self.peek(1) in (NUMBER, STRING, NAME)):
            self.at += 2
        elif self.peek() == "{" or (self.peek() in ("$", "#") and self.peek(1) == "{" and self.take_any(("$", "#"))):
            self.within(self._entry, "{}")
        else:
            return self.take(VARIABLE)
        return True

    def operand(self) -> None:
        key = self.peek()
        if key == "(":
            self.group()
        elif key == "[":
            self.within(self.argument, "[]")
        elif key == "*":
            self.expect(self.peek(-1) not in _INFIXES)
            self._star()
        elif self.take(STRING):
            self.skip((STRING,))
        elif self.take("CASE"):
            self.nested(self._case)
        elif key == "INTERVAL" and (self._sees_value(1) or self.peek(1) in ("(", "-", "+", "%", ":")):
            self._interval()
        elif self.take(NUMBER):
            if self.peek() in ("L", "D", "F", "BD") and self.tokens[self.at].at == self._end_of_last():
                self.at += 1
        elif not self.parameter():
            self._named()

    def _named(self) -> None:
        key = self.peek()
        self.expect(not self.sees_statement())
        self.expect(self.sees_name() or (key in ("AND", "OR", "IN") and self.peek(1) == "(" and self.peek(2) != ")"))
        if (
            key in ("TIMESTAMP", "TIME") and self.peek(1) in ("WITH", "WITHOUT") and self.peek(2) in ("TIME", "LOCAL")
        ) or (key in ("ARRAY", "STRUCT") and self.peek(1) == "<"):
            self.data_type()
        else:
            self.at += 1
        if key != NAME and self.peek() == STRING:
            self.skip((STRING,))
        elif key in ("DATE", "TIME", "DATETIME", "TIMESTAMP") and self.peek() in (VARIABLE, ":", NAME):
            _ = self.take(NAME) or self.parameter()
        elif key == "COLUMNS" and self.peek() == "(":
            self.group()
            self._star_modifiers()
        elif key == "MAP" and self.peek() == "{":
            self.within(self._entry, "{}")
        elif key == "CURRENT":
            self.take_any(("DATE", "TIME", "TIMESTAMP"))
        elif key == "LAMBDA" and self.sees_name():
            self.several(self.word)
            self.need(":")
            self.nested(self.expression)

    def _suffixes(self) -> None:
        while True:
            key = self.peek()
            if key == "(" and self.peek(-1) not in (NUMBER, STRING):
                if not self.take("(", "+", ")"):
                    self.within(self.argument)
            elif self.take("."):
                self.skip((".", ":", "^"))
                if self.peek() == "*":
                    self._star()
                elif not self.take_any((NUMBER, VARIABLE)):
                    self.word()
            elif key == "[":
                self.within(self._slice, "[]")
            elif self.take("::"):
                self.data_type()
            elif (key == ":" and self._is_attached() and (is_word(self.peek(1)) or self.peek(1) == NAME)) or (
                key == "!" and is_word(self.peek(1)) and self.peek(2) == "("
            ):
                self.at += 2
            elif key in UNITS and self.peek(-1) == ")" and self.peek(1) == "TO":
                self.at += 2
                self.word()
            elif key == "IS":
                if self.peek(1 + (self.peek(1) == "NOT")) != "JSON":
                    return
                self.skip(names("IS NOT JSON VALUE SCALAR ARRAY OBJECT"))
            elif not (self._of_aggregate() or self.take_any(("ISNULL", "NOTNULL")) or self.take("NOT", "NULL")):
                return

    def _infix(self) -> bool:
        if self.take("IS"):
            self.take("NOT")
            self.take("DISTINCT", "FROM")
            return True
        if self.take("OPERATOR", "("):
            self.take("PG_CATALOG", ".")
            return self.take_any(SIGNS) and self.take(")")
        if self.peek() == "GLOBAL" and self.peek(1) in ("IN", "NOT"):
            self.at += 1
        if self.peek() == "NOT" and (self.peek(1) in _MATCHES or self.peek(1) == "SIMILAR"):
            self.at += 1
        if self.peek() == VARIABLE and self.tokens[self.at].text == "?" and self.peek(1):
            self.at += 1
            self.take_any(("|", "&"))
            return True
        if self.peek() in ("/", "*") and self.peek(1) == self.peek():
            self.at += 1
        return (
            self.take("%", "%")
            or self.take("<", "+", ">")
            or self.take_any(_INFIXES)
            or (self.peek() == ":" and self._is_spaced() and self.take(":"))
            or any(self.take(*words) for words in _PHRASES)
        )

    def _sees_value(self, ahead: int) -> bool:
        key = self.peek(ahead)
        return key in (STRING, NUMBER, VARIABLE) or (self.sees_name(ahead) and key not in _INFIXES)

    def _end_of_last(self) -> int:
        last = self.tokens[self.at - 1]
        return last.at + len(last.text)

    def _is_attached(self) -> bool:
        """Snowflake's `column:field`, and not a parameter or the colon of a pair."""
        return bool(self.peek(1)) and self.tokens[self.at + 1].at == self._end_of_last() + 1

    def _is_spaced(self) -> bool:
        """The colon of ClickHouse's `a ? b : c`, or of DuckDB's `name: value`."""
        return bool(self.peek(1)) and self.tokens[self.at + 1].at > self.tokens[self.at].at + 1

    def _row(self) -> None:
        self.several(self.argument)
        if self.peek(-1) == ")":
            self.more_of_query()

    def _star(self) -> None:
        self.need("*")
        if self.peek() == "COLUMNS":
            self._named()
        self._star_modifiers()

    def _star_modifiers(self) -> None:
        while self.peek() in ("EXCEPT", "EXCLUDE", "REPLACE", "RENAME", "APPLY"):
            if self.peek() == "EXCEPT" and self.peek(1) in ("SELECT", "ALL", "DISTINCT"):
                return
            self.at += 1
            self.within(self.argument) if self.peek() == "(" else self.path()

    def _case(self) -> None:
        if self.peek() != "WHEN":
            self.expression()
        self.expect(self.peek() == "WHEN")
        while self.take("WHEN"):
            self.several(self.expression)
            self.need("THEN")
            self.expression()
        if self.take("ELSE"):
            self.expression()
        self.need("END")

    def _interval(self) -> None:
        self.need("INTERVAL")
        start = self.at
        self.take_any(("-", "+"))
        self.nested(self.operand)
        if self._keys[start] != STRING:
            self.nested(self._suffixes)
            while self.take_any(("+", "-", "*", "/")):
                self.nested(self.operand)
                self.nested(self._suffixes)
        while self.take_any(UNITS):
            if self.peek() == "(":
                self.group()
            if self.peek(1) in UNITS:
                self.take("TO")

    def _slice(self) -> None:
        self.skip((":", "::"))
        while self.peek() not in ("]", ","):
            self.argument() if self.peek(1) != ":" else self.operand()
            if not self.take_any((":", "::")):
                return
            self.take(":")

    def _entry(self) -> None:
        self.take("FN")
        self.argument()
