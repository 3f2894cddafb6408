"""The grammar of queries, in all dialects at once. It has no rule for anything that writes."""

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.tables import CONDITIONS, JOIN_WORDS, SET_OPERATIONS, TableReader
from keelwatch.gates.sql.tokens import NUMBER, VARIABLE, VERBS

_SELECT_WORDS = names("ALL DISTINCTROW STRAIGHT_JOIN HIGH_PRIORITY SQL_NO_CACHE SQL_CACHE SQL_CALC_FOUND_ROWS")


class QueryReader(TableReader):
    """Reads a query, and raises UnreadableSqlError at the first token that cannot belong to one."""

    def query(self) -> None:
        self._term()
        self.more_of_query()

    def more_of_query(self) -> None:
        while True:
            if self.peek() in ("FULL", "LEFT") and {self.peek(1), self.peek(2)} & SET_OPERATIONS:
                self.skip(("FULL", "LEFT", "OUTER"))
            if self.take_any(SET_OPERATIONS):
                self.skip(("ALL", "DISTINCT", "STRICT"))
                _ = self.take("BY", "NAME") or self.take("CORRESPONDING")
                self._term()
            elif self.take("|>"):
                self._pipe()
            elif not self._clause():
                return

    def _term(self) -> None:
        if self.take("WITH"):
            self.take("RECURSIVE")
            self.several(self._common_table)
        if self.peek() == "(":
            self.need("(")
            self.nested(self.query)
            self.need(")")
        elif self.take("VALUES"):
            self.several(self.expression)
        elif self.take("TABLE"):
            self.path()
        elif self.take("FROM"):
            self.source()
            if self.take("SELECT"):
                self._selected()
        elif self.take_any(("PIVOT", "UNPIVOT")):
            self._table()
            while self.take_any(("ON", "USING")):
                self.several(self._item)
        else:
            self.need("SELECT")
            self._selected()
            if self.take("FROM"):
                self.source()

    def _common_table(self) -> None:
        """`name AS (query)`, or ClickHouse's `expression AS name`."""
        self.expression()
        if self.take("USING", "KEY"):
            self.group()
        self.need("AS")
        _ = self.take("MATERIALIZED") or self.take("NOT", "MATERIALIZED")
        if not self.take("("):
            self.expect(self.sees_name() and self.peek() not in VERBS)
            self.word()
            return
        self.nested(self.query)
        self.need(")")
        while self.take_any(("SEARCH", "CYCLE")):
            self.skip(names("DEPTH BREADTH FIRST BY"))
            self.several(self.word)
            while self.take_any(("SET", "TO", "DEFAULT", "USING")):
                self.operand()

    def _selected(self) -> None:
        self.skip(_SELECT_WORDS)
        if self.take("DISTINCT") and self.take("ON"):
            self.group()
        if self.peek() == "TOP" and self.peek(1) in (NUMBER, VARIABLE, "(", ":"):
            self.at += 1
            self.operand()
            self.take("PERCENT")
            self.take("WITH", "TIES")
        _ = self.take("AS", "STRUCT") or self.take("AS", "VALUE")
        self._item()
        while self.take(",") and self.peek() not in ("FROM", ")", ""):
            self._item()

    def _clause(self) -> bool:
        if self.take_any(CONDITIONS) or self.take("START", "WITH"):
            self.expression()
        elif self.take("CONNECT", "BY"):
            self.take("NOCYCLE")
            self.expression()
        elif self.take("GROUP", "BY"):
            self.take("DISTINCT")
            self.several(self._grouping)
        elif any(self.take(word, "BY") for word in ("ORDER", "SORT", "CLUSTER", "DISTRIBUTE")) or self.take(
            "ORDER", "SIBLINGS", "BY"
        ):
            self.several(self.ordering)
        elif self.take("WINDOW"):
            self.several(self._named_window)
        elif self.take("LIMIT", NUMBER, "%"):
            pass
        elif self.take_any(("LIMIT", "OFFSET")):
            self.several(self.expression)
            self.take_any(("ROW", "ROWS", "PERCENT"))
            if self.take("BY"):
                self.several(self.expression)
        elif self.take("FETCH", "FIRST") or self.take("FETCH", "NEXT"):
            if self.peek() not in ("ROW", "ROWS"):
                self.expression()
            self.skip(names("PERCENT ROW ROWS ONLY"))
        elif self.take("USING", "SAMPLE"):
            self._sample()
        elif self.take("SETTINGS"):
            self.several(self.expression)
        elif self.take("FORMAT"):
            self.expect(self.peek() not in VERBS)
            self.word()
        elif self.take("OPTION"):
            self.within(self._column)
        elif self.take("INTERPOLATE"):
            self.within(self._definition)
        elif self.take("FOR", "XML") or self.take("FOR", "JSON"):
            self.several(self._option_of_output)
        else:
            endings = ("ROLLUP", "CUBE", "TOTALS", "TIES", "UR")
            return any(self.take("WITH", word) for word in endings) or self.take("FOR", "READ", "ONLY")
        return True

    def _option_of_output(self) -> None:
        self.expect(self.peek() not in VERBS)
        self.expression()
        self.take_any(("XSINIL", "ABSENT"))

    def _grouping(self) -> None:
        self.take("GROUPING", "SETS")
        self.expression()
        self.take_any(("ASC", "DESC"))

    def _named_window(self) -> None:
        self.word()
        self.need("AS")
        self.nested(self.window)

    def _pipe(self) -> None:
        """A step of BigQuery's and Spark's pipe syntax. Those that are also clauses are read as such."""
        if self.take_any(("SELECT", "EXTEND", "AGGREGATE", "RENAME")):
            self._selected()
        elif self.peek() == "AS":
            self._alias()
        elif self.peek() == "JOIN" or self.peek() in JOIN_WORDS:
            self.skip(JOIN_WORDS | {"JOIN"})
            self.source()
        else:
            self.expect(self.take("DISTINCT") or self.peek() in SET_OPERATIONS or self._clause())
