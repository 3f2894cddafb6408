"""The grammar of the statements that only read: queries, and what looks at a schema, a plan or a setting."""

import re

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.queries import QueryReader
from keelwatch.gates.sql.tokens import NAME, NUMBER, STRING, VARIABLE, VERBS, content_of, is_word

PRAGMAS_ON_SOMETHING = names(
    "table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list foreign_key_check "
    "integrity_check quick_check storage_info show"
)
_PRAGMAS = PRAGMAS_ON_SOMETHING | names(
    "database_list collation_list function_list module_list pragma_list compile_options page_count page_size "
    "freelist_count max_page_count schema_version user_version data_version application_id encoding journal_mode "
    "journal_size_limit locking_mode synchronous foreign_keys auto_vacuum automatic_index busy_timeout cache_size "
    "cache_spill mmap_size temp_store query_only recursive_triggers secure_delete wal_autocheckpoint read_uncommitted "
    "defer_foreign_keys trusted_schema threads show_tables show_tables_expanded show_databases database_size version "
    "platform functions collations metadata_info"
)
"""These only answer when they are given no value. SQLite takes a value in parentheses as it does one after `=`."""
_HARMLESS_SETTINGS = names("SEARCH_PATH STATEMENT_TIMEOUT LOCK_TIMEOUT MAX_EXECUTION_TIME TIMEZONE TIME_ZONE")
_CATALOG_PROCEDURES = re.compile(
    r"sp_(?:help(?:text|index|db|constraint|trigger|file)?|columns|tables|databases|[pf]keys|who2?|stored_procedures"
    r"|spaceused)"
)
_NEED_NO_SEMICOLON = names("SELECT WITH SET DECLARE USE")
"""In SQL Server."""
_EXPLAIN_WORDS = names(
    "ANALYZE ANALYSE VERBOSE QUERY PLAN FOR EXTENDED FORMATTED PARTITIONS COST CODEGEN AST SYNTAX TREE PIPELINE "
    "ESTIMATE USING TABULAR JSON TEXT"
)
_TRANSACTION_WORDS = names(
    "TRANSACTION TRAN WORK DEFERRED READ ONLY ISOLATION LEVEL SERIALIZABLE REPEATABLE COMMITTED UNCOMMITTED SNAPSHOT "
    "DEFERRABLE WITH CONSISTENT ,"
)


class StatementReader(QueryReader):
    """Reads one statement, and raises UnreadableSqlError unless it is of a kind that only reads."""

    def read(self, *, in_transaction: bool) -> None:
        """It may end only a transaction that its own text began, since another may hold the app's writes."""
        self._statement(in_transaction=in_transaction)
        while self.tokens[0].key in _NEED_NO_SEMICOLON and self.peek() in _NEED_NO_SEMICOLON:
            self._statement(in_transaction=False)
        self.expect(not self.peek())

    def _statement(self, *, in_transaction: bool) -> None:
        if self.take("SHOW"):
            self.take("CREATE")
            self._subject()
        elif self.take_any(("EXPLAIN", "DESCRIBE", "DESC", "SUMMARIZE", "EXISTS")):
            self._explained()
        elif self.take("PRAGMA"):
            self._pragma()
        elif self.take("BEGIN") or self.take("START", "TRANSACTION"):
            self.skip(_TRANSACTION_WORDS)
        elif in_transaction and self.take_any(("COMMIT", "ROLLBACK", "END")):
            self.take_any(("TRANSACTION", "TRAN", "WORK"))
        elif self.take("USE"):
            _ = self.peek(1) and self.take_any(("DATABASE", "SCHEMA", "CATALOG", "WAREHOUSE"))
            self.path()
        elif self.take("SET"):
            self._setting()
        elif self.take("DECLARE"):
            self.several(self._declared)
        elif self.take("COPY"):
            self._copied()
        elif self.take_any(("EXEC", "EXECUTE")) or self.peek().startswith("SP_"):
            self.take("SYS", ".")
            self.expect(bool(_CATALOG_PROCEDURES.fullmatch(self.peek().lower())))
            self.word()
            if self.peek():
                self.expect(self.peek() not in VERBS)
                self.several(self.expression)
        else:
            self.query()
        self.take("\\", "G")

    def _subject(self) -> None:
        """What is shown or described. Each database has its own words for that, and none of them changes anything."""
        self.expect(bool(self.peek()))
        while self.peek() not in ("", "\\"):
            if self.take("WHERE"):
                self.expression()
            elif self.peek() == "(":
                self.group()
            elif self.take("CHARACTER", "SET") or self.take_any((NAME, STRING, NUMBER, ".", ",", "*", "-", "@", "=")):
                continue
            elif not self.parameter():
                self.expect(
                    is_word(self.peek()) and (self.peek() not in VERBS or self.peek(-1) in ("FROM", "TABLE", "."))
                )
                self.word()

    def _explained(self) -> None:
        while self.peek(1):
            if self.peek() == "(" and self.peek(1) not in ("SELECT", "WITH", "FROM", "VALUES", "("):
                self.columns()
            elif is_word(self.peek()) and self.peek(1) == "=" and self.peek(2):
                self.at += 3
                self.take(",")
            elif not self.take_any(_EXPLAIN_WORDS):
                break
        if (self.tokens[0].key == "EXPLAIN" and self.peek(1) not in ("", ".")) or self.peek() in (
            "SELECT",
            "WITH",
            "FROM",
            "(",
        ):
            self.query()
        else:
            self._subject()

    def _pragma(self) -> None:
        name = content_of(self.path()).lower()
        self.expect(name in _PRAGMAS)
        if name in PRAGMAS_ON_SOMETHING and self.take_any(("(", "=")):
            opened = self.peek(-1) == "("
            _ = self.take(NUMBER) or self.parameter() or self.path()
            self.expect(not opened or self.take(")"))

    def _setting(self) -> None:
        self.take_any(("SESSION", "LOCAL"))
        if self.take("TRANSACTION") or self.take("CHARACTERISTICS", "AS", "TRANSACTION"):
            self.skip(_TRANSACTION_WORDS)
        elif self.take("NAMES"):
            # In some other encodings a backslash can be half of a letter.
            self.expect(content_of(self.word()).lower() in ("utf8", "utf8mb4"))
        elif self.take("NOCOUNT") or self.take("STATISTICS", "IO") or self.take("STATISTICS", "TIME"):
            self.expect(self.take_any(("ON", "OFF")))
        elif self.take("TIME", "ZONE"):
            self.word()
        elif self.peek() == VARIABLE and not self.tokens[self.at].text.startswith("@@"):
            self.expression()
        else:
            is_path = self.peek() == "SEARCH_PATH"
            self.expect(self.take_any(_HARMLESS_SETTINGS) and self.take_any(("=", "TO")))
            # After a comma MySQL would set another variable.
            self.several(self.word) if is_path else self.operand()

    def _declared(self) -> None:
        _ = self.take(VARIABLE) or self.word()
        self.take("AS")
        self.data_type()
        if self.take_any(("=", "DEFAULT")):
            self.expression()

    def _copied(self) -> None:
        if self.peek() != "(":
            self.path()
        if self.peek() == "(":
            self.group()
        self.need("TO", "STDOUT")
        self.skip(names("WITH CSV HEADER"))
        if self.peek() == "(":
            self.columns()
