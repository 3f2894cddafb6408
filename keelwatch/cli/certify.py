"""The `certify` command."""

import json
import os
import sys

import click

from keelwatch.claims import certificate
from keelwatch.cli.inputs import read_text
from keelwatch.errors import BadInputError

_COLOURS = {"VERIFIED": "green", "REFUTED": "red", "REFUSED": "yellow"}
_SHOWN_CHARS = 100


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("text")
@click.option("--json", "as_json", is_flag=True, help="Print the certificate as JSON.")
@click.option("--gate", is_flag=True, help="Exit 1 if a claim is refuted, or if not all could be checked.")
def certify(text: str, as_json: bool, gate: bool) -> None:
    """Check the arithmetic and other exact claims in TEXT. With - for TEXT, read it from standard input.

    \b
    keelwatch certify "15% of 80 is 12, and 1,011 is prime."
    keelwatch certify - --gate < answer.md
    """
    if text == "-":
        text = read_text(click.get_binary_stream("stdin"), "standard input", mebibytes=16)
    elif text.startswith("--") and " " not in text:
        raise click.NoSuchOption(text)
    elif os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long text)
        # Its name has no false claim in it, so it would pass the gate.
        raise BadInputError("TEXT names a file. To check what is in it, run: keelwatch certify - < FILE")
    result = certificate.certify(text)
    if as_json:
        click.echo(json.dumps(result))
    else:
        _show(result)
    sys.exit(1 if gate and not certificate.passes(result) else 0)


def _show(result: certificate.Certificate) -> None:
    for claim in result["claims"]:
        status = click.style(f"{claim['status']:<8}", fg=_COLOURS[claim["status"]])
        click.echo(f"{status}  {_one_line(claim['text'])}  ({claim['reason']})")
    counts = result["counts"]
    if counts["checkable"]:
        click.echo(f"{counts['verified']} verified, {counts['refuted']} refuted, {counts['refused']} refused.")
    else:
        click.echo("No checkable claim.")
    if not result["complete"]:
        click.echo("Incomplete: the text is past a bound, and not all of it was checked.")


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > _SHOWN_CHARS:
        text = f"{text[: _SHOWN_CHARS // 2]} … {text[-_SHOWN_CHARS // 2 :]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
