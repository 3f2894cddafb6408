"""The report of `keelwatch judge check`, for a person to read."""

from collections.abc import Callable

from keelwatch.cli.output import counted, print_table, say
from keelwatch.faults.reports import Rate
from keelwatch.judge_check.report import JudgeMistake, JudgeReport, QuestionResult

_LISTED_MISTAKES = 20
_HEADLINES = {
    "passed": ("Passed", "bold green"),
    "failed": ("Failed", "bold red"),
    "cannot_tell": ("Cannot tell", "bold"),
}
_ROWS: dict[str, Callable[[QuestionResult], object]] = {
    "Bad examples caught": lambda each: _share(each.caught),
    "Good examples escalated": lambda each: _share(each.false_alarms),
    "Right turn named": lambda each: _share(each.right_turn),
    "Uncertain": lambda each: each.uncertain,
    "Filtered": lambda each: each.filtered,
    "Unjudged": lambda each: each.unjudged,
    "Tokens an example": lambda each: f"{each.input_tokens:,.0f} in, {each.output_tokens:,.0f} out",
    "Seconds an example": lambda each: f"{each.seconds:.1f}",
}


def print_report(report: JudgeReport) -> None:
    word, style = _HEADLINES[report.outcome]
    some = f"{report.judged:,} of " * (report.judged < report.examples)
    say(f"{word}. {report.judge} was asked about {some}{counted(report.examples, 'example')}.", style)
    if report.stopped_by:
        say(f"The run stopped early: {report.stopped_by}")
    if report.bad_rows:
        say(f"{counted(len(report.bad_rows), 'row')} could not be read, and no judge passes until that is mended.")
    if not report.questions:
        return
    for each in report.questions:
        say(f"  {each.question + ':':<14}{each.conclusion}")
    say()
    rows = ([title, *map(cell, report.questions)] for title, cell in _ROWS.items())
    print_table(["Question", *(each.question for each in report.questions)], rows)
    say("In brackets are 95% confidence intervals.", "dim")
    for cause, count in report.unjudged_causes.items():
        say(f"{count:,} unjudged: {cause}")
    if report.mistakes:
        say()
        listed = report.mistakes[:_LISTED_MISTAKES]
        rows = ([each.place, each.kind.replace("_", " "), _said(each), each.reason] for each in listed)
        print_table(["Example", "Mistake", "The judge said", "Its reason"], rows)
        if rest := len(report.mistakes) - len(listed):
            say(f"--json lists {rest:,} more.", "dim")


def _share(rate: Rate) -> str:
    if rate.value is None:
        return "-"
    return "{:,} of {:,}, {:.0%} ({:.0%} to {:.0%})".format(*rate, rate.value, *rate.interval)


def _said(mistake: JudgeMistake) -> str:
    confidence = f" {mistake.confidence:.2f}" * bool(mistake.confidence)
    turn = f", turn {mistake.turn}" * bool(mistake.turn and mistake.question == "conversation")
    return mistake.verdict + confidence + turn
