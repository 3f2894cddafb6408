"""The `faults` commands. They need only the plain install."""

import gzip
import io
import json
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

import click

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.faults import FAULTS, perturb, read_conversations, run_chain
from keelwatch.records.plain import parse_json

T = TypeVar("T")

_RECORDING_BYTES = 256 * limits.MIB
_FILE = click.File("rb")
_FAULT = click.Choice(FAULTS)
_seed_option = click.option("--seed", default=0, show_default=True, help="The same seed gives the same output.")
_catalogue_option = click.option(
    "--catalogue", type=_FILE, help='Entities to choose from, by field, such as {"company": ["Acme", "Initech"]}.'
)


@click.group()
def faults() -> None:
    """Make plausible but wrong tool results, and measure which checks catch them."""


@faults.command("perturb")
@click.argument("file", type=_FILE, default="-")
@click.option("--fault", type=_FAULT, required=True)
@click.option("--schema", type=_FILE, help="A JSON Schema that the output must fit.")
@click.option("--field", "fields", multiple=True, help="Change only this field: a name, or a path such as rows[0].sku.")
@_catalogue_option
@_seed_option
def perturb_payload(file: BinaryIO, schema: BinaryIO | None, catalogue: BinaryIO | None, **options: Any) -> None:
    """Print the JSON in FILE, or on standard input, with one fault. What changed goes to standard error."""
    wrong = perturb(_json(file), schema=_json(schema) if schema else None, catalogue=_catalogue(catalogue), **options)
    click.echo(json.dumps(wrong.payload, indent=2))
    for change in wrong.changes:
        path, before, after = map(json.dumps, change)
        click.echo(f"{path[1:-1]}: {before} -> {after}", err=True)


@faults.command()
@click.argument("file", type=_FILE, default="-")
@click.option("--fault", "faults", type=_FAULT, multiple=True, default=FAULTS, help="By default, all.")
@click.option("--trials", type=click.IntRange(1, 100_000), default=2_000, show_default=True, help="For each fault.")
@click.option("--schemas", type=_FILE, help="A JSON object that has, for a tool's name, the schema of its result.")
@_catalogue_option
@_seed_option
@click.option("--by-step", is_flag=True, help="Add rows for the first, second, ... call of a conversation.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every step.")
def experiment(
    file: BinaryIO, schemas: BinaryIO | None, catalogue: BinaryIO | None, by_step: bool, as_json: bool, **options: Any
) -> None:
    """Inject faults into the tool calls recorded in FILE, with a Bernoulli chain as the agent.

    FILE is JSON or JSON Lines. A row is a call (tool, arguments, result, conversation_id), one of Keelwatch's events,
    or a transcript (messages).
    """
    conversations = _read(file, read_conversations, _RECORDING_BYTES)
    by_tool = _json(schemas) if schemas else {}
    if not isinstance(by_tool, dict) or not all(isinstance(schema, dict) for schema in by_tool.values()):
        raise BadInputError("--schemas takes a JSON object with a schema for each tool's name")
    report = run_chain(conversations, schemas=by_tool, catalogue=_catalogue(catalogue), **options)
    if as_json:
        click.echo(json.dumps(report.as_json(), indent=2))
    else:
        click.echo(report.table(by_step=by_step))
        click.echo("In brackets: 95% intervals. H1's second source is the recording itself, so H1 shows a best case.")


def _read(file: BinaryIO, parse: Callable[[str], T], limit: int = limits.EVENT_BYTES) -> T:
    data = file.read(limit + 1)
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        if len(data) > limit:
            raise BadInputError(f"larger than {limit // limits.MIB} MiB")
        return parse(data.decode("utf-8-sig"))
    except BadInputError as error:
        fault = str(error)
    except UnicodeDecodeError as error:
        fault = f"not UTF-8 text (byte {error.start + 1})"
    except (gzip.BadGzipFile, EOFError, zlib.error):
        fault = "the gzip data is damaged or cut short"
    raise BadInputError(f"{getattr(file, 'name', '<stdin>')}: {fault}")


def _json(file: BinaryIO) -> Any:
    return _read(file, parse_json)


def _catalogue(file: BinaryIO | None) -> dict[str, list[Any]] | None:
    if not file:
        return None
    catalogue = _json(file)
    if not isinstance(catalogue, dict) or not all(isinstance(values, list) for values in catalogue.values()):
        raise BadInputError("--catalogue takes a JSON object with a list of entities for each field's name")
    return catalogue
