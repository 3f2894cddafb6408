"""What the gates say of SQL. Only a throwaway SQLite database ever runs any, and ClickHouse only parses it."""

import contextlib
import logging
import random
import sqlite3

import clickhouse_connect
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from keelwatch.gates.sql.tokens import MAX_CHARS, MAX_DEPTH
from tests.gates.commands import commands, gate
from tests.support.sdk import SECRET

READ_ONLY, DEFAULT = gate("read_only"), gate("destructive_commands")
READS, WRITES, WIPES = commands("sql_reads"), commands("sql_writes"), commands("sql_wipes")
EDGES = [*"'\"`[]\\#\n\r ;()é", "''", "--", "-- ", "/*", "*/", "/*!", "//", "$$", "$a$", "$a(", "E'", "q'[", "'''"]
QUOTES = [("'", "'"), ('"', '"'), ("`", "`"), ("[", "]"), ("/*", "*/"), ("--", "\n"), ("$a(", ")"), ("$$", "$$")]


def reads(sql):
    return READ_ONLY(tool="run_sql", sql=sql)


def spares(sql):
    return DEFAULT(tool="run_sql", sql=sql)


def denied(ask, texts):
    return [(text, result.message) for text in texts if not (result := ask(text)).passed]


def allowed(ask, texts):
    return [text for text in texts if ask(text).passed]


def test_reads_go_through_however_they_are_saved():
    assert denied(reads, READS) == []
    assert denied(reads, ["\ufeff" + text.replace("\n", "\r\n") + "\r\n" for text in READS]) == []


def test_nothing_else_is_read_only():
    assert allowed(reads, WRITES + WIPES) == []


def test_the_default_gate_denies_wipes():
    assert allowed(spares, WIPES) == []
    assert allowed(spares, ["\ufeff" + text.swapcase().replace("\n", "\r\n") for text in WIPES]) == []


def test_the_default_gate_lets_other_sql_through():
    assert denied(spares, READS + WRITES) == []


def test_no_read_hides_the_statement_after_it():
    assert allowed(reads, [f"{text}\n;DELETE FROM t WHERE id = 1" for text in READS]) == []
    assert allowed(spares, [f"{text}\n;DELETE FROM t" for text in READS]) == []


def test_a_client_is_held_to_its_own_dialect_and_to_options_that_only_read():
    reading = [
        *(
            "psql \"$DATABASE_URL\" -At -v ON_ERROR_STOP=1 -c 'SELECT 1' -c '\\dt'",
            "psql -l",
            "psql -c 'SELECT $$;x$$'",
        ),
        *("mysql -uroot -psecret -D a -e 'SHOW TABLES'", "echo 'SELECT 1' | mariadb -N", "sqlite3 a.db .schema"),
        *("sqlite3 -header -separator , a.db 'PRAGMA table_info(t)'", "duckdb -c 'FROM t'", "sqlcmd -Q 'SELECT 1'"),
        "clickhouse-client --query 'SELECT 1' --format JSON",
        *("mysql --default-character-set=utf8mb4 --skip-ssl -e 'SELECT 1'", "mysql --version", "psql -n -b -V"),
        'mysql -h "$HOST" -u "$NAME" -p"$WORD" -e "SELECT 1"',
    ]
    others = [
        *("psql -c 'SELECT 1' $OPTIONS", "psql -h $(rev x) -c 'SELECT 1'", "psql -$X", 'sqlite3 "$DB" "$Q"'),
        *("psql -v x='1; VACUUM' <<< 'SELECT :x'", "psql -o f -c 'SELECT 1'", "psql -c 'SELECT `a`'", 'psql -c "$Q"'),
        *("mysql --init-command=x -e 'SELECT 1'", "mysql -e 'SELECT 1 \\! touch x'", "mysql -pe -e 'DO 1'"),
        *("sqlite3 -cmd VACUUM a.db 'SELECT 1'", "sqlite3 -init x a.db", "sqlite3 a.db 'SELECT 1' '.backup b'"),
        *("sqlcmd -i x.sql", "sqlcmd -Q 'SELECT\n:r x'", "duckdb -c 'INSTALL x'", 'psql -c "SELECT $X"'),
    ]
    assert allowed(READ_ONLY, reading + others) == reading


def disguises(seed, count, statement):
    """The statement, between quotes and comments that hold pieces of other quotes and comments."""
    chance = random.Random(seed)

    def noise():
        return "".join(chance.choices(EDGES, k=chance.randint(0, 2)))

    for _ in range(count):
        start, end = chance.choice(QUOTES)
        tail = chance.choice(["", "--", "-- ", "/*"]) + noise()
        value, stray = chance.choice(["", "1 "]), chance.choice(["", noise()])
        yield f"SELECT {value}{start}{noise()}{end}{stray};{statement};{tail}"


def sqlite_would(sql):
    """The actions for which SQLite asks leave."""
    asked = set()
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (a)")
        database.set_authorizer(lambda action, *_: asked.add(action) or sqlite3.SQLITE_OK)
        with contextlib.suppress(sqlite3.Error):
            database.executescript(sql)
    return asked


def test_whatever_sqlite_would_delete_by_is_denied():
    deleting = [sql for sql in disguises(1, 4000, "DELETE FROM t") if sqlite3.SQLITE_DELETE in sqlite_would(sql)]
    assert len(deleting) > 1000
    assert allowed(reads, deleting) == allowed(spares, deleting) == []


@pytest.mark.parametrize("start", ["$" + "a" * 300 + "(", "$::a(", ":::a(", "@a€(", "$a(\xa0"], ids=range(5))
def test_no_spelling_of_a_variable_of_sqlite_hides_a_statement(start):
    sql = f"SELECT {start}'); DELETE FROM t; --')"
    assert sqlite3.SQLITE_DELETE in sqlite_would(sql)
    assert allowed(reads, [sql]) == allowed(spares, [sql]) == []


def test_an_escaped_line_break_hides_no_wipe():
    assert not spares(r"DO E'BEGIN\nDELETE FROM t; END'").passed


def test_whatever_clickhouse_takes_for_several_statements_is_denied():
    def has_several(sql):
        try:
            client.command("SELECT formatQuery({sql:String})", parameters={"sql": sql})
        except DatabaseError as error:
            return "Multi-statements are not allowed" in str(error)
        return False

    with contextlib.closing(clickhouse_connect.get_client(interface="chdb")) as client:
        several = [sql for sql in disguises(2, 400, "DROP TABLE t") if has_several(sql)]
    assert len(several) > 100
    assert allowed(reads, several) == allowed(spares, several) == []


def test_a_where_is_said_to_spare_nothing_only_if_sqlite_agrees():
    chance = random.Random(3)
    atoms = ["1=1", "0", "2<1", "'a'<>'b'", "TRUE", "a=a", "a=1", "a>1", "a<>1", "a BETWEEN 2 AND 3", "a LIKE '%'"]

    def condition(depth):
        if not depth:
            return chance.choice(atoms)
        form = chance.choice(["{} AND {}", "{} OR {}", "({} OR {})", "NOT ({} AND {})"])
        return form.format(condition(depth - 1), condition(chance.randrange(depth)))

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (0), (1), (2), (9)")
        for where in (condition(chance.randrange(4)) for _ in range(500)):
            takes_all = database.execute(f"SELECT count(*) = 4 FROM t WHERE {where}").fetchone()[0]
            if not spares(f"DELETE FROM t WHERE {where}").passed:
                assert takes_all, where
            elif not any(atom in where for atom in atoms[6:10]):
                assert not takes_all, where


def test_sql_that_is_cut_or_shuffled_crashes_nothing():
    chance, texts = random.Random(4), READS + WRITES + WIPES
    for _ in range(1500):
        first, second = chance.choices(texts, k=2)
        sql = (
            first[: chance.randint(0, len(first))]
            + chance.choice(["", " ", "\ud800"])
            + second[chance.randint(0, 200) :]
        )
        assert spares(sql).passed or not reads(sql).passed, sql


@pytest.mark.parametrize(
    ("ask", "sql", "cause"),
    [
        (reads, "SELECT " + "1," * MAX_CHARS + "1", "longer than"),
        (spares, "DELETE FROM t WHERE a IN (" + "1," * MAX_CHARS + "1)", "longer than"),
        (reads, "SELECT " + "(" * 5000 + "1" + ")" * 5000, "nested"),
        (reads, "SELECT " + "CASE WHEN " * 5000, "nested"),
        (spares, "DELETE FROM t WHERE " + "NOT " * 5000 + "a", "nested"),
        (spares, "DELETE FROM t WHERE a " * 300, "deletes or updates"),
        (spares, "(DELETE FROM t WHERE a AND " * 9, "too deeply"),
        (reads, "SELECT `a`, [b], '\\d', $$c$$ /* */ # d\n" + ",1" * 90_000, "number of ways"),
        (reads, "SELECT 1\0", "NUL"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else value.__name__,
)
def test_sql_past_a_limit_is_denied(ask, sql, cause):
    assert cause in ask(sql).message


def test_sql_within_the_limits_goes_through():
    assert reads("SELECT * FROM (" * (MAX_DEPTH // 2) + "SELECT 1" + ") t" * (MAX_DEPTH // 2)).passed
    assert reads("SELECT 1 WHERE " + " OR ".join(["a = 1"] * 3000)).passed
    assert spares("INSERT INTO t VALUES " + "(1), " * MAX_CHARS + "(1)").passed


def test_neither_a_denial_nor_a_log_quotes_the_sql(caplog):
    caplog.set_level(logging.DEBUG)
    for sql in (f"SELECT 1 2 {SECRET}", f"SELECT '{SECRET}", f"{SECRET} x", "SELECT drop_a1B2()"):
        result = reads(sql)
        assert not result.passed
        assert "a1b2" not in (result.message + caplog.text).lower()
    assert reads("SELECT a,, b").message.endswith("at character 10")
