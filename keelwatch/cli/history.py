"""The commands that read the history: `sql` and `rejected`."""

from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import counted, note, print_json, print_table, say, shown, when
from keelwatch.cli.questions import Output, with_output

_INPUT_CHARS = 80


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
@click.option("--summary", is_flag=True, help="Group by app and cause, and list the requests that were refused whole.")
@click.option("--group", metavar="ID", help="List one group of the summary, with each input in full.")
@json_option
@with_target
def rejected(target: Target, last: int, summary: bool, group: str | None, as_json: bool) -> None:
    """List input that was set aside, newest first, with its place and the reason."""
    if summary and group:
        raise click.UsageError("give --summary or --group, and not both")
    with target.connect() as api:
        found = (
            api.get("/v1/rejected/summary", last=last) if summary else api.get("/v1/rejected", last=last, group=group)
        )
        if as_json:
            print_json(found)
        elif summary:
            _print_summary(found)
        else:
            _print_inputs(found, None if group else _INPUT_CHARS)
            if refused := not group and sum(
                each["count"] for each in api.get("/v1/rejected/summary", last=1)["refused"]
            ):
                note(f"Refused whole: {counted(refused, 'request')}. --summary says why.")


def _print_inputs(rows: list[dict[str, Any]], chars: int | None) -> None:
    if not rows:
        say("Nothing was set aside.")
        return
    cells = ((when(row["received"]), row["place"], row["reason"], shown(row["input"], chars)) for row in rows)
    print_table(("Received", "Place", "Reason", "Input"), cells, cell_chars=None)
    if chars and any(len(row["input"]) > chars for row in rows):
        note("--json gives each input in full.")


def _print_summary(summary: dict[str, Any]) -> None:
    say("Input that was set aside:" if summary["set_aside"] else "Nothing was set aside.")
    if groups := summary["set_aside"]:
        cells = ((g["id"], g["count"], when(g["last"]), g["sender"], g["agent_id"], g["reason"]) for g in groups)
        print_table(("Group", "Count", "Last", "From", "Agent", "Reason"), cells, cell_chars=None)
    if summary["next"]:
        note("There are more groups. Raise --last to see them.")
    say("Requests that were refused whole:" if summary["refused"] else "No request was refused whole.")
    if groups := summary["refused"]:
        cells = ((g["status"], g["count"], when(g["last"]), g["key"], g["route"], g["reason"]) for g in groups)
        print_table(("Status", "Count", "Last", "Key", "Route", "Reason"), cells, cell_chars=None)
