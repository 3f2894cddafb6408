"""The options that say how to read a file of events."""

import codecs
import io

import click

from keelwatch.producers.files import FIELDS


def _columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        field, _equals, column = (part.strip() for part in pair.partition("="))
        if field not in FIELDS and column in FIELDS:
            field, column = column, field
        if field not in FIELDS or not column:
            raise click.BadParameter(f"{pair!r} is not FIELD=COLUMN, where FIELD is one of {', '.join(FIELDS)}")
        columns[field] = column
    return columns


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"there is no text encoding named {name!r}") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


map_option = click.option(
    "--map",
    "columns",
    multiple=True,
    metavar="FIELD=COLUMN",
    callback=_columns,
    help="Where a field is, such as request=text or response=result.choices.0.text. May be repeated.",
)
encoding_option = click.option(
    "--encoding", default="utf-8", metavar="NAME", callback=_encoding, help="Of text files. Default: utf-8."
)
