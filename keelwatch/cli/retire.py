"""The command `retire`."""

import sys

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import counted, print_json, say
from keelwatch.records.decisions import some_of


@click.command()
@click.argument("agents", nargs=-1, metavar="[AGENT]...")
@click.option("--pattern", help="Only agents whose id matches this, with * and ?.")
@click.option(
    "--idle-days",
    type=click.FloatRange(0, 3650, min_open=True),
    metavar="DAYS",
    help="Only agents that have sent events, and none for this long.",
)
@click.option("--reason", required=True, help="Why. It is sealed with your name.")
@click.option("--dry-run", is_flag=True, help="Only say which agents would be retired.")
@json_option
@with_target
def retire(
    target: Target,
    agents: tuple[str, ...],
    pattern: str | None,
    idle_days: float | None,
    reason: str,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Take agents off the fleet and free their live state. Their history is kept.

    This stops nobody: an agent that reports again comes back, with its baselines and approvals. One that is
    quarantined, or failed its last probe run, has to be reset first, and makes the exit status other than 0.
    """
    order = {"agent_ids": agents or None, "pattern": pattern, "idle_seconds": idle_days and idle_days * 86_400}
    retired: list[str] = []
    with target.deciding() as api:
        while True:
            outcome = api.post("/v1/retire", {**order, "reason": reason, "dry_run": dry_run})
            retired += outcome["retired"]
            if dry_run or not outcome["remaining"]:
                break
    if as_json:
        print_json(outcome | {"retired": retired})
    else:
        count, names = counted(len(retired) + outcome["remaining"], "agent"), some_of(retired, outcome["remaining"])
        say(f"{'Would retire' if dry_run else 'Retired'} {count}" + (f": {names}." if names else "."))
        for name, why in outcome["refused"].items():
            say(f"{name} stays, since {why}.", "yellow")
        if more := outcome["more_refused"]:
            say(f"So do {more:,} more.", "yellow")
    sys.exit(1 if outcome["refused"] else 0)
