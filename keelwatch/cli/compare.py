"""`keelwatch compare`: the gate that tells whether a candidate answers as the approved release does."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from keelwatch.cli.compare_endpoint import CandidateRun, candidate_options
from keelwatch.cli.compare_output import as_markdown, as_text
from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import EXISTING_FILE, json_option
from keelwatch.cli.output import note
from keelwatch.cli.reading import encoding_option, map_option
from keelwatch.compare.answers import AnswerSet, answers_in, read_events
from keelwatch.compare.report import EXIT_STATUS
from keelwatch.compare.verdict import compare_answers
from keelwatch.producers.files import ReadOptions
from keelwatch.records.event import Event
from keelwatch.records.masking import Masker

NAMED_ROWS = 20


@click.command()
@click.argument("approved", required=False, type=EXISTING_FILE)
@click.argument("candidate", required=False, type=EXISTING_FILE)
@click.option("--agent", metavar="ID", help="Whose history to draw from. In files, other agents' rows are passed over.")
@map_option
@encoding_option
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@candidate_options
@with_target
def compare(
    target: Target,
    approved: Path | None,
    candidate: Path | None,
    agent: str | None,
    columns: dict[str, str],
    encoding: str,
    as_json: bool,
    markdown: bool,
    **asking: Any,
) -> None:
    """Tell whether CANDIDATE answers the same requests as APPROVED does, and how it differs.

    Both are files of requests and answers, in any format that `replay` reads. They need no store and no
    agent id. With --endpoint, a candidate is asked the requests in APPROVED, or some from an agent's
    history. No tool is run, and nothing is stored.

    The exit status is 0 if no change is shown, 1 if it changed, and 2 if that cannot be told.

    \b
    keelwatch compare approved.jsonl candidate.jsonl --markdown
    keelwatch compare --agent support-bot --endpoint http://localhost:8000/v1 --model my-model
    """
    _check_usage(approved, candidate, agent, asking)
    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, not both")
    masker, options = Masker(target.settings.masking), ReadOptions(agent, columns, encoding)
    try:
        if approved and candidate:
            sides = [AnswerSet(str(approved)), AnswerSet(str(candidate))]
            for path, side in zip((approved, candidate), sides, strict=True):
                side.answers = answers_in(_read(path, options, masker, side))
        elif approved:
            side = AnswerSet(str(approved))
            sides = CandidateRun(masker, **asking).on_rows(list(_read(approved, options, masker, side)), side)
        else:
            sides = CandidateRun(masker, **asking).on_history(target, agent)
        report = compare_answers(*sides)
    except KeyboardInterrupt:
        # Click's own status would be 1, which says that the candidate changed.
        sys.exit(EXIT_STATUS["cannot_tell"])
    _print(json.dumps(asdict(report), indent=2) if as_json else as_markdown(report) if markdown else as_text(report))
    sys.exit(EXIT_STATUS[report.verdict])


def _check_usage(approved: Path | None, candidate: Path | None, agent: str | None, asking: dict[str, Any]) -> None:
    context = click.get_current_context()
    given = [
        option.opts[0]
        for option in context.command.params
        if option.name in asking and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE
    ]
    if candidate and given:
        raise click.UsageError(f"{given[0]} is for asking a candidate, and CANDIDATE holds its answers already")
    if not candidate and not (asking["endpoint"] and (approved or agent)):
        raise click.UsageError("give APPROVED and CANDIDATE, or --endpoint with APPROVED or with --agent")
    if approved and asking["version"]:
        raise click.UsageError("--version chooses from an agent's history, and not from a file")


def _read(path: Path, options: ReadOptions, masker: Masker, side: AnswerSet) -> Iterator[tuple[str, Event]]:
    """Names the bad rows once all is read."""

    def tell(notice: str) -> None:
        # The reader goes on to say what `replay` does with such rows.
        note(f"{path}: {notice.partition(': they are sealed')[0]}")

    yield from read_events(path, replace(options, tell=tell), masker, side)
    for row in side.bad_rows[:NAMED_ROWS]:
        note(row)
    if len(side.bad_rows) > NAMED_ROWS:
        note(f"{side.name}: {len(side.bad_rows) - NAMED_ROWS:,} more rows could not be read")
    if 0 < len(side.bad_rows) == side.rows:
        note("If the texts are under other names, give --map request=COLUMN --map response=COLUMN.")


def _print(text: str) -> None:
    """A reader that stops early, as `head` does, must not turn a pass into status 1."""
    try:
        click.echo(text)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
