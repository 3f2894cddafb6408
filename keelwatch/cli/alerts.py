"""`keelwatch alerts`: the receivers of notifications."""

import sys
from typing import get_args

import click
from pydantic import ValidationError

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import json_option
from keelwatch.cli.output import note, print_json, print_table, say, when
from keelwatch.errors import BadInputError
from keelwatch.records.event import explain
from keelwatch.records.findings import Severity


@click.group()
def alerts() -> None:
    """The receivers of notifications: webhooks, Slack, PagerDuty and Alertmanager."""


@alerts.command("list")
@json_option
@with_target
def list_receivers(target: Target, as_json: bool) -> None:
    """List each receiver's route, and how delivery to it stands."""
    receivers = target.get("/v1/alerts/receivers")
    if as_json:
        print_json(receivers)
    elif receivers:
        rows = (
            (
                *(each["name"], each["kind"], each["severity"], ", ".join(each["tenants"]) or "all"),
                ", ".join(each["environments"]),
                ", ".join(f"{name}={value}" for name, value in each["labels"].items()),
                *(each["delivered"], each["waiting"], when(each["delivered_at"]), each["error"]),
            )
            for each in receivers
        )
        route = ("Name", "Kind", "From", "Tenants", "Environments", "Labels")
        print_table((*route, "Delivered", "Waiting", "Last", "Failing"), rows)
    else:
        say("There are no receivers. Add a [[receivers]] section to keelwatch.toml.")


@alerts.command()
@click.argument("receiver", required=False)
@click.option(
    "--severity", type=click.Choice(get_args(Severity)), help="Default: critical; outside production, warning."
)
@click.option("--tenant", help="Default: default.")
@click.option("--environment", metavar="NAME", help="Default: production.")
@click.option("--agent", "agent_id", metavar="AGENT", help="The agent whose labels choose the route.")
@json_option
@with_target
def test(target: Target, as_json: bool, **chosen: str | None) -> None:
    """Send a made-up incident along its route, or to RECEIVER alone. It pages as a real one would.

    With a URL the server sends it, by its own settings. Otherwise this command does, by the settings
    as they are now. The exit status is 1 if a receiver failed, or if none was reached.
    """
    given = {name: value for name, value in chosen.items() if value is not None}
    if target.url:
        with target.connect() as api:
            outcomes = api.post("/v1/alerts/test", given)
    else:
        from keelwatch.operations.notifications.trials import RouteTrial

        try:
            outcomes = [outcome.model_dump() for outcome in RouteTrial.model_validate(given).run(target.settings)]
        except ValidationError as error:
            raise BadInputError(explain(error)) from None
    if as_json:
        print_json(outcomes)
    else:
        print_table(("Receiver", "Outcome", ""), (tuple(each.values()) for each in outcomes))
    kinds = {each["outcome"] for each in outcomes}
    if kinds == {"not routed"}:
        note("No receiver wants such an incident, so nobody would hear of it.")
    if "failed" in kinds or "delivered" not in kinds:
        sys.exit(1)
