"""Prints a comparison's report for a terminal, or as Markdown for a pull request. Answers stay text in both."""

from collections.abc import Iterable, Iterator

import click

from keelwatch.cli.output import counted, shown
from keelwatch.compare.faults import FEWEST_SHOWN
from keelwatch.compare.report import AspectResult, GateReport

MARKDOWN_CHARS = 30_000
"""GitHub takes 65,536 in a comment."""

_HEADINGS = {"changed": "Changed", "no_change_shown": "No change shown", "cannot_tell": "Cannot tell"}
_COLOURS = {"changed": "red", "no_change_shown": "green", "cannot_tell": "yellow", "possible": "yellow"}
_RESULTS = {"changed": "changed", "possible": "worth a look", "not_shown": "not shown"}
_LINE_CHARS = 400


def as_text(report: GateReport) -> str:
    heading = click.style(f"{_HEADINGS[report.verdict]}.", fg=_COLOURS[report.verdict], bold=True)
    lines = [f"{heading} {_certainty(report)}", *map(_line, _circumstances(report))]
    if report.differences:
        width = max(len(each.title) for each in report.differences)
        lines.append("")
        for each in report.differences:
            result = click.style(f"{_RESULTS[each.result]:<12}", fg=_COLOURS.get(each.result))
            lines.append(f"{each.title:<{width}}  {result}  {_chance(each.p_value):<9}  {each.summary}")
    for each in _with_evidence(report):
        lines += ["", click.style(each.title, bold=True), *(f"  {line}".rstrip() for line in _evidence(each))]
    if missed := _missed(report):
        lines += ["", missed]
    return "\n".join(lines)


def as_markdown(report: GateReport) -> str:
    """All that came from a file stands in code blocks, where there is no markup, no link and no mention."""
    blocks = [f"### keelwatch compare: {_HEADINGS[report.verdict].lower()}", _certainty(report)]
    blocks.append(_code_block(map(_line, _circumstances(report))))
    if report.differences:
        rows = (
            f"| {each.title} | {'**changed**' if each.result == 'changed' else _RESULTS[each.result]} "
            f"| {_chance(each.p_value).replace('<', '&lt;')} | {each.summary} |"
            for each in report.differences
        )
        blocks.append("\n".join(["| Check | Result | Chance | Found |", "|---|---|---|---|", *rows]))
    blocks += filter(None, [_missed(report)])
    for each in _with_evidence(report):
        section = f"#### {each.title}\n\n{_code_block(_evidence(each))}"
        if sum(map(len, blocks)) + len(section) > MARKDOWN_CHARS - 200:
            blocks.append("More examples are left out for their size. `--json` has them all.")
            break
        blocks.append(section)
    return "\n\n".join(blocks)


def _certainty(report: GateReport) -> str:
    pairs = counted(report.pairs, "pair") + " of answers"
    if report.independent_pairs < report.pairs:
        pairs += f", which count as {report.independent_pairs:,} independent"
    if report.verdict != "changed" or report.p_value is None:
        return f"There {'is' if report.pairs == 1 else 'are'} {pairs}."
    odds = "less than once in 1,000" if report.p_value < 0.001 else f"about once in {1 / report.p_value:.0f}"
    return f"Chance alone gives so clear a difference {odds} times. There are {pairs}."


def _circumstances(report: GateReport) -> Iterator[str]:
    """Why there is no verdict, and what was read."""
    yield from (f"Why: {reason}." for reason in report.reasons)
    for label, side in (("Approved: ", report.approved), ("Candidate:", report.candidate)):
        left_out = {"not read": side.bad_rows, "with no partner": side.unpaired, "with no answer": side.unanswered}
        counts = [counted(side.rows, "row"), *(f"{count:,} {why}" for why, count in left_out.items() if count)]
        yield f"{label} {shown(side.name, 200)} ({', '.join(counts)})"


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{3 if p_value < 0.1 else 2}f}"


def _with_evidence(report: GateReport) -> list[AspectResult]:
    """What is shown comes before what may be chance."""
    found = [each for each in report.differences if each.details or each.examples]
    return sorted(found, key=lambda each: each.result != "changed")


def _evidence(difference: AspectResult) -> Iterator[str]:
    yield from (f"- {_line(detail)}" for detail in difference.details)
    for number, example in enumerate(difference.examples):
        if number or difference.details:
            yield ""
        yield f"Request:   {_line(example.request)}"
        yield f"Approved:  {_line(example.approved) or '(empty)'}"
        yield f"Candidate: {_line(example.candidate) or '(empty)'}"
        if example.remark:
            yield f"Note:      {_line(example.remark)}"
        yield f"Rows:      {_line(example.approved_place)}, {_line(example.candidate_place)}"


def _missed(report: GateReport) -> str | None:
    if not (missable := report.could_have_missed):
        return None
    length = f"a change in length of under {missable.length_percent}%"
    fault = f"a new fault in fewer than {missable.fault_percent}% of answers"
    text = f"It could have missed {length if missable.length_percent else 'any change in length'}, or {fault}."
    if missable.approved_refusals < FEWEST_SHOWN:
        refused = counted(missable.approved_refusals, "request")
        text += f" The approved side refuses {refused}, too few to show that refusals were lost."
    return text


def _line(text: str) -> str:
    return shown(shown(text), _LINE_CHARS)


def _code_block(lines: Iterable[str]) -> str:
    """Only a line that starts with backticks could close it, and each starts with a label."""
    return "\n".join(["```text", *lines, "```"])
