"""The half of `keelwatch compare` that gets its answers from a candidate's endpoint."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from pydantic import SecretStr, ValidationError

from keelwatch.cli.connect import Target
from keelwatch.cli.inputs import read_text
from keelwatch.cli.options import EXISTING_FILE, FOLDER
from keelwatch.cli.output import counted, note, progress
from keelwatch.compare.answers import AnswerSet, answers_in, digest
from keelwatch.compare.candidate import ask_candidate
from keelwatch.compare.chat import CandidateChanges, as_functions, can_be_asked_again
from keelwatch.compare.verdict import FEWEST_PAIRS
from keelwatch.divergence.llm import ChatClient
from keelwatch.endpoints import Endpoint
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.records.event import Event, explain
from keelwatch.records.masking import Masker
from keelwatch.records.parts import Json
from keelwatch.records.plain import encodable, parse_json

KEY_VARIABLE = "KEELWATCH_CANDIDATE_KEY"

_OWN_FIELDS = ("model", "messages", "tools", "stream")


def _parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> Json:
    parameters = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not (name and equals) or name in _OWN_FIELDS:
            raise click.BadParameter(f"it takes NAME=VALUE, for any field but {', '.join(_OWN_FIELDS)}")
        try:
            parameters[name] = parse_json(value)
        except BadInputError as error:
            if value.startswith(("{", "[")):
                raise click.BadParameter(f"{name} is {error}") from None
            parameters[name] = value
    return parameters


_OPTIONS = (
    click.option(
        "--endpoint", metavar="URL", help=f"The candidate: OpenAI-compatible, with its key in {KEY_VARIABLE}."
    ),
    click.option("--model", metavar="NAME", help="The candidate's model. Default: the one that answered."),
    click.option(
        "--system-prompt", type=EXISTING_FILE, help="The candidate's system prompt. Default: the recorded one."
    ),
    click.option("--tools", type=EXISTING_FILE, help="The candidate's tools, as a JSON list. Default: those recorded."),
    click.option(
        "--param",
        "parameters",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_parameters,
        help="Another field of each request, such as temperature=0.2. May be repeated.",
    ),
    click.option("--version", metavar="LABEL", help="Draw from this version. Default: the latest approved release."),
    click.option("--step", metavar="NAME", help="Draw from this step alone."),
    click.option(
        "--requests", default=100, show_default=True, type=click.IntRange(FEWEST_PAIRS, 1_000), help="To ask."
    ),
    click.option("--concurrency", default=4, show_default=True, type=click.IntRange(1, 64), help="Calls at once."),
    click.option("--timeout", default=120, show_default=True, type=click.IntRange(1, 3_600), help="Seconds a call."),
    click.option("--save", type=FOLDER, metavar="DIR", help="Write approved.jsonl and candidate.jsonl there."),
)


def candidate_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass
class CandidateRun:
    """One run of recorded requests against a candidate, as the command's options describe it."""

    masker: Masker
    endpoint: str
    model: str | None
    system_prompt: Path | None
    tools: Path | None
    parameters: Json
    version: str | None
    step: str | None
    requests: int
    concurrency: int
    timeout: int
    save: Path | None

    def __post_init__(self) -> None:
        prompt = _text_of(self.system_prompt).strip() if self.system_prompt else None
        tools = _tools_in(self.tools) if self.tools else None
        self._changes = CandidateChanges(self.model, prompt, tools, self.parameters)
        key = SecretStr(os.environ.get(KEY_VARIABLE, ""))
        try:
            where = Endpoint(base_url=self.endpoint, model="the candidate", api_key=key, timeout=self.timeout)
        except ValidationError as error:
            cause = explain(error).replace("base_url:", "--endpoint").replace("api_key", KEY_VARIABLE)
            raise ConfigError(cause) from None
        try:
            self._client = ChatClient(where)
        except ConfigError as error:
            raise ConfigError(str(error).replace("an api_key", KEY_VARIABLE)) from None

    def on_history(self, target: Target, agent: str | None) -> list[AnswerSet]:
        drawn = target.get("/v1/sample", agent_id=agent, count=self.requests, version=self.version, step=self.step)
        if len(drawn) < FEWEST_PAIRS:
            raise BadInputError(
                f"the history has {counted(len(drawn), 'different request')} of {agent!r} to draw, and it takes "
                f"{FEWEST_PAIRS}. Only production counts, on the latest approved release unless --version names "
                "another. `keelwatch releases AGENT` lists the versions and steps"
            )
        events = [(f"event {event['id']}", Event.parse(self.masker.mask(event))) for event in drawn]
        return self._ask(events, AnswerSet(f"the history of {agent}", rows=len(events)))

    def on_rows(self, rows: list[tuple[str, Event]], side: AnswerSet) -> list[AnswerSet]:
        if side.fault:
            raise BadInputError(side.fault)
        rows = [row for row in rows if self.step in (None, row[1].step)]
        return self._ask(sorted(rows, key=lambda row: digest(row[1].request, row[1].response, row[1].messages)), side)

    def _ask(self, rows: list[tuple[str, Event]], approved: AnswerSet) -> list[AnswerSet]:
        whole = [row for row in rows if can_be_asked_again(row[1])]
        if len(whole) < len(rows):
            note(f"{counted(len(rows) - len(whole), 'request')} left out, for media or a text that is not recorded.")
        if len(whole) > self.requests:
            note(f"{self.requests:,} of {len(whole):,} requests are asked. --requests changes that.")
        rows = whole[: self.requests]
        approved.answers, events = answers_in(rows), [event for _, event in rows]
        if len(rows) < FEWEST_PAIRS:
            raise BadInputError(f"it takes {FEWEST_PAIRS} requests that can be asked again, and there are {len(rows)}")
        if len(steps := sorted({event.step or "" for event in events})) > 1 and (self.system_prompt or self.tools):
            raise BadInputError(
                f"the requests are of several steps ({', '.join(map(ascii, steps[:10]))}), and one prompt or set of "
                "tools would replace those of all. Name one with --step"
            )
        # Before any call is paid for, in case the folder cannot be written.
        self._write("approved.jsonl", events)
        self._write("candidate.jsonl", [])
        answers = self._answers_to(events)
        self._write("candidate.jsonl", answers)
        places = (f"answer {number}" for number in range(1, len(answers) + 1))
        name = self.masker.text(self.endpoint.partition("?")[0])
        return [approved, AnswerSet(name, answers_in(zip(places, answers, strict=True)), rows=len(answers))]

    def _answers_to(self, events: Sequence[Event]) -> list[Event]:
        with progress() as bar:
            task = bar.add_task("Asking the candidate", total=len(events))
            answers = ask_candidate(
                events,
                self._client,
                self._changes,
                self.masker,
                concurrency=self.concurrency,
                on_answer=lambda: bar.advance(task),
            )
        for error, count in Counter(answer.error for answer in answers if answer.error).most_common():
            note(f"{counted(count, 'request')}: {error}")
        if self._client.refuses_temperature:
            note("The candidate refused a temperature, so it was asked without one.")
        return answers

    def _write(self, name: str, events: Sequence[Event]) -> None:
        if not self.save:
            return
        lines = (
            json.dumps(event.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False) for event in events
        )
        try:
            self.save.mkdir(parents=True, exist_ok=True)
            # They hold what users wrote.
            (self.save / name).touch(0o600)
            (self.save / name).write_text("".join(f"{encodable(line)}\n" for line in lines), "utf-8")
        except OSError as error:
            raise ConfigError(f"{self.save / name}: {error.strerror}") from None


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        return read_text(file, str(path), mebibytes=4)


def _tools_in(path: Path) -> list[Json]:
    text = _text_of(path)
    try:
        tools = parse_json(text)
    except BadInputError as error:
        raise BadInputError(f"{path} is {error}") from None
    tools = tools.get("tools") if isinstance(tools, dict) else tools
    if not isinstance(tools, list) or not all(isinstance(tool, dict) and as_functions([tool]) for tool in tools):
        raise BadInputError(f"{path} must be a list of functions with names, as in an OpenAI request's `tools`")
    return tools
