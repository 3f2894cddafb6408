"""The `mcp` command."""

import os
from importlib.util import find_spec

import click

from keelwatch.errors import MissingExtraError


@click.command()
@click.option("--url", envvar="KEELWATCH_URL", default="http://127.0.0.1:8750", show_default=True, help="The server.")
def mcp(url: str) -> None:
    """Serve the Model Context Protocol on standard input and output. An MCP client starts this command.

    The tools are certify, collapse and conjecture. With a key in KEELWATCH_API_KEY there are also
    recall and agent_status, which ask the server at --url or KEELWATCH_URL.
    """
    if not find_spec("mcp"):
        raise MissingExtraError("keelwatch mcp", "mcp")
    from keelwatch.server.mcp import create_server

    create_server(url, os.environ.get("KEELWATCH_API_KEY", "").strip()).run("stdio")
