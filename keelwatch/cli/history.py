"""The commands that read the history: `sql`, `rejected` and `verify`."""

import sys
from typing import Any

import click

from keelwatch.cli.connect import Target, json_option, with_target
from keelwatch.cli.output import counted, note, print_json, print_table, progress, say, when
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.producers.api import Api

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


@click.command()
@json_option
@with_target
def verify(target: Target, as_json: bool) -> None:
    """Check every entry of the ledger, and that the tables you query agree with it. Exit 1 on tampering."""
    with target.connect() as api:
        result = run_verify(api)
    if as_json:
        print_json(
            {
                "ok": not result["problems"],
                **{k: result[k] for k in ("entries", "chains", "problems", "unanchored")},
            }
        )
    else:
        print_verification(result)
    sys.exit(1 if result["problems"] else 0)


def run_verify(api: Api) -> dict[str, Any]:
    with progress() as bar:
        task = bar.add_task("Verifying", total=None)
        for state in api.lines("/v1/verify"):
            if "error" in state:
                raise UnavailableError(f"the ledger could not be read: {state['error']}")
            if state["done"]:
                return dict(state)
            bar.update(task, total=state["total"], completed=state["entries"])
    raise UnavailableError("the server stopped before it had verified the ledger")


def print_verification(result: dict[str, Any]) -> None:
    for chain in result["unanchored"]:
        say(f"{chain}: no head is on record, so a cut tail would not show.", "yellow")
    for problem in result["problems"]:
        say(problem, "red")
    if result["problems"]:
        say("The ledger does not verify.", "bold red")
    else:
        entries, chains = counted(result["entries"], "entry", "entries"), counted(result["chains"], "chain")
        say(f"The ledger verifies: {entries} in {chains}.", "green")
