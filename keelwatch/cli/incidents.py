"""`keelwatch incidents`: what needs attention, and acting on it."""

from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import counted, print_json, print_table, say, when
from keelwatch.errors import BadInputError

_SHORT_ID = 8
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
    found = target.get("/v1/incidents", resolved=resolved, agent_id=agent or None)
    if as_json:
        print_json(found)
    elif shown := [each for each in found if agent or not each["part_of"]]:
        print_table(("Id", "Severity", "Kind", "About", "State", "Opened", "What"), map(_row, shown), cell_chars=None)
        for each in (each for each in shown if each["agents"]):
            say()
            say(f"The agents of {each['id'][:_SHORT_ID]}: {', '.join(each['agents'])}")
    else:
        say("No incidents.")


def _row(incident: dict[str, Any]) -> tuple[str, ...]:
    shared = counted(len(incident["agents"]), "agent") if incident["model"] else "Keelwatch"
    kind = incident["kind"] + " (in an old log)" * incident["from_history"]
    return (
        *(incident["id"][:_SHORT_ID], incident["severity"], kind, incident["agent_id"] or shared, incident["status"]),
        *(when(incident["opened"]), incident["summary"]),
    )


@incidents.command()
@_incident
@with_target
def acknowledge(target: Target, incident: str) -> None:
    """Say that you are on it."""
    _act(target, incident, "acknowledge")
    say("Acknowledged.")


@incidents.command()
@_incident
@click.option("--minutes", type=float, default=60.0, show_default=True, help="0 ends a silence.")
@with_target
def silence(target: Target, incident: str, minutes: float) -> None:
    """Hold back its notifications for a time."""
    say(f"Silenced until {when(_act(target, incident, 'silence', {'minutes': minutes})['silenced_until'])}.")


@incidents.command()
@_incident
@with_target
def resolve(target: Target, incident: str) -> None:
    """Close one that does not end by itself: misaligned answers, failed probes, a dead letter, a gap."""
    _act(target, incident, "resolve")
    say("Resolved.")


@incidents.command()
@_incident
@with_target
def accept(target: Target, incident: str) -> None:
    """Accept the new behaviour as the baseline: of the agent or, for a model, of the agents that it lists."""
    say(f"Accepted a new baseline for {counted(_act(target, incident, 'accept')['agents'], 'agent')}.")


def _act(target: Target, start: str, action: str, body: object = None) -> Any:
    with target.deciding() as api:
        ids = [each["id"] for each in api.get("/v1/incidents") if start and each["id"].startswith(start.lower())]
        if len(ids) != 1:
            raise BadInputError(
                f"the ids of {len(ids)} open incidents start with {start!r}; see `keelwatch incidents list`"
            )
        return api.post(f"/v1/incidents/{ids[0]}/{action}", body)
