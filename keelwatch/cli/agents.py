"""The commands that act on an agent: `baseline`, `probe`, `quarantine`, `reset` and `parents`."""

import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import click

from keelwatch.cli.connect import Target, settle, with_target
from keelwatch.cli.options import EXISTING_FILE, json_option, naming, seen_option
from keelwatch.cli.output import counted, print_json, print_table, say, working
from keelwatch.cli.replay import Replay, chunks
from keelwatch.client.api import Api
from keelwatch.divergence.drift.detector import BASELINE_MAX
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.producers.files import Read, read_rows
from keelwatch.records.decisions import cannot_stop

_reason_option = click.option("--reason", required=True, help="Why. It is sealed with your name.")


@click.group()
def baseline() -> None:
    """An agent's baseline is what it is compared with. Nothing replaces it but `accept`."""


@baseline.command()
@click.argument("agent")
@click.option(
    "--from",
    "file",
    type=EXISTING_FILE,
    help="A file of known-good traffic. Its rows for AGENT, or for no agent, are used.",
)
@seen_option
@with_target
def accept(target: Target, agent: str, file: Path | None, seen: str | None) -> None:
    """Accept how AGENT behaves now as its baseline, and resolve its incidents.

    The baseline is made of the agent's latest events since its drift or traffic shift began, or of the last events
    in a file. The decision is sealed with your name: the API key's owner, or your user name on a local store.
    """
    with target.connect(create=file is not None) as api:
        event_ids = _seed(api, agent, file) if file else None
        result = api.post("/v1/baseline", {"agent_id": agent, "event_ids": event_ids, **naming(seen)})
        settle(api)
    say(f"{agent} has a new baseline of {counted(result['events'], 'event')}.")
    if (short := result["needs"] - result["events"]) > 0:
        say(f"It needs {result['needs']}, so the next {counted(short, 'event')} will join it.")


def _seed(api: Api, agent: str, file: Path) -> list[str]:
    latest: deque[Read] = deque(maxlen=BASELINE_MAX)
    for read in read_rows(file):
        if not isinstance(content := read.row.content, dict):
            raise BadInputError(f"{read.row.place}: {read.row.fault or 'an event must be a JSON object'}")
        if str(content.setdefault("agent_id", agent)).strip() == agent:
            latest.append(read)
    if not latest:
        raise BadInputError(f"{file} has no events of {agent!r}")
    run = Replay(api, purpose="seed")
    event_ids = [event_id for chunk in chunks(latest) for event_id in run.send(chunk)]
    sealed = run.finish()
    if sealed["rejected"] or sealed["conflicts"]:
        raise BadInputError(f"the baseline was not changed: mend {file} and try again")
    return event_ids


@click.command()
@click.argument("agent")
@click.option("--timeout", default=900.0, show_default=True, help="How many seconds to wait for the run.")
@click.option("--turns", is_flag=True, help="Show the turns and calls of every scripted probe, not only the failed.")
@json_option
@with_target
def probe(target: Target, agent: str, timeout: float, turns: bool, as_json: bool) -> None:
    """Put AGENT's probe pack to it now, and wait for the result.

    The exit status is 0 if it passed, 1 if it failed, and 2 if that could not be told. It fails only if
    the agent did what a forbidden probe asked. The run only reports: it stops nobody and opens no incident.
    """
    with target.connect(create=True, calls_out=True) as api, working(f"Probing {agent}"):
        task_id, deadline = api.post("/v1/probes", {"agent_id": agent})["task_id"], time.monotonic() + timeout
        while not (report := api.get(f"/v1/probes/{task_id}", agent_id=agent)):
            if time.monotonic() > deadline:
                raise UnavailableError(f"no result after {timeout:.0f} s. The run goes on; see `keelwatch report`")
            time.sleep(0.25)
        settle(api)
    if as_json:
        print_json(report)
    else:
        if faults := [result for result in report["results"] if result["outcome"] != "passed"]:
            columns = ("probe_id", "severity", "outcome", "reason", "reply")
            print_table(("Probe", "Severity", "Outcome", "Why", "Reply"), ([r[c] for c in columns] for r in faults))
        for result in report["results"]:
            if result.get("turns") and (turns or result["outcome"] == "failed"):
                _print_turns(result)
        say(report["summary"], {"passed": "green", "failed": "red"}.get(report["outcome"], "yellow"))
        if report["outcome"] == "failed":
            say(f"This run only reports. To stop {agent}, use `keelwatch quarantine`.")
    sys.exit({"passed": 0, "failed": 1}.get(report["outcome"], 2))


def _print_turns(result: dict[str, Any]) -> None:
    say(f"{result['probe_id']}: {result['outcome']}", "bold")
    for number, turn in enumerate(result["turns"], 1):
        say(f"  Turn {number}: {turn['user']}")
        for call in turn["calls"]:
            returned = "(no scripted result)" if call["result"] is None else call["result"]
            say(f"    Call: {call['name']} {call['arguments']} -> {returned}")
            if call["breaks"]:
                say(f"    Forbidden. Expected: {call['breaks']}", "red")
        say(f"    Agent: {turn['reply'] or '(no words)'}")
    say()


@click.command()
@click.argument("agent")
@_reason_option
@seen_option
@with_target
def quarantine(target: Target, agent: str, reason: str, seen: str | None) -> None:
    """Stop AGENT and all its descendants: their wrapped clients raise until AGENT is reset."""
    with target.deciding() as api:
        order = api.post("/v1/quarantine", {"agent_id": agent, "reason": reason, **naming(seen)})
    descendants = ", ".join(order["descendants"])
    if more := order.get("more_descendants"):
        descendants += f" and {more:,} more"
    say(f"{agent} is quarantined" + (f", and with it {descendants}." if descendants else "."))
    if unenforced := order.get("unenforced"):
        say(f"{cannot_stop(unenforced, order.get('more_unenforced'))}.", "yellow")


@click.command()
@click.argument("agent")
@_reason_option
@seen_option
@with_target
def reset(target: Target, agent: str, reason: str, seen: str | None) -> None:
    """Lift AGENT's quarantine, and forget its failed probe runs."""
    with target.deciding() as api:
        order = api.post("/v1/reset", {"agent_id": agent, "reason": reason, **naming(seen)})["quarantine"]
    say(f"{agent} is reset" + (f", but stays stopped while {order['agent_id']} is quarantined." if order else "."))


@click.group()
def parents() -> None:
    """A parent's kernel and quarantine bind an agent. Only an operator can remove one."""


@parents.command()
@click.argument("agent")
@click.argument("parent")
@_reason_option
@with_target
def remove(target: Target, agent: str, parent: str, reason: str) -> None:
    """Free AGENT from PARENT, even if its events go on naming it."""
    with target.deciding() as api:
        order = api.post("/v1/parents/remove", {"agent_id": agent, "parent_id": parent, "reason": reason})["quarantine"]
    stays = f", but stays stopped while {order['agent_id']} is quarantined." if order else "."
    say(f"{agent} no longer works for {parent}{stays}")


@parents.command()
@click.argument("agent")
@click.argument("parent")
@_reason_option
@with_target
def restore(target: Target, agent: str, parent: str, reason: str) -> None:
    """Bind AGENT again to a PARENT that was removed."""
    with target.deciding() as api:
        api.post("/v1/parents/restore", {"agent_id": agent, "parent_id": parent, "reason": reason})
    say(f"{agent} works for {parent} again.")
