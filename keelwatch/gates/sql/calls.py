"""The grammar of what SQL's functions are given: their arguments, their windows and their orderings."""

from abc import abstractmethod

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.data_types import UNITS, TypeReader
from keelwatch.gates.sql.tokens import STRING

SIGNS = names(
    "+ - * / % = == <> != ^= < > <= >= <=> || | & ^ << >> <<= >>= && -> ->> #> #>> #- # @> <@ &> @@ @? <-> <#> -|- "
    "~ ~* !~ !~* ~~ ~~* !~~ !~~* => :="
)
_BEFORE_ARGUMENT = names("DISTINCT ALL BOTH LEADING TRAILING TABLE MODEL KEY NAME")
_BETWEEN_ARGUMENTS = names("FROM FOR PLACING USING SEPARATOR LIMIT VALUE PASSING DEFAULT HAVING WHERE IF")
_AFTER_ARGUMENT = names(
    "IGNORE RESPECT NULLS NULL ABSENT ERROR EMPTY ON CONVERSION OVERFLOW TRUNCATE WITH WITHOUT WRAPPER CONDITIONAL "
    "UNCONDITIONAL ARRAY UNIQUE KEYS FORMAT JSON COUNT STRICT"
)


class FunctionReader(TypeReader):
    """The part of the SQL parser that reads a function's arguments, and what may follow them."""

    @abstractmethod
    def query(self) -> None:
        """A whole query, with no parentheses around it."""

    @abstractmethod
    def columns(self) -> None:
        """The definitions of columns."""

    @abstractmethod
    def operand(self) -> None:
        """A value with no operator."""

    @abstractmethod
    def _sees_value(self, ahead: int) -> bool:
        """Whether a literal or a name stands that far ahead."""

    def argument(self) -> None:
        """One, with the words that some functions have between their arguments in place of commas."""
        if self.peek() in _BEFORE_ARGUMENT and (self._sees_value(1) or self.peek(1) in ("FROM", "CASE", "(", "*")):
            self.at += 1
            self.take("FROM")
        if self.peek(1) == "=>" and self.peek(2) == "SELECT":
            self.at += 2
        if self.sees_query():
            self.query()
        elif self.peek() != "ORDER":
            self.expression()
        while True:
            if self.take("ORDER", "BY"):
                self.several(self.ordering)
            elif self.take_any(("AS", "RETURNING")):
                self.data_type()
            elif self.take("COLUMNS"):
                self.columns()
            elif self.take("CHARACTER", "SET") or self.take_any(("ENCODING", "CHARSET")):
                self.word()
            elif self.peek() == "FORMAT" and self.peek(1) != "JSON":
                self.at += 1
                self.expression()
            elif self.take_any(_BETWEEN_ARGUMENTS) or self.take(":"):
                if self.peek(-1) == "HAVING":
                    self.take_any(("MIN", "MAX"))
                self.expression()
            elif not (self.take_any(_AFTER_ARGUMENT) or (self.peek(-1) == "TRUNCATE" and self.take(STRING))):
                return

    def ordering(self) -> None:
        self.expression()
        if not self.take_any(("ASC", "DESC")) and self.take("USING"):
            self.expect(self.take_any(SIGNS))
        _ = self.take("NULLS", "FIRST") or self.take("NULLS", "LAST")
        if self.take("WITH", "FILL"):
            while self.take_any(("FROM", "TO", "STEP", "STALENESS")):
                self.expression()

    def window(self) -> None:
        if not self.take("("):
            self.word()
            return
        if self.sees_name() and self.peek() not in ("PARTITION", "ROWS", "RANGE", "GROUPS"):
            self.word()
        if self.take("PARTITION", "BY"):
            self.several(self.expression)
        if self.take("ORDER", "BY"):
            self.several(self.ordering)
        if self.take_any(("ROWS", "RANGE", "GROUPS")):
            self.take("BETWEEN")
            self._bound()
            if self.take("AND"):
                self._bound()
            if self.take("EXCLUDE"):
                self.skip(names("CURRENT ROW GROUP TIES NO OTHERS"))
        self.need(")")

    def _of_aggregate(self) -> bool:
        if self.peek(-1) not in (")", "NULLS", "FIRST", "LAST"):
            return False
        if self.take("OVER"):
            self.nested(self.window)
        elif self.take("FILTER", "("):
            self.take("WHERE")
            self.nested(self.expression)
            self.need(")")
        elif self.take("WITHIN", "GROUP"):
            self.nested(self.window)
        elif self.take("KEEP", "(", "DENSE_RANK"):
            self.word()
            self.nested(lambda: self.several(self.argument))
            self.need(")")
        elif self.take("AGAINST", "("):
            self.nested(self.operand)
            self.skip(names("IN NATURAL LANGUAGE BOOLEAN MODE WITH QUERY EXPANSION"))
            self.need(")")
        elif (
            self.peek() == "FROM"
            and self.peek(1) in ("FIRST", "LAST")
            and self.peek(2) in ("OVER", "IGNORE", "RESPECT")
        ):
            self.at += 2
        else:
            return self.take("IGNORE", "NULLS") or self.take("RESPECT", "NULLS")
        return True

    def _bound(self) -> None:
        if not self.take("CURRENT", "ROW"):
            self.expression()
            self.take_any(UNITS)
            self.expect(self.take_any(("PRECEDING", "FOLLOWING")))
