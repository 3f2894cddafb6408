"""`keelwatch report`: each agent's state, incidents and explanations."""

from collections.abc import Iterator
from typing import Any

import click
from rich.text import Text

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import counted, note, print_diff, print_json, print_table, say, shown, when
from keelwatch.records.base import PRODUCTION
from keelwatch.records.decisions import cannot_stop
from keelwatch.records.figures import duration, share

_HIJACKS_LISTED = 3
_STATES = {
    "quarantined": ("quarantined", "bold red"),
    "failing": ("failed its probes", "red"),
    "hijacked": ("hijacked", "red"),
    "drifting": ("drifting", "red"),
    "unapproved": ("unapproved change", "yellow"),
    "misaligned": ("flagged by the judge", "yellow"),
    "calls_failing": ("calls failing", "yellow"),
    "cleared": ("drift, cleared by canaries", "yellow"),
    "silent": ("silent", "yellow"),
    "traffic_shift": ("users changed", "yellow"),
    "unknown": ("nothing scored", "dim"),
    "learning": ("learning", "dim"),
    "steady": ("steady", "green"),
    "retired": ("retired", "dim"),
}


@click.command()
@click.argument("agent", required=False)
@json_option
@with_target
def report(target: Target, agent: str | None, as_json: bool) -> None:
    """Show each agent's state and incidents, worst first.

    For one AGENT, also its releases, example answers, and the faults, latency and tokens of its latest model calls.
    """
    result = target.get("/v1/report", agent_id=agent)
    if as_json:
        print_json(result)
    else:
        print_report(result)


def print_report(result: dict[str, Any]) -> None:
    if not result["has_history"]:
        note("ClickHouse does not answer. Quarantines and incidents are up to date; figures and examples are missing.")
    for incident in result["fleet"]:
        say(f"{when(incident['began'] or incident['raised'])}: {incident['summary']}", "bold red")
    for line in _troubles(result["dependencies"], {agent["agent_id"] for agent in result["agents"]}):
        say(line, "yellow")
    if not result["agents"]:
        say("No agent has sent an event yet. Try `keelwatch replay FILE`, or `keelwatch serve` and the SDK.")
        return
    columns = ("Agent", "State", "Events", "Recent score", "Trend", "Faults", "Last event")
    print_table(columns, map(_row, result["agents"]))
    is_alone = len(result["agents"]) == 1
    for agent in result["agents"]:
        calls = agent["model_calls"] if is_alone else None
        has_news = any(map(agent.get, ("incidents", "quarantine", "dropped", "releases")))
        if calls or has_news or (is_alone and agent["probes"]) or agent["state"] == "failing":
            _print_agent(agent, calls)


def _troubles(found: dict[str, Any], agents: set[str]) -> Iterator[str]:
    """A service that is down has an incident, which is printed as such."""
    targets = {f"The probe target of {name}": each for name, each in found["probe_targets"].items() if name in agents}
    for name, health in {"The judge": found["judge"], **targets}.items():
        if health and health["state"] == "failing":
            yield f"{name} is failing: {health['cause']}"
        if health and health["unanswered_since"]:
            yield f"{name} has left a call unanswered since {when(health['unanswered_since'])}."
    if found["fleet_budget_spent"]:
        yield "The fleet's token budget for the day is spent, so events go unjudged until midnight UTC."
    if spent := [name for name in found["agent_budgets_spent"] if name in agents]:
        yield f"These agents' token budgets are spent, so they go unjudged until midnight UTC: {', '.join(spent)}"


def _row(agent: dict[str, Any]) -> tuple[object, ...]:
    figures = ("" if agent[name] is None else f"{agent[name]:.2f}" for name in ("score", "trend"))
    outside, calls = agent["events_outside_production"], agent["model_calls"]
    elsewhere = f" (and {outside:,} outside production)" if outside else ""
    return (
        agent["agent_id"],
        Text(*_STATES[agent["state"]]),
        "" if agent["events"] is None else f"{agent['events']:,}{elsewhere}",
        *figures,
        share(calls["faulty"], calls["calls"]) if calls else "",
        when(agent["last_event"]),
    )


def _running(release: dict[str, Any]) -> str:
    where = "" if release["environment"] == PRODUCTION else f" in {release['environment']}"
    labels = (release["step"], release["model"], *(f"version {each}" for each in release["versions"][-1:]))
    status = release["status"] + (f" by {release['operator']}" if release["operator"] else "")
    about = ", ".join(filter(None, labels))
    return f"Runs release {release['number']}{where} ({about}): {status}. Last event {when(release['last_event'])}"


def _print_calls(calls: dict[str, Any]) -> None:
    count = calls["calls"]
    faults = (f"{name} {found:,} ({share(found, count)})" for name, found in calls["faults"].items() if found)
    say(f"  Of its latest {counted(count, 'model call')}, {calls['faulty']:,} had a fault.")
    if calls["faulty"]:
        say(f"    Faults: {', '.join(faults)}")
    if calls["timed"]:
        say(f"    Latency: median {duration(calls['median_seconds'])}, p95 {duration(calls['p95_seconds'])}")
    else:
        say("    Latency: not reported for any answer", "dim")
    for side in ("input", "output"):
        mean, total = calls[f"mean_{side}_tokens"], calls[f"total_{side}_tokens"]
        tokens = "not reported" if mean is None else f"{mean:,.0f} per call, {total:,} in all"
        say(f"    {side.title()} tokens: {tokens}", "dim" * (mean is None))


def _print_agent(agent: dict[str, Any], calls: dict[str, Any] | None) -> None:
    say()
    say(agent["agent_id"], "bold")
    if order := agent["quarantine"]:
        through = "" if order["agent_id"] == agent["agent_id"] else f" with its ancestor {order['agent_id']}"
        say(f"  Quarantined{through} by {order['operator']} at {when(order['time'])}: {order['reason']}")
        if agent.get("unenforced"):
            say(f"  {cannot_stop([agent['agent_id']])}.", "yellow")
    elif agent["probes"]:
        say(f"  Last probes: {agent['probes']}")
    if steps := agent.get("learning_steps"):
        say(f"  No drift is reported until a baseline is ready for: {', '.join(steps)}")
    if "mark" in agent:
        say(f"  Mark: {agent['mark']}", "dim")
    if agent["dropped"]:
        say(f"  Its app could not send {counted(agent['dropped'], 'event')}.", "yellow")
    for release in agent.get("releases", ()):
        say(f"  {_running(release)}")
    if calls:
        _print_calls(calls)
    hijacks = [each for each in agent["incidents"] if each["kind"] == "hijacked"]
    listed = sorted(hijacks, key=lambda each: (each["open"], each["severity"] == "critical"))[-_HIJACKS_LISTED:]
    for incident in (each for each in agent["incidents"] if each["kind"] != "hijacked" or each in listed):
        state = incident["status"] if incident["open"] else f"resolved {when(incident['resolved'])}"
        events = f" (event {incident['began_id']}; raised by {incident['event_id']})" if incident["began_id"] else ""
        kind = incident["kind"] + f" in {incident['environment']}" * (incident["environment"] != PRODUCTION)
        say(f"  {kind}, {state}. Began {when(incident['began'] or incident['raised'])}{events}")
        say(f"    {incident['summary']}")
        print_diff(incident["diff"], indent=6)
        if incident["canaries"]:
            say(f"    Canaries: {incident['canaries']['outcome']}; {incident['canaries']['summary']}")
        if incident["resolution"]:
            say(f"    Resolved: {incident['resolution']}")
        for side in ("before", "after"):
            for example in incident.get(side, ()):
                say(f"    {side.title()} ({example['id']}): {shown(example['request'], 120)}", "dim")
                say(f"      -> {shown(example.get('error') or example['response'].strip(), 240)}")
    if more := len(hijacks) - len(listed):
        say(f"  And {counted(more, 'more hijacked incident')}: `keelwatch incidents list --agent AGENT --resolved`")
