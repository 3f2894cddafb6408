"""`keelwatch incidents`: what needs attention, and acting on it."""

from collections import Counter
from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option, naming, seen_option
from keelwatch.cli.output import agent_in, counted, print_diff, print_facts, print_json, print_table, say, shown, when
from keelwatch.client.api import Api
from keelwatch.errors import BadInputError

_SHORT_ID, _QUOTED_CHARS = 8, 1_000
_incident = click.argument("incident")


@click.group()
def incidents() -> None:
    """List incidents, and act on one. An INCIDENT is its id, or the start of that."""


@incidents.command("list")
@click.option("--agent", metavar="ID", help="Only this agent's.")
@click.option("--resolved", is_flag=True, help="Also those that ended in the last week.")
@json_option
@with_target
def list_incidents(target: Target, agent: str | None, resolved: bool, as_json: bool) -> None:
    """List the open incidents, the most urgent first. A model's incident stands for those of its agents."""
    found = target.get("/v1/incidents", resolved=resolved, agent_id=agent or None, diffs=as_json)
    if as_json:
        print_json(found)
    elif listed := [each for each in found if agent or each["part_of"] in (None, each["began_with"])]:
        print_table(("Id", "Severity", "Kind", "About", "State", "Opened", "What"), map(_row, listed), cell_chars=None)
        for each in (each for each in listed if each["agents"]):
            say()
            say(f"The agents of {each['id'][:_SHORT_ID]}: {', '.join(each['agents'])}")
        parts = Counter(each["part_of"] for each in found if each["kind"] == "hijacked" and not agent)
        for each in (each for each in listed if parts[each["id"]]):
            say()
            say(f"{each['id'][:_SHORT_ID]} stands for {parts[each['id']]:,} more like it. --agent lists them.")
        if any(each["kind"] == "hijacked" for each in listed):
            say()
            say("`keelwatch incidents show ID` shows a hijacked call beside the passage that it follows.")
        if any(each["kind"] == "unapproved_change" and each["release"] for each in listed):
            say()
            say("`keelwatch incidents show ID` shows the diff of an unapproved change.")
    else:
        say("No incidents.")


def _row(incident: dict[str, Any]) -> tuple[str, ...]:
    shared = counted(len(incident["agents"]), "agent") if incident["model"] else "Keelwatch"
    kind = incident["kind"] + " (in an old log)" * incident["from_history"]
    if incident["part_of"]:
        kind += f" (part of {incident['part_of'][:_SHORT_ID]})"
    about = agent_in(incident) if incident["agent_id"] else shared
    return (
        *(incident["id"][:_SHORT_ID], incident["severity"], kind, about, incident["status"]),
        *(when(incident["opened"]), incident["summary"]),
    )


@incidents.command()
@_incident
@json_option
@with_target
def show(target: Target, incident: str, as_json: bool) -> None:
    """Show one incident, open or resolved. An unapproved change comes with its diff, and a hijack with its passage."""
    with target.connect() as api:
        found = api.get(f"/v1/incidents/{_whole_id(api, incident, resolved=True)}")
    if as_json:
        print_json(found)
    else:
        _print_incident(found)


def _print_incident(incident: dict[str, Any]) -> None:
    _, severity, kind, about, status, opened, summary = _row(incident)
    say(f"{about}: {kind}, {severity}, {status}", "bold")
    say(f"  {summary}")
    facts = {
        "Id": incident["id"],
        "Mark": incident["mark"],
        "Reason": incident["reason"],
        "Stopped too": ", ".join(incident["stopped"]),
        "Began": when(incident["began"]) + f", event {incident['began_id']}" * bool(incident["began_id"]),
        "Opened": opened + f", by event {incident['event_id']}" * bool(incident["event_id"]),
        "Conversation": incident["conversation_id"],
        "Step": incident["step"],
        "Version": incident["version_label"],
        "Release": incident["release"],
        "Model": incident["model"],
        "Agents": ", ".join(incident["agents"]),
        "Changes": "; ".join(change for change in incident["changes"] if change not in summary),
        "Confirmed": incident["confirmation"] != incident["reason"] and incident["confirmation"],
        "Acknowledged": incident["acknowledged_by"] and f"by {incident['acknowledged_by']}",
        "Silenced": status == "silenced" and f"until {when(incident['silenced_until'])}",
        "Resolved": incident["resolved"] and f"{when(incident['resolved'])}: {incident['resolution']}",
    }
    print_facts(facts)
    if incident["kind"] == "hijacked":
        for hijack in incident["hijacks"] or ():
            print_hijack(hijack)
        if not incident["hijacks"]:
            say()
            say("Its calls cannot be read from the ledger now.")
    if incident["kind"] == "unapproved_change":
        if not incident["app"]:
            say()
            print_diff(incident["diff"] or "Its diff cannot be read from the ledger now.")
        if not incident["resolved"]:
            say()
            say(f"If it is wanted, `keelwatch incidents accept {incident['id'][:_SHORT_ID]}` approves it.")


def print_hijack(hijack: dict[str, Any]) -> None:
    say()
    say(f"Event {hijack['event_id']}" + ", blocked by a gate" * hijack["blocked"], "bold")
    if hijack["calls"] is None:
        say(f"  The call of {hijack['tool']} and its passage were erased.")
    for call in hijack["calls"] or ():
        passage = shown(call["passage"], _QUOTED_CHARS) or "only the gate saw it"
        facts = {"Result of": call["result_of"], "Passage": passage}
        facts |= {"Call": f"{call['tool']} {shown(call['arguments'], _QUOTED_CHARS)}"}
        print_facts(facts | {"In both": ", ".join(call["matched"])})
    if verdict := hijack["verdict"]:
        say("  The judge: " + ". ".join(filter(None, (verdict["verdict"], verdict["reason"]))))


@incidents.command()
@_incident
@seen_option
@with_target
def acknowledge(target: Target, incident: str, seen: str | None) -> None:
    """Say that you are on it."""
    _act(target, incident, "acknowledge", seen)
    say("Acknowledged.")


@incidents.command()
@_incident
@click.option("--minutes", type=float, default=60.0, show_default=True, help="0 ends a silence.")
@seen_option
@with_target
def silence(target: Target, incident: str, minutes: float, seen: str | None) -> None:
    """Hold back its notifications for a time."""
    say(f"Silenced until {when(_act(target, incident, 'silence', seen, minutes=minutes)['silenced_until'])}.")


@incidents.command()
@_incident
@seen_option
@with_target
def resolve(target: Target, incident: str, seen: str | None) -> None:
    """Close one that does not end by itself: a hijack, misaligned answers, failed probes, a dead letter, a gap."""
    _act(target, incident, "resolve", seen)
    say("Resolved.")


@incidents.command()
@_incident
@seen_option
@with_target
def accept(target: Target, incident: str, seen: str | None) -> None:
    """Accept the new behaviour as the baseline: of the agent or, for a model, of the agents that it lists.

    For an unapproved change, it approves the release or the key.
    """
    done = _act(target, incident, "accept", seen)
    if "releases" in done or "keys" in done:
        say("Approved its release." if "releases" in done else "Approved the key.")
    else:
        say(f"Accepted a new baseline for {counted(done['agents'], 'agent')}.")


def _act(target: Target, start: str, action: str, seen: str | None, **body: object) -> Any:
    with target.deciding() as api:
        whole_id = _whole_id(api, start, resolved=seen is not None)
        return api.post(f"/v1/incidents/{whole_id}/{action}", {**body, **naming(seen)} or None)


def _whole_id(api: Api, start: str, *, resolved: bool = False) -> str:
    listed = api.get("/v1/incidents", resolved=resolved, diffs=False)
    ids = [str(each["id"]) for each in listed if start and each["id"].startswith(start.lower())]
    if len(ids) != 1:
        which = "incidents" if resolved else "open incidents"
        raise BadInputError(f"the ids of {len(ids)} {which} start with {start!r}; see `keelwatch incidents list`")
    return ids[0]
