"""The `keelwatch` command. Exit status 1 means that a check failed, and 2 that the command could not do its work."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
import traceback

import click

from keelwatch.errors import BrokenLedgerError, KeelwatchError, MissingExtraError

# Each command's module, and its line of help. A module is imported only when its command runs.
COMMANDS = {
    "demo": ("demo", "Run a simulated fleet through the real pipeline."),
    "serve": ("serve", "Serve the API and, when embedded, run the stages."),
    "worker": ("serve", "Run stages of a cluster."),
    "replay": ("replay", "Run logged events through the pipeline."),
    "compare": ("compare", "Tell whether a candidate answers as the approved release does."),
    "report": ("report", "Show each agent's state and incidents."),
    "incidents": ("incidents", "List incidents, and show, acknowledge, silence or resolve one."),
    "releases": ("releases", "List an agent's releases, or show one with its diff."),
    "approve": ("releases", "Approve a release, before it is deployed or after."),
    "alerts": ("alerts", "List the receivers of notifications, and try one."),
    "search": ("search", "Find exchanges by a phrase, an id, a user or a time."),
    "history": ("questions", "Ask a ready question of the history."),
    "sql": ("history", "Query the history."),
    "rejected": ("history", "List input that was set aside, and why."),
    "baseline": ("agents", "Replace an agent's baseline."),
    "probe": ("agents", "Probe an agent now; the exit status can gate a release."),
    "judge": ("judge", "Measure a judge on labelled examples."),
    "quarantine": ("agents", "Stop an agent and its descendants."),
    "reset": ("agents", "Lift a quarantine."),
    "retire": ("retire", "Take agents off the fleet, and keep their history."),
    "parents": ("agents", "Remove one of an agent's parents, or restore it."),
    "rules": ("rules", "Check, propose and decide on rules."),
    "kernels": ("rules", "List kernels, or show an agent's."),
    "hook": ("hook", "Gate the tool calls of a coding agent."),
    "recall": ("recall", "Find earlier tool calls."),
    "faults": ("faults", "Perturb a tool's result, or run an experiment with such faults."),
    "certify": ("certify", "Check the arithmetic and other exact claims in a text."),
    "collapse": ("collapse", "Find the shortest rule that generates a sequence or other data."),
    "conjecture": ("collapse", "Search for a closed form of a sequence."),
    "mcp": ("mcp", "Offer claim checks, recall and status to an MCP client."),
    "doctor": ("doctor", "Test the install and each configured service."),
    "verify": ("ledger", "Check that the ledger, an export or a proof was not tampered with."),
    "export": ("ledger", "Write the ledger to a file that an auditor can check."),
    "prove": ("ledger", "Prove one event and its findings."),
    "audit": ("ledger", "Export a conversation's tool calls and exchanges, with proofs."),
    "checkpoints": ("ledger", "Print the signed checkpoints, to keep elsewhere."),
    "keys": ("keys", "Manage API keys and the ledger's keys."),
    "erase": ("upkeep", "Erase the text of an event, a conversation or a user."),
    "backup": ("upkeep", "Back up the embedded store."),
    "restore": ("upkeep", "Restore a backup."),
    "move": ("move", "Move an embedded store into a cluster."),
    "rebuild": ("upkeep", "Restore the live state from the ledger."),
}
# These need only the plain install, or say for themselves what else they need.
PLAIN = {"hook", "faults", "certify", "collapse", "conjecture", "mcp", "doctor"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name not in PLAIN:
            require_server(cmd_name)
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command


def require_server(command: str) -> None:
    from importlib.metadata import PackageNotFoundError, version

    # These come with the extra, and with nothing else that we require.
    try:
        for distribution in ("chdb", "faust-streaming", "pydantic-settings"):
            version(distribution)
    except PackageNotFoundError:
        raise MissingExtraError(f"keelwatch {command}", "server") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="keelwatch", prog_name="keelwatch")
def keelwatch() -> None:
    """Tells you when an LLM agent stops being the agent you approved, and proves what happened.

    Start with `keelwatch demo`. Settings come from keelwatch.toml and KEELWATCH_* variables.
    """


def main() -> None:
    # The matrices are small, and more threads would only take cores from the other stages.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A batch holds many objects and leaves few cycles. By default they would be searched for every 700 objects.
    gc.set_threshold(50_000, 20)
    # Else Python takes every module and class apart before it ends, which is a fifth of a short command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Events are in any script, and a terminal's encoding may not be.
        sys.stdout.reconfigure(errors="backslashreplace")
    _log_to_stderr()
    try:
        keelwatch(prog_name="keelwatch")
    except KeelwatchError as error:
        click.echo(f"keelwatch: {error}", err=True)
        sys.exit(1 if isinstance(error, BrokenLedgerError) else 2)
    except Exception:
        # Python's own status would be 1, which from `verify` says that the ledger was tampered with.
        traceback.print_exc()
        sys.exit(2)


def _log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # These quote messages or rows when they complain. What matters of their errors reaches ours.
    for library in ("faust", "mode", "aiokafka", "clickhouse_connect", "urllib3"):
        silenced = logging.getLogger(library)
        silenced.addHandler(logging.NullHandler())
        silenced.propagate = False
