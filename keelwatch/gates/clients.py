"""What a database's client is sent on its command line, and whether that only reads or wipes something."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import CommandOptions, Run
from keelwatch.gates.shell.syntax import UnclearError


class ClientOptions(NamedTuple):
    """The options with which a client only reads. Others may run a file, write one, or define what a query holds."""

    dialect: str
    queries: str
    valued: str
    flags: str


_MYSQL = ClientOptions(
    "mysql",
    "-e --execute",
    "-h -u -P -D -S --host --user --port --database --socket --protocol",
    "-p -B -N -s -t -E -r -v -H -X -A --password --batch --skip-column-names --silent --table --vertical --raw --html "
    "--xml --verbose --ssl-mode --ssl-ca --login-path --safe-updates --connect-timeout --default-character-set "
    "--ssl --ssl-cert --ssl-key --skip-ssl --column-names --no-defaults --no-auto-rehash -C --compress -n --unbuffered "
    "-q --quick -c --comments --show-warnings -V --version --help",
)
_SQLITE_FLAGS = (
    "-readonly -header -noheader -column -json -csv -line -list -table -box -markdown -html -quote -tabs -batch -bail "
    "-echo -version"
)
READING_CLIENTS = {
    "psql": ClientOptions(
        "postgres",
        "-c --command",
        "-h -U -d -p -F -R -P -v --set --host --username --dbname --port --field-separator --pset",
        "-A -t -x -q -X -w -W -l -H -a -e -E -z -0 -1 --csv --no-align --tuples-only --expanded --quiet --no-psqlrc "
        "--no-password --list --html --single-transaction -V --version --help -n --no-readline -b --echo-errors "
        "--echo-all --echo-queries --echo-hidden --password --record-separator",
    ),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite3": ClientOptions("sqlite", "-cmd", "-separator -nullvalue", _SQLITE_FLAGS),
    "duckdb": ClientOptions("duckdb", "-c -s -cmd", "-separator -nullvalue", _SQLITE_FLAGS),
    "clickhouse-client": ClientOptions(
        "clickhouse",
        "-q --query",
        "-h -u -d -f --host --port --user --password --database --format",
        "-s -m -n -t --secure --multiline --multiquery --time",
    ),
    "sqlcmd": ClientOptions("tsql", "-Q -q", "-S -U -P -d -h -s -w -l -t", "-E -C -N -W -b -G -I"),
}
_QUERY_OPTION = re.compile(
    r"(-[A-Za-z]{0,20}?[ceqQ]|--(?:command|execute|query|query-string|sql|statement))(?:=|(?=[A-Za-z]+\s)|\Z)"
)


def harm_sent_by(run: Run) -> str | None:
    """Raises UnclearError or UnreadableSqlError."""
    # A query in a program's code is told as a guessed run of psql, whatever the database.
    client = None if run.guessed else READING_CLIENTS.get(run.name)
    for text in _sent_by(run):
        if len(text.split(maxsplit=1)) > 1 or "/*" in text or '"' in text:
            from keelwatch.gates.sql.wipes import harm_in

            if harm := harm_in(text, client and client.dialect):
                return harm
    return None


def client_only_reads(run: Run) -> bool:
    from keelwatch.gates.sql.reads import why_not_read_only

    client, args = READING_CLIENTS[run.name], list(run.args)
    taken = f"{client.queries} {client.valued}"
    known = f"{taken} {client.flags}".split()
    if is_embedded := client.dialect in ("sqlite", "duckdb"):
        # Their long options have one dash or two.
        args = [re.sub("^-(?=[a-z])", "--", word) for word in args]
        taken, known = re.sub("-(?=[a-z])", "--", taken), [f"-{name}" for name in known]
    elif client is _MYSQL:
        args = ["-p" if word.startswith("-p") else word for word in args]
    options = CommandOptions(args, taken)
    # A variable is taken for what it stands in place of: a host, a user, or, as the first word, a database.
    unplaced = options.operands[run.args[:1] == (marks.GIVEN,) :]
    if any(map(marks.may_be_option, unplaced + [value for _, value in options.given if value != marks.GIVEN])):
        return False
    wanted = [f"-{name}" if is_embedded else name for name in client.queries.split()]
    queries = [value for name, value in options.given if name in wanted] + [run.stdin]
    queries += options.operands[1:] if is_embedded else []
    if run.name == "sqlcmd" and any(re.search(r"(?m)^[ \t]*+[:!]|\$\(", query) for query in queries):
        return False
    is_plain = all(name in known for name, _ in options.given) and all(
        value.startswith("ON_ERROR_STOP=") for value in options.values("-v --set") if run.name == "psql"
    )
    return is_plain and not any(why_not_read_only(query, client.dialect) for query in queries)


def _sent_by(run: Run) -> Iterator[str]:
    """Every text that the client may take for SQL."""
    yield run.stdin
    is_query = False
    for index, word in enumerate(run.args):
        option = _QUERY_OPTION.match(word)
        if option and run.name == "psql" and not option[1].endswith(("c", "command")):
            option = None
        text = word[option.end() :] if option else word
        is_query |= bool(option) or (run.name.startswith(("sqlite", "duckdb")) and 0 < index == len(run.args) - 1)
        if is_query and text.strip()[:1] in (marks.DOWNLOAD, marks.MADE, marks.GIVEN) and " " not in text.strip():
            is_file = run.name.startswith(("sqlite", "duckdb")) and run.args[index - 1].startswith("-")
            if not is_file:
                raise UnclearError("the SQL comes from a variable or another program's output")
        is_query = bool(option) and not text
        yield text
