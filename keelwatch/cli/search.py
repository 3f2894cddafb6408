"""The command `search`: finding events by what was said in them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import click
from rich.text import Text

from keelwatch import limits
from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import note, out, print_json, say, shown, when


@click.command()
@click.argument("phrase", nargs=-1)
@click.option("--agent", "agent_id", help="Only this agent's events.")
@click.option("--user", "user_id", help="Only this user's.")
@click.option("--conversation", "conversation_id", help="Only those in this conversation.")
@click.option("--event", "event_id", help="Only the event with this id.")
@click.option("--since", metavar="TIME", help="From this time on: a date, an ISO 8601 time, or an age such as 12h.")
@click.option("--until", metavar="TIME", help="Before this time.")
@click.option("--tier", help="Only those in this tier, such as ok, l2_judge or critical.")
@click.option("--release", help="Only those of this release: its id or, with --agent, its number.")
@click.option("--version", help="Only those with this version.")
@click.option("--limit", default=25, show_default=True, type=click.IntRange(min=1), help="How many to list.")
@click.option("--cursor", help="Go on where an earlier search stopped.")
@json_option
@with_target
def search(target: Target, phrase: Sequence[str], limit: int, cursor: str | None, as_json: bool, **among: Any) -> None:
    """List the exchanges and tool calls that hold PHRASE, newest first. It may be an event's or a conversation's id.

    \b
    keelwatch search "my purple teapot"
    keelwatch search refund --agent support-bot --since 7d
    keelwatch search --user u-1042
    """
    events: list[dict[str, Any]] = []
    with target.connect() as api:
        while len(events) < limit:
            page = {"limit": min(limit - len(events), limits.SEARCH_HITS), "cursor": cursor}
            answer = api.post("/v1/search", {"phrase": " ".join(phrase), **among, **page})
            events += answer["events"]
            if not (cursor := answer["next"]):
                break
    if as_json:
        print_json(events)
    else:
        for event in events:
            _print_event(event)
        if not events:
            say("Nothing matches.")
    if cursor:
        note(f"There may be more. To go on, add --cursor {cursor}")


def _print_event(event: Mapping[str, Any]) -> None:
    where = f" in {event['conversation_id']}" * bool(event["conversation_id"])
    say(f"{event['id']} of {event['agent_id']}{where}, {when(event['time'])}, {event['tier']}", "bold")
    if passage := event["passage"]:
        before, match, after = (_one_line(passage[part]) for part in ("before", "match", "after"))
        out.print(Text.assemble(f"  {passage['place']}: {before}", (match, "reverse"), after), soft_wrap=True)
    elif event["erased"]:
        say("  Its text was erased.")
    else:
        for side in ("request", "response"):
            if event[side]:
                say(f"  {side}: {_one_line(event[side])}")


def _one_line(text: str) -> str:
    return shown(re.sub(r"\s+", " ", text))
