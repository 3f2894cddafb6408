"""The commands that read the history: `sql` and `rejected`."""

import click

from keelwatch.cli.connect import Target, json_option, with_target
from keelwatch.cli.output import counted, note, print_json, print_table, say, when
from keelwatch.errors import BadInputError

TABLE_ROWS = 10_000


@click.command()
@click.argument("query")
@json_option
@with_target
def sql(target: Target, query: str, as_json: bool) -> None:
    """Run one read-only QUERY, in ClickHouse's SQL.

    The views are interactions (a row for each event), alerts, verdicts, probe_runs, findings and
    rejected. `DESCRIBE interactions` lists a view's columns. The table shortens long values; --json
    prints them whole.

    \b
    keelwatch sql "SELECT agent_id, count(), avg(score) FROM interactions GROUP BY agent_id"
    """
    with target.connect() as api:
        result = api.post("/v1/sql", {"query": query})
    columns, rows = result["columns"], result["rows"]
    if not as_json:
        print_table(columns, rows[:TABLE_ROWS])
        note(
            counted(len(rows), "row")
            + f", of which {TABLE_ROWS:,} are shown; --json gives all" * (len(rows) > TABLE_ROWS)
        )
    elif len(set(columns)) < len(columns):
        raise BadInputError("two columns have the same name; tell them apart with AS")
    else:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])


@click.command()
@click.option("--last", default=100, show_default=True, type=click.IntRange(1, 10_000), help="How many to list.")
@json_option
@with_target
def rejected(target: Target, last: int, as_json: bool) -> None:
    """List input that was set aside, newest first, with its place and the reason."""
    with target.connect() as api:
        rows = api.get("/v1/rejected", last=last)
    if as_json:
        print_json(rows)
    elif rows:
        cells = ((when(row["received"]), row["place"], row["reason"], row["input"][:80]) for row in rows)
        print_table(("Received", "Place", "Reason", "Input"), cells, cell_chars=None)
    else:
        say("Nothing was set aside.")
