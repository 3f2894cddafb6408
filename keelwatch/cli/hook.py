"""The command that gates a coding agent's tool calls: `hook`."""

import contextlib
import json
import shlex
import sys
from pathlib import Path

import click

from keelwatch.cli.options import FOLDER
from keelwatch.errors import ConfigError
from keelwatch.producers.claude_code.process import AGENT, DEADLINE, checked, gates_in, run

_agent_option = click.option("--agent", default=AGENT, metavar="ID", help=f"Default: {AGENT}.")
_kernel_option = click.option(
    "--kernel", type=click.Path(path_type=Path), metavar="FILE", help="A kernel whose gates hold too."
)
_data_option = click.option("--data", type=FOLDER, metavar="DIR", help="The embedded store that is to seal the calls.")


@click.group()
def hook() -> None:
    """Gate the tool calls of Claude Code. `keelwatch hook settings` prints what installs it."""


@hook.command("claude-code")
@_agent_option
@_kernel_option
@_data_option
def claude_code(agent: str, kernel: Path | None, data: Path | None) -> None:
    """Read a PreToolUse message, and print a denial or {}. On any failure exit 2, which blocks the call."""
    run(agent, kernel, data)


@hook.command()
@_agent_option
@_kernel_option
@_data_option
def settings(agent: str, kernel: Path | None, data: Path | None) -> None:
    """Print the settings that install the hook. Merge them into .claude/settings.json."""
    gates_in(kernel)
    # -P keeps a package in the agent's project from standing in for ours.
    words = [sys.executable, "-P", "-m", "keelwatch", "hook", "claude-code"]
    words += ["--agent", checked(agent)] if agent != AGENT else []
    for option, path in (("--kernel", kernel), ("--data", data)):
        words += [option, str(path.absolute())] if path else []
    # Before 2.1.295 Claude Code has no onFailure, and any status but 2 lets the call through, as after an uninstall.
    command = f"{shlex.join(words)} || exit 2"
    entry = {"type": "command", "command": command, "timeout": 3 * DEADLINE, "onFailure": "block"}
    click.echo(json.dumps({"hooks": {"PreToolUse": [{"matcher": "*", "hooks": [entry]}]}}, indent=2))


@hook.command()
@_data_option
def deliver(data: Path | None) -> None:
    """Send the spooled calls now: to KEELWATCH_URL if it is set, and else into the embedded store."""
    from keelwatch.producers.claude_code.forwarder import SpoolForwarder, local_folders
    from keelwatch.producers.claude_code.hook import destination, folder_for

    (url, key), sent = destination(data), 0
    with contextlib.ExitStack() as opened:
        folders = [*local_folders(None), folder_for(None, url, key)]
        if not url:
            from keelwatch.cli import require_server

            require_server("hook deliver without KEELWATCH_URL")
            from keelwatch.cli.connect import Target, settle
            from keelwatch.settings import load_settings

            loaded = load_settings(None, data=data)
            api = opened.enter_context(Target(loaded, None).connect(create=True))
            opened.callback(settle, api)
            url, key, folders = api.url, api.key, list(local_folders(loaded.data))
        for folder in folders:
            with contextlib.closing(SpoolForwarder(folder, url, key)) as forwarder:
                try:
                    forwarder.deliver()
                except OSError as error:
                    raise ConfigError(f"the spool in {folder.path} cannot be used: {error.strerror}") from None
                sent += forwarder.sent
    click.echo(f"Calls delivered: {sent:,}.")
