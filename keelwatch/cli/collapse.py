"""The commands that look for a rule: `collapse` and `conjecture`. Both run on the plain install."""

import json
import re
import sys
from decimal import Decimal
from typing import Any, BinaryIO, get_args

import click

from keelwatch.claims import generators
from keelwatch.claims.conjecture import closed_forms
from keelwatch.claims.conjecture.closed_forms import MAX_SECONDS, SECONDS
from keelwatch.claims.generators.generator import Generator, SurfaceKind
from keelwatch.claims.generators.terms import written_terms
from keelwatch.cli.inputs import read_text
from keelwatch.cli.options import json_option
from keelwatch.errors import BadInputError

_NOT_SPACE = re.compile(r"\S")

# So that -3 is a term, not an option.
_NEGATIVES = {"ignore_unknown_options": True}
_words = click.argument("words", metavar="[SURFACE]...", nargs=-1)
_file = click.option("--file", type=click.File("rb"), help="Read the surface from a file; - is standard input.")
_next = click.option(
    "--next", "more", default=5, show_default=True, type=click.IntRange(0, 1_000), help="How many more terms to print."
)


@click.command(context_settings=_NEGATIVES)
@_words
@_file
@click.option("--kind", type=click.Choice(get_args(SurfaceKind)), help="What the surface is, if it could be mistaken.")
@_next
@json_option
def collapse(words: tuple[str, ...], file: BinaryIO | None, kind: SurfaceKind | None, more: int, as_json: bool) -> None:
    """Find the shortest rule that generates SURFACE, and try it on the part that it was not fitted to.

    A surface is numbers, a string, a plain text and its cipher text, Python code, or JSON: a graph or
    records. Exit status 1 means that no rule was verified.

    \b
    keelwatch collapse 1 1 2 3 5 8 13 21
    keelwatch collapse "attack at dawn" "dwwdfn dw gdzq"
    keelwatch collapse --file records.json
    """
    surface = _surface(words, file, kind)
    generator = generators.collapse(surface, kind)
    # Otherwise a column of numbers under a header would be said to have no rule.
    if not kind and (generator.kind, generator.family) == ("string", "literal") and "\n" in surface:
        raise BadInputError(
            "the surface has several lines, and is not numbers alone, JSON or Python code. "
            "Remove any header, comment or cell that is no number, or give --kind string"
        )
    _report(generator, more, as_json)


@click.command(context_settings=_NEGATIVES)
@_words
@_file
@click.option("--seed", default=0, show_default=True, help="The same seed tries the same formulas.")
@click.option("--seconds", default=SECONDS, show_default=True, help=f"When to give up; at most {MAX_SECONDS:.0f}.")
@_next
@json_option
def conjecture(
    words: tuple[str, ...], file: BinaryIO | None, seed: int, seconds: float, more: int, as_json: bool
) -> None:
    """Search for a formula in n that gives the numbers in SURFACE, from n = 0.

    It needs the 'conjecture' extra. Exit status 1 means that no formula was verified.

    \b
    keelwatch conjecture 2 5 13 35 97 275 793
    """
    _report(closed_forms.conjecture(_surface(words, file, "numbers"), seed=seed, seconds=seconds), more, as_json)


def _surface(words: tuple[str, ...], file: BinaryIO | None, kind: SurfaceKind | None) -> Any:
    if unknown := [word for word in words if word[:2] == "--" and word[2:3].isalpha()]:
        raise click.NoSuchOption(unknown[0])
    if bool(words) == bool(file):
        raise click.UsageError("give a surface or --file, and not both")
    if file or words == ("-",):
        text = read_text(file or sys.stdin.buffer, "the surface", mebibytes=8)
        text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    elif len(words) == 1 or kind in ("string", "code"):
        text = " ".join(words)
    else:
        return (kind != "cipher" and written_terms(" ".join(words))) or list(words)
    if kind in ("string", "code") or not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return _parsed(text)
    except (ValueError, RecursionError) as error:
        if written_terms(text):
            return text
        cause = f"{error.msg}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "past a limit"
        raise BadInputError(f"the surface is not valid JSON ({cause}). For other text, give its --kind") from None


def _parsed(text: str) -> Any:
    """JSON, or JSON Lines. A decimal keeps all its digits."""
    decoder, at = json.JSONDecoder(parse_float=Decimal), 0
    values: list[Any] = []
    while start := _NOT_SPACE.search(text, at):
        if values and "\n" not in text[at : start.start()]:
            raise json.JSONDecodeError("Extra data", text, at)
        value, at = decoder.raw_decode(text, start.start())
        values.append(value)
    return values if len(values) > 1 else values[0]


def _report(generator: Generator, more: int, as_json: bool) -> None:
    summary = generator.summary(more)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        click.echo(f"{generator.kind}, {generator.family}: {generator.explanation}")
        if following := summary["next"]:
            click.echo(f"Next: {', '.join(following) if generator.kind == 'numbers' else repr(''.join(following))}")
    sys.exit(0 if generator.verified else 1)
