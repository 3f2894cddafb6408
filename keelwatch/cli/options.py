"""The options that several commands take. It needs only the plain install."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

data_option = click.option("--data", type=FOLDER, metavar="DIR", help="The embedded store. Default: keelwatch-data.")
config_option = click.option("--config", type=FILE, help="The settings file. Default: keelwatch.toml.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
seen_option = click.option(
    "--seen", metavar="MARK", help="Do nothing if things have changed since you were shown this mark."
)


def naming(seen: str | None) -> dict[str, str]:
    """The part of a request that names the state which was seen."""
    return {} if seen is None else {"seen": seen}
