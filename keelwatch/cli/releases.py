"""`keelwatch approve` and `keelwatch releases`: what an agent runs on, and who approved it."""

import contextlib
from typing import Any
from urllib.parse import quote

import click
from rich.text import Text

from keelwatch.cli.connect import Target, await_sealing, with_target
from keelwatch.cli.options import json_option, seen_option
from keelwatch.cli.output import agent_in, counted, note, print_diff, print_facts, print_json, print_table, say, when
from keelwatch.client.api import Api
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.records.tool_definitions import by_name

PAGE = 50

_STYLES = {"unapproved": "bold yellow", "approved": "green"}


@click.command()
@click.argument("agent")
@click.option("--reason", help="Why. It is sealed with your name.")
@click.option("--release", metavar="NUMBER", help="Only this release, by its number or id.")
@click.option("--version", metavar="LABEL", help="Only releases under this version label.")
@click.option("--step", metavar="NAME", help="Only releases of this step.")
@click.option("--environment", metavar="NAME", help="Default: production.")
@click.option("--next", "only_next", is_flag=True, help="The next release, and none that runs now.")
@click.option(
    "--minutes",
    type=float,
    help="How long to wait for the next release, counted from the agent's next event. Default: 60.",
)
@seen_option
@json_option
@with_target
def approve(target: Target, agent: str, only_next: bool, as_json: bool, **chosen: str | float | None) -> None:
    """Approve a change of AGENT's prompt, model or tools, before it is deployed or after.

    It approves the releases that run without an approval. If there is none, it approves the next one.
    In a deploy step, give --next, so that a change which somebody else made is not approved with yours.

    The approval is sealed with your name: the API key's owner, or your user name on a local store.
    """
    given = {name: value for name, value in chosen.items() if value is not None}
    with target.connect() as api:
        receipt = api.post("/v1/approvals", {"agent_id": agent, "scope": "next" if only_next else "either", **given})
        await_sealing(api)
        for release in receipt["releases"]:
            release["diff"] = _diff(api, agent, release["id"])
    if receipt["note"]:
        note(receipt["note"])
    if as_json:
        print_json(receipt)
        return
    for release in receipt["releases"]:
        _print_approved(receipt, release)
    if receipt["waits"]:
        narrowed = "".join(f", {name} {given[name]}" for name in ("step", "version") if name in given)
        say(f"Approved the next release of {agent_in(receipt)}{narrowed}.")
        say(f"The approval waits {_span(receipt['minutes'])} for it, counted from the agent's next event.")


def _span(minutes: float) -> str:
    days, rest = divmod(minutes, 24 * 60)
    return f"{minutes:g} minute" + "s" * (minutes != 1) if rest else counted(int(days), "day")


def _diff(api: Api, agent: str, release: str) -> str | None:
    """None while the ledger is behind or down, since the approval holds all the same."""
    with contextlib.suppress(UnavailableError, BadInputError):
        return _fetched(api, agent, release)["diff"] or None
    return None


def _fetched(api: Api, agent: str, release: str) -> dict[str, Any]:
    return dict(api.get(f"/v1/releases/{quote(release, safe='')}", agent_id=agent))


def _print_approved(receipt: dict[str, Any], release: dict[str, Any]) -> None:
    title = _title({**release, "agent_id": receipt["agent_id"]})
    is_ours = release["approval"] == receipt["id"]
    say(f"Approved {title}." if is_ours else f"{release['operator']} had already approved {title}.", "bold")
    for change in release["changes"]:
        say(f"  {change}")
    print_diff(release["diff"], indent=4)


@click.command()
@click.argument("agent")
@click.argument("release", required=False)
@click.option("--environment", metavar="NAME", help="List only this environment's.")
@click.option("--before", type=click.IntRange(1), metavar="NUMBER", help=f"List the {PAGE} before this one.")
@json_option
@with_target
def releases(target: Target, agent: str, release: str | None, as_json: bool, **listing: Any) -> None:
    """List AGENT's releases, oldest first, or show one with its diff and report. RELEASE is a number or an id."""
    if release is not None and not release.isalnum():
        raise click.BadParameter("it must be a release's number or id", param_hint="RELEASE")
    with target.connect() as api:
        if release:
            found: Any = _fetched(api, agent, release)
        else:
            found = api.get("/v1/releases", agent_id=agent, last=PAGE, text=as_json, **listing)
    if as_json:
        print_json(found)
    elif release:
        _print_release(found)
    elif found:
        _print_timeline(found)
        say()
        say("`keelwatch releases AGENT NUMBER` shows one with its diff and report.")
    else:
        is_narrowed = any(value is not None for value in listing.values())
        say(
            "No such releases."
            if is_narrowed
            else "No releases yet. The first comes with the agent's next event, and keeps any baseline that it has."
        )
    if not release and len(found) == PAGE and found[0]["number"] > 1:
        note(f"These are the last {PAGE}. For earlier ones, give --before {found[0]['number']}.")


def _print_timeline(found: list[dict[str, Any]]) -> None:
    columns = ("Release", "Began", "Environment", "Step", "Version", "Status", "Events", "What changed", "Report")
    print_table(columns, map(_row, found))


def _row(release: dict[str, Any]) -> tuple[object, ...]:
    status = Text(release["status"], _STYLES.get(release["status"], ""))
    return (
        *(
            f"{release['number']}" + " (runs)" * release["runs"],
            when(release["began"]),
            release["environment"],
            release["step"],
        ),
        release["versions"][-1] if release["versions"] else "",
        f"{status} by {release['operator']}" if release["operator"] else status,
        *(f"{release['events']:,}", "; ".join(release["changes"])),
        release["report"]["outcome"].replace("_", " ") if release["report"] else "",
    )


def _title(release: dict[str, Any]) -> str:
    return f"release {release['number']} of {agent_in(release)} ({release['step']})"


def _print_release(release: dict[str, Any]) -> None:
    say(f"R{_title(release)[1:]}: {release['status']}" + ", and runs" * release["runs"], "bold")
    last = f", the last at {when(release['last_event'])}" if release["last_event"] else ""
    facts = {
        "Id": release["id"],
        "Approved": release["operator"] and f"by {release['operator']} at {when(release['approved'])}",
        "Reason": release["reason"],
        "Began": f"{when(release['began'])}, event {release['began_id']}",
        "Answered": counted(release["events"], "event") + last,
        "Versions": ", ".join(release["versions"]),
        "Model": release["model"],
        "Sampling": "; ".join(release["sampling"]),
        "Fingerprints": ", ".join(release["fingerprints"]) + " (only a hint)" * bool(release["fingerprints"]),
        "Tools": ", ".join(by_name(release["tool_definitions"])),
        "Changes": "; ".join(release["changes"]),
        "Incident": release["incident"],
    }
    print_facts(facts)
    if report := release["report"]:
        say()
        say(f"Report on {counted(report['events'], 'event')}" + ("" if report["final"] else " so far"), "bold")
        for line in (report["summary"], *(each for each in report["changes"] if each not in report["summary"])):
            say(f"  {line}")
    if release["diff"]:
        say()
        print_diff(release["diff"])
    elif release["template"]:
        say()
        say("System prompt", "bold")
        for line in release["template"].split("\n"):
            say(f"  {line}")
    if release["erased"]:
        say()
        say("Some of its text was erased.")
