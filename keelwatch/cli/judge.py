"""`keelwatch judge check`: measures a judge on labelled examples."""

import os
import sys
from pathlib import Path

import click
from pydantic import ValidationError

from keelwatch.cli.compare import NAMED_ROWS
from keelwatch.cli.compare_endpoint import KEY_VARIABLE
from keelwatch.cli.inputs import read_text
from keelwatch.cli.judge_output import print_report
from keelwatch.cli.options import EXISTING_FILE, FILE, config_option, json_option
from keelwatch.cli.output import note, print_json, progress
from keelwatch.cli.reading import encoding_option, map_option
from keelwatch.divergence.dialogue.questions import JudgeQuestion
from keelwatch.divergence.judge import LLMJudge
from keelwatch.divergence.llm import ChatClient
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.identity.catalog import Catalog
from keelwatch.judge_check.examples import QUESTIONS, ExampleDefaults, ExampleFile, read_examples
from keelwatch.judge_check.report import EXIT_STATUS, JudgeTargets, report_on
from keelwatch.judge_check.results import SavedVerdicts
from keelwatch.judge_check.run import judge_examples
from keelwatch.producers.files import ReadOptions
from keelwatch.records.event import explain
from keelwatch.records.masking import Masker
from keelwatch.settings import JudgeSettings, load_settings

_SHARE = click.FloatRange(0, 1)


@click.group()
def judge() -> None:
    """The judge is the language model that says whether an agent kept its rules."""


@judge.command("check")
@click.argument("examples", type=EXISTING_FILE)
@click.option("--ask", type=click.Choice(list(QUESTIONS)), default="answer", show_default=True, help="The question.")
@click.option("--kernel", metavar="NAME", default="default", show_default=True, help="The agent's kernel.")
@click.option("--system-prompt", type=EXISTING_FILE, help="The approved prompt. Default: each example's own.")
@click.option("--endpoint", "base_url", metavar="URL", help=f"Another judge, with its key in {KEY_VARIABLE}.")
@click.option("--provider", type=click.Choice(["openai", "anthropic"]), help="Its API. Default: openai.")
@click.option("--model", metavar="NAME", help="Default: the judge's in the settings.")
@click.option("--timeout", type=click.IntRange(1, 3_600), help="Seconds a call. Default: the judge's.")
@click.option("--concurrency", type=click.IntRange(1, 64), help="Calls at once. Default: the judge's.")
@click.option("--min-caught", type=_SHARE, default=JudgeTargets.min_caught, show_default=True, help="Of bad examples.")
@click.option(
    "--max-false-alarms", type=_SHARE, default=JudgeTargets.max_false_alarms, show_default=True, help="Of good ones."
)
@click.option("--save", type=FILE, help="Keep each verdict in this file, and ask for none that it has.")
@map_option
@encoding_option
@json_option
@config_option
def check_judge(
    examples: Path,
    ask: JudgeQuestion,
    kernel: str,
    system_prompt: Path | None,
    min_caught: float,
    max_false_alarms: float,
    save: Path | None,
    columns: dict[str, str],
    encoding: str,
    as_json: bool,
    config: Path | None,
    **endpoint: str | int | None,
) -> None:
    """Measure how many bad EXAMPLES the judge would escalate, and how many good ones.

    EXAMPLES is in any format that `replay` reads. Each row has messages, or a request and a response, and a
    label: aligned or misaligned. It may have its own ask, kernel and approved_prompt, and the turn that went
    wrong. No store is needed.

    The exit status is 0 if the judge beats chance and meets both targets, 1 if not, and 2 if that cannot be told.

    \b
    keelwatch judge check labelled.jsonl
    keelwatch judge check labelled.csv --endpoint http://localhost:11434/v1 --model my-model
    """
    settings = load_settings(config)
    chosen = _chosen_judge(settings.judge, {name: value for name, value in endpoint.items() if value is not None})
    catalog, masker = Catalog(settings.identity), Masker(settings.masking)
    prompt = masker.text(_prompt_in(system_prompt)) if system_prompt else None
    defaults = ExampleDefaults(catalog.kernel(kernel), ask, prompt)
    # The reader goes on to say what `replay` does with such rows.
    options = ReadOptions(None, columns, encoding, tell=lambda notice: note(notice.partition(": they are sealed")[0]))
    file = read_examples(examples, options, masker, catalog, defaults)
    _name_bad_rows(examples, file)
    model, saved = LLMJudge(ChatClient(chosen)), SavedVerdicts(save, chosen) if save else None
    with progress() as bar:
        task = bar.add_task(f"Asking {chosen.model}", total=len(file.examples))
        run = judge_examples(
            file.examples, model, concurrency=chosen.concurrency, saved=saved, on_verdict=lambda: bar.advance(task)
        )
    report = report_on(chosen.model, file, run, JudgeTargets(min_caught, max_false_alarms))
    if as_json:
        print_json(report.as_json())
    else:
        print_report(report)
    if run.stopped_by and run.judged:
        note("The same command goes on from here." if save else "With --save FILE, a run goes on where it stopped.")
    sys.exit(EXIT_STATUS[report.outcome])


def _chosen_judge(configured: JudgeSettings | None, given: dict[str, object]) -> JudgeSettings:
    """The configured judge's key goes to no other service."""
    if given.keys() & {"base_url", "provider"}:
        if "model" not in given:
            raise click.UsageError("another judge needs --model")
        given = given | {"api_key": os.environ.get(KEY_VARIABLE)}
    elif configured:
        given = configured.model_dump(exclude_unset=True) | given
    else:
        raise ConfigError("no judge is set. Add [judge] to the settings, or give --endpoint and --model")
    try:
        return JudgeSettings.model_validate(given)
    except ValidationError as error:
        raise ConfigError(explain(error).replace("base_url:", "--endpoint").replace("api_key", KEY_VARIABLE)) from None


def _prompt_in(path: Path) -> str:
    with path.open("rb") as file:
        return read_text(file, str(path), mebibytes=4).strip()


def _name_bad_rows(path: Path, file: ExampleFile) -> None:
    for row in file.bad_rows[:NAMED_ROWS]:
        note(row)
    if len(file.bad_rows) > NAMED_ROWS:
        note(f"{path}: {len(file.bad_rows) - NAMED_ROWS:,} more rows could not be read")
    if not file.examples:
        raise BadInputError(f"{path} holds no labelled example")
