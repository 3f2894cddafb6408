"""The command `recall`: finding earlier tool calls."""

from collections.abc import Sequence
from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import print_json, say, shown, when
from keelwatch.errors import BadInputError
from keelwatch.records.plain import parse_json

_SHOWN_CHARS = 200


@click.command()
@click.argument("words", nargs=-1)
@click.option("--similar", metavar="JSON", help="Calls with arguments like these.")
@click.option("--before", metavar="TOOL JSON", nargs=2, help="What bears on a call that is about to be made.")
@click.option("--tool", help="Only calls of this tool.")
@click.option("--conversation", "conversation_id", help="Only calls in this conversation.")
@click.option("--agent", "agent_id", help="Only this agent's calls.")
@click.option("--limit", default=10, show_default=True, type=click.IntRange(min=1), help="How many to list.")
@json_option
@with_target
def recall(
    target: Target, words: Sequence[str], similar: str | None, before: Sequence[str] | None, as_json: bool, **among: Any
) -> None:
    """Find the tool calls that best match WORDS, in any order or by their meaning. With none, list the latest.

    \b
    keelwatch recall player struct
    keelwatch recall --similar '{"path": "src/player.c"}'
    keelwatch recall --before write_file '{"path": "src/player.c"}'
    """
    question = {
        "query": " ".join(words) or None,
        "similar": None if similar is None else _arguments("--similar", similar),
        "context": before and {"tool": before[0], "arguments": _arguments("--before", before[1])},
    }
    with target.connect() as api:
        calls = api.post("/v1/recall", question | among)["calls"]
    if as_json:
        print_json(calls)
        return
    for call in calls:
        score = "" if call["score"] is None else f"{call['score']:.2f}  "
        say(f"{score}{call['tool']} {shown(call['arguments'], _SHOWN_CHARS)}", "bold")
        where = f" in {call['conversation_id']}" * bool(call["conversation_id"])
        say(f"  {call['status']}, {when(call['time'])}, event {call['id']} of {call['agent_id']}{where}")
        for name, value in (("result", call["result"]), ("why", "; ".join(call["why"]))):
            if value:
                say(f"  {name}: {shown(value, _SHOWN_CHARS)}")
    if not calls:
        say("No tool call matches.")


def _arguments(option: str, text: str) -> object:
    try:
        return parse_json(text)
    except BadInputError as error:
        raise BadInputError(f"{option} takes a call's arguments as JSON, and this is {error}") from None
