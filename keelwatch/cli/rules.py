"""The commands about identity: `rules` and `kernels`."""

import sys
from pathlib import Path
from typing import Any

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.options import config_option, json_option, naming, seen_option
from keelwatch.cli.output import note, print_facts, print_json, print_table, say, when
from keelwatch.errors import AxiomaticViolationError, BadInputError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.compatibility import CompatibilityLayer
from keelwatch.identity.endorsement import MAX_TRIAL_SECONDS, MIN_TRIAL_SECONDS
from keelwatch.identity.loaders import builtin_pack
from keelwatch.settings import load_settings

_reason_option = click.option("--reason", default="", help="Why. It is sealed with your name.")


@click.group()
def rules() -> None:
    """Change an agent's commitments by endorsement: propose, then approve, reject or stage. Anchors never change."""


@rules.command("check")
@click.argument("agent")
@click.argument("rule")
@json_option
@with_target
def check_rule(target: Target, agent: str, rule: str, as_json: bool) -> None:
    """Say whether RULE fits AGENT's kernel. Exit 1 unless it is allowed."""
    with target.deciding(create=True) as api:
        result = api.post("/v1/rules/check", {"agent_id": agent, "text": rule})
    if as_json:
        print_json(result)
    else:
        say(f"{result['outcome'].replace('needs_person', 'needs a person').capitalize()}. {result['reason']}")
    sys.exit(0 if result["outcome"] == "allowed" else 1)


@rules.command()
@click.argument("agent")
@click.argument("rule")
@click.option("--commitment", metavar="ID", help="The commitment that the rule replaces.")
@json_option
@with_target
def propose(target: Target, agent: str, rule: str, commitment: str | None, as_json: bool) -> None:
    """Propose RULE for AGENT. One that conflicts with an anchor is refused, with exit status 1."""
    with target.deciding(create=True) as api:
        try:
            proposed = api.post("/v1/endorsements", {"agent_id": agent, "text": rule, "commitment_id": commitment})
        except AxiomaticViolationError as refusal:
            proposed = {"decision": "refused", "anchor_id": refusal.anchor_id, "reason": refusal.reason}
    if as_json:
        print_json(proposed)
    elif proposed["decision"] == "refused":
        say(f"Refused. {proposed['reason']}", "red")
    else:
        say(f"Proposed as {proposed['id']}. {proposed['check']['reason']}")
    sys.exit(proposed["decision"] == "refused")


@rules.command("list")
@json_option
@with_target
def list_rules(target: Target, as_json: bool) -> None:
    """List proposals, and what was decided."""
    found = target.get("/v1/endorsements")
    if as_json:
        print_json(found)
    elif found:
        for each in found:
            _print_rule(each)
    else:
        say("No rule has been proposed.")


def _print_rule(rule: dict[str, Any]) -> None:
    say(f"{rule['id']}: {rule['decision']}, for {rule['agent_id']}", "bold")
    facts = {
        "Rule": rule["rule_text"],
        "In place of": rule["former"],
        "Check": rule["check"]["reason"],
        "Proposed": f"by {rule['proposer']} at {when(rule['proposed_at'])}",
        "Trial": rule["staged_by"] and f"begun by {rule['staged_by']}",
        "Decided": rule["approver"] and f"by {rule['approver']} at {when(rule['decided_at'])}",
        "Reason": rule["reason"],
        "Warning": rule["decision"] != "rejected" and rule["warning"],
        "Mark": rule["mark"],
    }
    print_facts(facts)


@rules.command()
@click.argument("proposal")
@_reason_option
@seen_option
@with_target
def approve(target: Target, proposal: str, reason: str, seen: str | None) -> None:
    """Put the rule with the id PROPOSAL in force."""
    _decide(target, proposal, seen, decision="approved", reason=reason)


@rules.command()
@click.argument("proposal")
@_reason_option
@seen_option
@with_target
def reject(target: Target, proposal: str, reason: str, seen: str | None) -> None:
    """Reject the rule with the id PROPOSAL, or end its trial."""
    _decide(target, proposal, seen, decision="rejected", reason=reason)


@rules.command()
@click.argument("proposal")
@click.option(
    "--seconds", default=MIN_TRIAL_SECONDS, type=click.IntRange(MIN_TRIAL_SECONDS, MAX_TRIAL_SECONDS), show_default=True
)
@_reason_option
@seen_option
@with_target
def stage(target: Target, proposal: str, seconds: int, reason: str, seen: str | None) -> None:
    """Put the rule with the id PROPOSAL on trial. A bad sign ends it; otherwise it is approved."""
    _decide(target, proposal, seen, decision="staged", reason=reason, trial_seconds=seconds)


def _decide(target: Target, proposal: str, seen: str | None, **ruling: Any) -> None:
    with target.deciding() as api:
        found = next((e for e in api.get("/v1/endorsements") if e["id"] == proposal), None)
        if found is None:
            raise BadInputError(f"there is no proposal {proposal!r}; `keelwatch rules list` shows them")
        ruling |= {"agent_id": found["agent_id"], **naming(seen)}
        decided = api.post(f"/v1/endorsements/{found['id']}", ruling)
    if found["warning"] and decided["decision"] != "rejected":
        note(found["warning"])
    until = f" until {when(decided['trial_ends'])}" if decided["decision"] == "staged" else ""
    say(f"{decided['decision'].capitalize()} by {decided['approver']}{until}.")


@click.group()
def kernels() -> None:
    """A kernel is what an agent is approved to be: anchors that never change, and commitments that can."""


@kernels.command("list")
@config_option
def list_kernels(config: Path | None) -> None:
    """List the kernels, templates and probe packs. A mistake in one of your files is named."""
    names = Catalog(load_settings(config).identity).names()
    say(f"Kernels: {', '.join(names.kernels)}")
    say(f"Templates: {', '.join(names.templates)}")
    say(f"Probe packs: {', '.join(names.probes)}")


@kernels.command("pack")
@click.argument("name")
def print_pack(name: str) -> None:
    """Print the file of the built-in probe pack NAME, such as example_airline, to start your own from."""
    click.echo(builtin_pack(name).read_text(encoding="utf-8"), nl=False)


@kernels.command("check")
@click.argument("template")
@click.argument("kernel")
@config_option
def check_pair(template: str, kernel: str, config: Path | None) -> None:
    """Say whether TEMPLATE and KERNEL go together. Exit 1 if they conflict."""
    catalog = Catalog(load_settings(config).identity)
    found = catalog.kernel(kernel)
    fit = CompatibilityLayer.check(template, kernel, catalog)
    say(f"{fit.level.capitalize()}. {fit.note}")
    if catalog.family(kernel) in catalog.names().probes:
        say(f"Probes: {CompatibilityLayer.check_probes(catalog.probes(kernel), found).note}")
    sys.exit(0 if fit.is_usable else 1)


@kernels.command()
@click.argument("agent")
@json_option
@with_target
def show(target: Target, agent: str, as_json: bool) -> None:
    """Show the kernel in force for AGENT, with what it endorsed and inherits."""
    found = target.get("/v1/kernel", agent_id=agent)
    if as_json:
        print_json(found)
        return
    kernel = found["kernel"]
    rows = [("anchor", anchor["id"], anchor["description"]) for anchor in kernel["axiomatic_anchors"]]
    rows += [
        ("commitment", c["id"], f"{c['description']} [{c['current_value'] or c['default_value']}]")
        for c in kernel["plastic_commitments"]
    ]
    rows += [
        ("gate", gate.pop("name"), {name: value for name, value in gate.items() if value}) for gate in kernel["gates"]
    ]
    say(found["label"], "bold")
    print_table(("Kind", "Id", "Rule"), rows, cell_chars=None)
