"""The grammar of SQL's types, in all dialects at once."""

from abc import ABC, abstractmethod

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.cursor import TokenCursor

UNITS = frozenset(
    unit + ending
    for unit in names("YEAR QUARTER MONTH WEEK DAY HOUR MINUTE SECOND MILLISECOND MICROSECOND NANOSECOND")
    for ending in ("", "S", "_MONTH", "_HOUR", "_MINUTE", "_SECOND", "_MICROSECOND")
)
_TYPE_WORDS = UNITS | names("PRECISION VARYING UNSIGNED SIGNED INTEGER INT ARRAY")


class TypeReader(TokenCursor, ABC):
    """The part of the SQL parser that reads a type."""

    @abstractmethod
    def expression(self) -> None:
        """Any value."""

    def data_type(self) -> None:
        self.path()
        while True:
            if self.peek() == "(":
                self.within(self._field)
            elif self.peek() == "<" and self.peek(-1) in ("ARRAY", "STRUCT", "MAP", "RANGE"):
                self._type_arguments()
            elif self.peek() == "[":
                self.within(self.expression, "[]")
            elif self.peek() in ("WITH", "WITHOUT") and self.peek(1) in ("TIME", "LOCAL"):
                self.skip(names("WITH WITHOUT LOCAL TIME ZONE"))
            elif self.take("CHARACTER", "SET") or (self.peek(-1) in UNITS and self.take("TO")):
                self.word()
            elif not self.take_any(_TYPE_WORDS):
                return

    def _field(self) -> None:
        """A type's argument: a size, a label, a type, or a name and a type."""
        if self.sees_name():
            self.data_type()
            if self.take(":") or self.sees_name():
                self.data_type()
            elif self.take("="):
                self.expression()
            self.take("NOT", "NULL")
        else:
            self.expression()
            self.take_any(("CHAR", "BYTE"))

    def _type_arguments(self) -> None:
        self.need("<")
        self.nested(lambda: self.several(self._field))
        if self.peek() == ">>":
            self._keys[self.at] = ">"
        else:
            self.need(">")
