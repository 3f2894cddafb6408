"""The command `audit`: a conversation's report, with proofs."""

import json
from pathlib import Path

import click

from keelwatch.cli.connect import Target, with_target
from keelwatch.cli.ledger import check_whole, save
from keelwatch.cli.options import FILE
from keelwatch.cli.output import note
from keelwatch.cli.proven import print_conversation
from keelwatch.provenance.bundles import record_in


@click.command()
@click.argument("conversation_id")
@click.option("--agent", help="Only this agent's part of the conversation.")
@click.option("--out", type=FILE, metavar="FILE", help="Write it with proofs.")
@click.option("--text/--no-text", default=True, help="Whether to include what was said. Default: yes.")
@with_target
def audit(target: Target, conversation_id: str, agent: str | None, out: Path | None, text: bool) -> None:
    """Show a conversation's exchanges and tool calls in order, with their status, gates and findings.

    Anyone can check FILE, and read the same report from it, with `keelwatch verify FILE --key KEY`.
    """
    with target.connect() as api:
        lines = list(api.lines("/v1/audit", conversation_id=conversation_id, agent_id=agent, text=text))
    first, *rest = map(json.loads, lines)
    check_whole(rest[-1] if rest else first)
    if out:
        save(lines, out)
    print_conversation(first["subject"], [record_in(line) for line in rest if line["type"] == "entry"])
    note(f"Wrote the report with its proofs to {out}." if out else "--out FILE writes this with its proofs.")
