"""The commands that read the history: `sql` and `rejected`."""

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import print_json, print_table, say, when
from keelwatch.cli.questions import Output, with_output


@click.command()
@click.argument("query")
@with_output
@with_target
def sql(target: Target, query: str, output: Output) -> None:
    """Run one read-only QUERY, in ClickHouse's SQL.

    The main views are interactions (a row for each event), scores (the same without text), incidents
    and verdicts. `SHOW TABLES` lists all, and `DESCRIBE interactions` a view's columns. The table
    shortens long values; the other formats give them whole.

    \b
    keelwatch sql "SELECT agent_id, count(), avg(score) FROM scores GROUP BY agent_id"
    """
    with target.connect() as api:
        answer = api.download("/v1/sql", {"query": query, "format": output.fetched_as})
    output.give(answer)


@click.command()
@click.option("--last", default=100, show_default=True, type=click.IntRange(1, 10_000), help="How many to list.")
@json_option
@with_target
def rejected(target: Target, last: int, as_json: bool) -> None:
    """List input that was set aside, newest first, with its place and the reason."""
    rows = target.get("/v1/rejected", last=last)
    if as_json:
        print_json(rows)
    elif rows:
        cells = ((when(row["received"]), row["place"], row["reason"], row["input"][:80]) for row in rows)
        print_table(("Received", "Place", "Reason", "Input"), cells, cell_chars=None)
    else:
        say("Nothing was set aside.")
