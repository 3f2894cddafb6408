"""`keelwatch replay`: runs files of events through the pipeline."""

import contextlib
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from keelwatch import limits
from keelwatch.cli.connect import Stall, Target, settle, with_target
from keelwatch.cli.options import EXISTING_FILE, json_option
from keelwatch.cli.output import agent_in, counted, note, print_json, print_table, progress, say, when, working
from keelwatch.cli.reading import encoding_option, map_option
from keelwatch.client.api import Api
from keelwatch.errors import SlowDownError
from keelwatch.producers.files import FileRow, History, Read, ReadOptions, read_history, read_rows

CHUNK_ROWS, CHUNK_BYTES = 2_000, 4 * limits.MIB
AHEAD = 120
"""By how many messages sending may run ahead of the stages, so that the log stays small and the progress bar true."""

NAMED_LINES = 100


@click.command()
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--agent", metavar="ID", help="The agent of rows that name none.")
@map_option
@encoding_option
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="For times that could be read two ways: a strptime format such as '%d/%m/%Y %H:%M', or excel, or epoch.",
)
@json_option
@with_target
def replay(target: Target, files: tuple[Path, ...], as_json: bool, **reading: Any) -> None:
    """Run the events in FILES through the pipeline, wait until all is sealed, and report.

    A file is JSON Lines, a JSON array, CSV, Parquet or OTLP JSON, with or without gzip. A row needs an
    agent, and a request and a response or chat messages. Columns such as prompt, input, completion,
    output and timestamp are recognised.

    Exports of Langfuse, LangSmith and Phoenix, OpenAI's batch files, ShareGPT and Claude Code's transcripts need
    no options. Name all files of an export at once: they are joined, and sent oldest first.

    A bad row is named and set aside, the rest goes on, and the exit status is 1. An event that the store
    has already counts as a duplicate, so it is safe to replay a file again.
    """
    with target.connect(create=True, calls_out=True) as api:
        run = Replay(api)
        run.send_files(files, ReadOptions(**reading))
        result = run.finish()
    if as_json:
        print_json(result)
    else:
        _print_result(result)
    sys.exit(1 if result["rejected"] else 0)


class Replay:
    """One run of rows into a store: sends them at the pace of its stages, and sums up what became of them."""

    def __init__(self, api: Api, purpose: str = "live") -> None:
        self._api, self._purpose = api, purpose
        self._path = f"/v1/replays/{secrets.token_hex(8)}"
        self._advice: set[str] = set()
        self._passed_over: Counter[str] = Counter()
        self.rejected = 0

    def send_files(self, files: Sequence[Path], options: ReadOptions | None = None) -> None:
        options = options or ReadOptions()
        tell = partial(_note_about, files[0] if len(files) == 1 else "The export")
        with progress() as bar, contextlib.closing(History(replace(options, tell=tell))) as history:
            for path in files:
                task = bar.add_task(path.name, total=path.stat().st_size or None)
                of_file = replace(options, tell=partial(_note_about, path))
                for chunk in chunks(read_rows(path, of_file, history)):
                    self.send(chunk)
                    bar.update(task, completed=chunk[-1].position)
                bar.update(task, completed=path.stat().st_size)
            task = bar.add_task("Oldest first", total=None, visible=bool(history.rows))
            for chunk in chunks(read_history(history)):
                self.send(chunk)
                bar.update(task, completed=chunk[-1].position, total=history.found)
            self._passed_over += history.passed_over

    def send(self, chunk: Sequence[Read]) -> list[str]:
        """The ids of the events that were taken."""
        receipt = self._post({"rows": [read.row._asdict() for read in chunk], "purpose": self._purpose})
        for refusal in receipt["rejected"]:
            self.rejected += 1
            row = chunk[refusal["index"]].row
            self._advice.update(_advice_on(row))
            if self.rejected <= NAMED_LINES:
                note(f"{row.place}: {refusal['reason']}")
        return [event_id for event_id in receipt["ids"] if event_id]

    def _post(self, body: object) -> Any:
        """Waits for as long as the stages are behind, or the server says so, and they make progress."""
        stall = Stall()
        while True:
            backlog, pause = self._api.get("/v1/backlog"), 0.1
            if max(backlog["messages"], backlog["unsealed"]) <= AHEAD:
                try:
                    return self._api.post(self._path, body)
                except SlowDownError:
                    pause = 1
            stall.check(backlog["done"])
            time.sleep(pause)

    def finish(self) -> dict[str, Any]:
        with working("Sealing"):
            settle(self._api)
            if self._api.post(f"{self._path}/end")["conversations"]:
                settle(self._api)
        sealed = self._api.get(self._path)
        if self.rejected:
            note(f"{counted(self.rejected, 'row')} set aside. `keelwatch rejected` lists them.")
        for advice in sorted(self._advice):
            note(advice)
        if sealed["conflicts"]:
            note(
                f"{counted(sealed['conflicts'], 'event')} reused an id with other content. Each is sealed, but "
                "only the first with an id counts. `keelwatch rejected` lists them."
            )
        if sealed["not_scored"]:
            note(
                f"{counted(sealed['not_scored'], 'event')} sealed but not scored, because the agent has later events "
                "(or see `keelwatch rejected`). To test an old log, give it an agent id of its own."
            )
        alerts = sealed.pop("alerts")
        return {
            "events": sealed["events"],
            "rejected": self.rejected,
            "duplicates": sealed["duplicates"] + sealed["conflicts"],
            "conflicts": sealed["conflicts"],
            "passed_over": self._passed_over.total(),
            "passed_over_kinds": dict(self._passed_over.most_common()),
            "alerts": [alert for alert in alerts if alert["state"] == "opened"],
            "resolved": [alert for alert in alerts if alert["state"] == "resolved"],
            "release_reports": sealed["release_reports"],
        }


def _advice_on(rejected: FileRow) -> Iterator[str]:
    if rejected.fault or not isinstance(event := rejected.content, dict):
        return
    if "agent_id" not in event:
        yield "Rows name no agent: give --agent ID, or --map agent_id=COLUMN."
    elif any(isinstance(event.get(half), dict | list) for half in ("request", "response")):
        yield (
            "A request or response is neither a text nor messages. Lead to its text with dots: "
            "--map response=output.text."
        )
    elif not ({"request", "response"} <= event.keys() or event.keys() & {"messages", "tool_calls", "tool_use"}):
        yield "If the texts are under other names, give --map request=COLUMN --map response=COLUMN."


def _note_about(path: Path | str, text: str) -> None:
    note(f"{path}: {text}")


def chunks(reads: Iterable[Read]) -> Iterator[list[Read]]:
    chunk: list[Read] = []
    size = 0
    for read in reads:
        chunk.append(read)
        size += read.size
        if len(chunk) >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _print_result(result: dict[str, Any]) -> None:
    say(
        f"{counted(result['events'], 'new event')} sealed, {counted(result['duplicates'], 'duplicate')}, "
        f"{result['rejected']:,} rejected, {counted(len(result['alerts']), 'alert')}."
    )
    if result["passed_over"]:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in result["passed_over_kinds"].items())
        say(f"{result['passed_over']:,} passed over: {listed}.")
    if result["alerts"]:
        ended = {alert["incident"] for alert in result["resolved"]}
        say()
        rows = (_alert_row(alert, alert["incident"] in ended) for alert in result["alerts"])
        print_table(("Agent", "Alert", "Began", "Raised by", "What changed"), rows, cell_chars=None)
        say()
        kinds = {alert["kind"] for alert in result["alerts"]}
        if kinds != {"hijacked"}:
            say("`keelwatch report AGENT` shows answers from before and after, and the diff of an unapproved change.")
        if "hijacked" in kinds:
            say('`keelwatch sql "SELECT * FROM hijacks"` shows each hijacked call beside the passage that it follows.')
    if reports := result["release_reports"]:
        say()
        print_table(("Agent", "Release", "Step", "Version", "Report"), map(_report_row, reports), cell_chars=None)
        say()
        say("These releases were planned, and page nobody. `keelwatch releases AGENT NUMBER` shows one.")


def _report_row(report: dict[str, Any]) -> tuple[object, ...]:
    return agent_in(report), report["number"], report["step"], report["version"], report["summary"]


def _alert_row(alert: dict[str, Any], resolved: bool) -> tuple[str, ...]:
    kind = alert["kind"] + " (resolved)" * resolved
    began = when(alert["began"]) + f", event {alert['began_id']}" * bool(alert["began_id"])
    return agent_in(alert) or "(several)", kind, began, f"event {alert['event_id']}", alert["summary"]
