"""`history`: ready questions, and the options that say where an answer goes."""

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import FILE, json_option
from keelwatch.cli.output import counted, note, print_json, print_table
from keelwatch.client.history import FORMATS, format_of, rows_of, save_answer

TABLE_ROWS = 10_000
_LABELS = ("version", "environment", "step", "release")

Command = Callable[..., Any]


@dataclass(frozen=True)
class Output:
    """The format of an answer, and the file that it goes to if not to standard output."""

    form: str
    path: Path | None

    @property
    def fetched_as(self) -> str:
        return "json" if self.form == "table" else self.form

    def give(self, answer: bytes) -> None:
        if self.path:
            save_answer(self.path, answer, self.form)
            note(f"Wrote {self.path}.")
        elif self.form == "table":
            result = json.loads(answer)
            rows = result["rows"]
            print_table(result["columns"], rows[:TABLE_ROWS])
            cut = f", of which {TABLE_ROWS:,} are shown; any other format gives all"
            note(counted(len(rows), "row") + cut * (len(rows) > TABLE_ROWS))
        elif self.form == "json":
            print_json(rows_of(json.loads(answer)))
        else:
            click.echo(answer, nl=False)


def with_output(command: Command) -> Command:
    @click.option("--format", "form", type=click.Choice(["table", *FORMATS]), help="Default: table, or by --out.")
    @json_option
    @click.option("--out", type=FILE, help="Write to this file.")
    @functools.wraps(command)
    def run(*arguments: Any, form: str | None, as_json: bool, out: Path | None, **options: Any) -> Any:
        if as_json and form not in (None, "json"):
            raise click.UsageError("give --json or --format, not both")
        form = "json" if as_json else form or (format_of(out) if out else "table")
        if out and form == "table":
            raise click.UsageError("a file is written as JSON, CSV or Parquet")
        # CSV holds control codes as users wrote them, and a terminal would obey those.
        if form in ("csv", "parquet") and not out and sys.stdout.isatty():
            raise click.UsageError(f"{form} is not for a terminal: add --out FILE, or a pipe")
        return command(*arguments, output=Output(form, out), **options)

    return run


@click.group()
def history() -> None:
    """Ask a ready question of the history of your key's tenant.

    A question is about production, unless it names another environment. A time is a date, an ISO 8601 time, or
    an age such as 30m, 12h, 7d or 2w. `keelwatch sql` asks anything else.
    """


def _question(described: Command) -> click.Command:
    """The function gives the question's name and help, and its options are the question's parameters."""

    @functools.wraps(described)
    def ask(target: Target, output: Output, **parameters: Any) -> None:
        with target.connect() as api:
            answer = api.download(f"/v1/history/{described.__name__}", format=output.fetched_as, **parameters)
        output.give(answer)

    return history.command()(with_output(with_target(ask)))


def _period(command: Command) -> Command:
    since = click.option("--since", metavar="TIME", help="From this time on.")
    return since(click.option("--until", metavar="TIME", help="Before this time.")(command))


def _selection(command: Command) -> Command:
    for option in (
        click.option("--release", metavar="RELEASE", help="Only this release: its id or, with an agent, its number."),
        click.option("--step", metavar="NAME", help="Only this step."),
        click.option("--version", metavar="NAME", help="Only events with this version."),
        click.option("--all-environments", is_flag=True, default=None, help="Every environment, together."),
        click.option("--environment", metavar="NAME", help="Default: production."),
    ):
        command = option(command)
    return command


_per = click.option("--per", type=click.Choice(["minute", "hour", "day", "week", "month"]), help="Default: hour.")
_split = click.option("--by", type=click.Choice(_LABELS), help="Split each row by this.")
_agent = click.option("--agent", "agent_id", metavar="AGENT", help="Only this agent.")


@_question
@click.argument("agent_id", metavar="AGENT")
@_per
@_split
@_selection
@_period
def drift() -> None:
    """An agent's scores over time."""


@_question
@click.argument("agent_id", metavar="AGENT")
@_per
@_split
@_selection
@_period
def health() -> None:
    """The faults, latency and tokens of an agent's model calls over time."""


@_question
@click.option("--limit", type=int, help="How many agents. Default: 20.")
@_split
@_selection
@_period
def drifting() -> None:
    """The agents whose latest scores are highest."""


@_question
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--by", type=click.Choice(["model", "kernel", *_LABELS]), help="Default: model.")
@_agent
@_selection
@_period
def compare() -> None:
    """Models, kernels, versions, environments, steps or releases, side by side.

    With no NAME, all of them. A kernel is named as finance, finance@1.0.0, or by its whole label, and a release by
    its number or id.

    \b
    keelwatch history compare --by version 1.4.0 1.5.0 --agent support-bot
    """


@_question
@click.argument("incident_id", metavar="INCIDENT")
@click.option("--limit", type=int, help="How many events at most. Default: 1,000.")
def incident() -> None:
    """The events behind an incident. INCIDENT is its id, or the start of that."""


@_question
@click.argument("conversation_id", metavar="CONVERSATION")
@_agent
@_selection
def conversation() -> None:
    """A conversation's exchanges and tool calls, in order."""


@_question
@click.option("--by", type=click.Choice(["day", "month", "agent_id", "judge", *_LABELS]), help="Default: day.")
@_agent
@_selection
@_period
def spend() -> None:
    """The judge's tokens, for verdicts and for grading probes."""
