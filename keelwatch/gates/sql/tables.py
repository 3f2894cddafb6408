"""The grammar of what a query selects from, in all dialects at once."""

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.expressions import ExpressionReader
from keelwatch.gates.sql.tokens import NAME, NUMBER, STRING, VARIABLE, VERBS, is_word

JOIN_WORDS = names(
    "NATURAL INNER LEFT RIGHT FULL OUTER CROSS SEMI ANTI ASOF ANY ALL GLOBAL POSITIONAL PASTE ARRAY "
    "HASH LOOP MERGE REMOTE DIRECTED"
)
SET_OPERATIONS = names("UNION INTERSECT EXCEPT MINUS")
CONDITIONS = names("WHERE PREWHERE HAVING QUALIFY")
_ENDS_AN_ITEM = SET_OPERATIONS | CONDITIONS | names("FROM GROUP ORDER LIMIT ) |>") | {""}
_NO_ALIAS = (
    VERBS
    | _ENDS_AN_ITEM
    | names("LEFT RIGHT FULL OUTER NATURAL STRAIGHT_JOIN FETCH TABLESAMPLE LATERAL END BEGIN DECLARE USE")
)
_ALIAS_ONLY_LAST = names(
    "OFFSET WINDOW FORMAT SETTINGS SAMPLE OPTION START CONNECT CLUSTER DISTRIBUTE SORT PIVOT UNPIVOT FORCE IGNORE "
    "INDEXED MATCH_RECOGNIZE MATCH_CONDITION PARTITION"
)
"""Each starts a clause, unless nothing that could belong to it follows."""


class TableReader(ExpressionReader):
    """The part of the SQL parser that reads tables, their aliases and their joins."""

    def source(self) -> None:
        """Tables, with their joins."""
        self._table()
        while True:
            ahead = 0
            while ahead < 5 and self.peek(ahead) in JOIN_WORDS:
                ahead += 1
            if self.peek(ahead) in ("JOIN", "STRAIGHT_JOIN") or (ahead and self.peek(ahead) == "APPLY"):
                self.at += ahead + 1
                self._table()
            elif self.take(","):
                self._table()
            elif self.take("ON") or self.take("MATCH_CONDITION"):
                self.expression()
                self._table_suffixes()
            elif self.peek() == "USING" and self.peek(1) != "SAMPLE":
                self.at += 1
                self.expression()
            elif self.take("LATERAL", "VIEW"):
                self.take("OUTER")
                self.expression()
                self._alias()
                if self.take("AS"):
                    self.several(self.word)
            else:
                return

    def columns(self) -> None:
        self.within(self._column) if self.peek() == "(" else self.several(self._column)

    def _item(self) -> None:
        self.expression()
        if not self.take(STRING):
            self._alias()

    def _alias(self) -> bool:
        key, then = self.peek(), self.peek(1)
        if self.take("AS"):
            self.expect(self.peek() not in ("FROM", "SELECT") or self.peek(1) in (",", "FROM", ""))
            self.columns() if self.peek() == "(" else self.word()
            return True
        is_last = then in _ENDS_AN_ITEM or then in (",", "ON", "JOIN", "LEFT", "INNER")
        is_clause = key in _ALIAS_ONLY_LAST and not is_last
        is_join = key in JOIN_WORDS and (then == "JOIN" or then in JOIN_WORDS)
        if is_alias := self.sees_name() and key not in _NO_ALIAS and not is_clause and not is_join:
            self.at += 1
        return is_alias

    def _table(self) -> None:
        self.take_any(("LATERAL", "ONLY"))
        if self.take("ROWS", "FROM"):
            self.group()
        elif self.take("("):
            self.nested(self._in_parentheses)
            self.need(")")
        elif self.peek() == "[":
            self.operand()
        else:
            self._table_name()
            if self.peek() == "(":
                self.within(self.argument)
        self._table_suffixes()
        if self._alias():
            if self.peek() == "(":
                self.columns()
            self._table_suffixes()

    def _in_parentheses(self) -> None:
        if self.sees_query():
            self.query()
        else:
            self.source()
            self.more_of_query()

    def _table_name(self) -> None:
        if not self.parameter():
            self.take("@")
            self.expect(
                self.peek() == STRING or (self.sees_name() and self.peek() != "LIMIT" and not self.sees_statement())
            )
            self.word()
        # BigQuery's projects have dashes, Oracle's links an @, and Snowflake's stages slashes.
        while self.peek() in (".", "-", "/", ":") or (self.peek() == VARIABLE and self.tokens[self.at].text[0] == "@"):
            if not self.take(VARIABLE):
                self.skip((".", "-", "/", ":"))
                if self.peek(-1) == "." or self.peek() not in VERBS:
                    _ = self.take(NUMBER) or self.parameter() or self.word()
            if self.peek(-1) == NUMBER and self.tokens[self.at - 1].text.endswith("."):
                self.word()
        self.take("*")

    def _table_suffixes(self) -> None:
        while True:
            key, then = self.peek(), self.peek(1)
            if key in ("PARTITION", "SUBPARTITION", "AT", "BEFORE", "CHANGES", "END") and then == "(":
                self.at += 1
                self.group()
            elif key == "WITH" and then == "(":
                self.at += 1
                self.columns()
            elif key in ("USE", "FORCE", "IGNORE") and then in ("INDEX", "KEY"):
                self.at += 2
                self.skip(names("FOR JOIN ORDER GROUP BY"))
                self.within(self.word)
            elif key in ("PIVOT", "UNPIVOT") and then in ("(", "INCLUDE", "EXCLUDE"):
                self.skip(names("PIVOT UNPIVOT INCLUDE EXCLUDE NULLS"))
                self.within(self._pivoted)
                self._alias()
            elif self.take("MATCH_RECOGNIZE", "("):
                self.nested(self._row_pattern)
                self._alias()
            elif key == "TABLESAMPLE" or (key == "SAMPLE" and then in (NUMBER, "(", "BERNOULLI", "SYSTEM", "BLOCK")):
                self.at += 1
                self._sample()
            elif (key == "FOR" and then.startswith("SYSTEM")) or (key in ("VERSION", "TIMESTAMP") and then == "AS"):
                self.skip(("FOR", "SYSTEM_TIME", "SYSTEM", "TIME", "VERSION"))
                self.take("TIMESTAMP")
                self.skip(("AS", "OF", "BETWEEN", "FROM", "CONTAINED", "IN"))
                if not self.take("ALL"):
                    self.expression()
                if self.take("TO"):
                    self.expression()
            elif self.take("AS", "OF"):
                _ = self.take("SYSTEM", "TIME") or self.take_any(("TIMESTAMP", "SCN"))
                self.expression()
            elif self.take("INDEXED", "BY"):
                self.path()
            elif self.take("WITH", "OFFSET"):
                self._alias()
            elif not (self.take("WITH", "ORDINALITY") or self.take("NOT", "INDEXED") or self.take("FINAL")):
                return

    def _pivoted(self) -> None:
        self._item()
        if self.take("FOR"):
            self.group() if self.peek() == "(" else self.path()
            self.need("IN")
            if self.peek() == "(":
                self.within(self.argument if self.peek(1) in ("SELECT", "ANY") else self._item)
            else:
                self.word()
            if self.take("DEFAULT", "ON", "NULL") or self.take("GROUP", "BY"):
                self.expression()

    def _row_pattern(self) -> None:
        """The inside of MATCH_RECOGNIZE, with its closing parenthesis."""
        while not self.take(")"):
            if self.take("PARTITION", "BY") or self.take("ORDER", "BY"):
                self.several(self.ordering)
            elif self.take("MEASURES"):
                self.several(self._measure)
            elif self.take("DEFINE"):
                self.several(self._definition)
            elif self.take("PATTERN", "("):
                self.nested(self._pattern)
            else:
                self.expect(self.peek() not in VERBS)
                self.word()

    def _definition(self) -> None:
        self.word()
        if self.take("AS"):
            self.expression()

    def _measure(self) -> None:
        self.take_any(("FINAL", "RUNNING"))
        self._item()

    def _pattern(self) -> None:
        while not self.take(")"):
            if self.take("("):
                self.nested(self._pattern)
            elif not self.take_any((NUMBER, VARIABLE, *"+*|^${},-")):
                self.word()

    def _sample(self) -> None:
        if self.sees_name():
            self.word()
        opened = self.take("(")
        self.operand()
        if self.take("/"):
            self.operand()
        self.take_any(("%", "PERCENT", "ROWS"))
        if opened:
            self.need(")")
        if self.take_any(("REPEATABLE", "SEED")) or self.peek() == "(":
            self.group()

    def _column(self) -> None:
        """A name, and perhaps its type and where in a document its value is. Or a table's hint."""
        self.word()
        while self.peek() not in (",", ")"):
            if self.peek() == "(":
                self.columns() if self.peek(-1) == "COLUMNS" else self.group()
            else:
                self.expect(is_word(self.peek()) or self.peek() in (NAME, STRING, NUMBER, "=", "[", "]"))
                self.expect(self.peek() not in VERBS)
                self.at += 1
