"""What every part of the SQL parser is made of: a place in a statement, and ways to step on from it."""

from collections.abc import Callable, Container

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.tokens import MAX_DEPTH, NAME, STRING, VERBS, SqlToken, Statement, UnreadableSqlError, is_word

RESERVED = names(
    "SELECT FROM WHERE GROUP HAVING ORDER UNION INTERSECT EXCEPT JOIN INNER CROSS ON USING AND OR NOT IN IS AS BETWEEN "
    "CASE WHEN THEN ELSE INTO WITH FOR BY DISTINCT ASC DESC"
)
"""Never a column's name, unless it is quoted or follows a dot."""
QUERY_STARTS = names("SELECT WITH FROM VALUES TABLE PIVOT UNPIVOT")


class TokenCursor:
    """A place in a statement's tokens. It never steps back, so parsing takes linear time."""

    def __init__(self, statement: Statement) -> None:
        self.tokens, self.at, self._depth = statement, 0, 0
        self._keys = [token.key for token in statement] + [""] * 8

    def peek(self, ahead: int = 0) -> str:
        return self._keys[self.at + ahead]

    def take(self, *keys: str) -> bool:
        """These in a row, or nothing."""
        if is_next := self._keys[self.at] == keys[0] and tuple(self._keys[self.at : self.at + len(keys)]) == keys:
            self.at += len(keys)
        return is_next

    def take_any(self, keys: Container[str]) -> bool:
        self.at += (is_next := self._keys[self.at] in keys)
        return is_next

    def skip(self, keys: Container[str]) -> None:
        while self.take_any(keys):
            pass

    def need(self, *keys: str) -> None:
        self.expect(self.take(*keys))

    def expect(self, holds: bool) -> None:
        if not holds:
            place = f"character {self.tokens[self.at].at + 1}" if self.peek() else "the end of a statement"
            raise UnreadableSqlError(f"cannot be parsed as a read, at {place}")

    def nested(self, read: Callable[[], object]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UnreadableSqlError(f"is nested more than {MAX_DEPTH} levels deep")
        read()
        self._depth -= 1

    def several(self, read: Callable[[], object]) -> None:
        read()
        while self.take(","):
            read()

    def within(self, read: Callable[[], object], edges: str = "()") -> None:
        """A list, which may be empty or end in a comma."""
        self.need(edges[0])
        while not self.take(edges[1]):
            self.nested(read)
            self.expect(self.take(",") or self.peek() == edges[1])

    def sees_name(self, ahead: int = 0) -> bool:
        key = self.peek(ahead)
        return key == NAME or (is_word(key) and key not in RESERVED)

    def sees_statement(self) -> bool:
        """In `SELECT 1 div DELETE FROM t`, SQL Server takes `div` for an alias, and deletes."""
        before = self.peek(-1)
        return self.peek() in VERBS and is_word(before) and before not in RESERVED

    def sees_query(self) -> bool:
        key, then = self.peek(), self.peek(1)
        if key in ("SELECT", "WITH", "FROM"):
            return True
        return key in QUERY_STARTS and (then in ("(", "ROW") if key == "VALUES" else self.sees_name(1))

    def word(self) -> SqlToken:
        """Any, also a reserved or quoted one."""
        self.expect(is_word(self.peek()) or self.peek() in (NAME, STRING))
        self.at += 1
        return self.tokens[self.at - 1]

    def path(self) -> SqlToken:
        """Words with dots between. Returns the last."""
        last = self.word()
        while self.take("."):
            self.skip((".",))
            last = self.word()
        return last
