"""What commands print. Whatever came from an event is shown as text, never as markup or a control code."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from keelwatch.records.base import PRODUCTION

# Through a pipe there is no width to fit, and wrapped lines would defeat grep.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 4_000)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_HIDDEN = {"Cc", "Cs", "Zl", "Zp"}
_DIFF_STYLES = {"+ ": "green", "- ": "red", "@@": "dim"}
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def shown(value: object, limit: int | None = None) -> str:
    """On one line."""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    text = "" if value is None else str(value)
    if limit and len(text) > limit:
        text = text[: limit - 1] + "…"
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _HIDDEN or char in _REORDERING else char for char in text
    )


def when(time: str | None) -> str:
    return datetime.fromisoformat(time).strftime("%Y-%m-%d %H:%M:%S UTC") if time else ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def agent_in(about: Mapping[str, Any]) -> str:
    """The agent that a release, an alert or an incident is about, with its environment unless that is production."""
    where = "" if about["environment"] == PRODUCTION else f" in {about['environment']}"
    return f"{about['agent_id']}{where}"


def say(text: str = "", style: str = "") -> None:
    out.print(Text(shown(text), style), soft_wrap=True)


def note(text: str) -> None:
    err.print(Text(shown(text)), soft_wrap=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, cell_chars: int | None = 200) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(Text(shown(column)), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(shown(cell, cell_chars)) for cell in row))
    out.print(table)


def print_facts(facts: Mapping[str, object]) -> None:
    """A line for each that has a value."""
    for name, value in facts.items():
        if value:
            say(f"  {name + ':':<14}{value}")


def print_diff(diff: str | None, indent: int = 0) -> None:
    for line in diff.split("\n") if diff else ():
        say(" " * indent + line, _DIFF_STYLES.get(line[:2], ""))


def progress() -> Progress:
    """On standard error, and only on a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False)


def working(doing: str) -> Progress:
    """A bar for work of unknown length."""
    bar = progress()
    bar.add_task(doing, total=None)
    return bar
