"""The `doctor` command. It runs on the plain install, and imports the server's parts only if they are there."""

import json
import os
import sys
from pathlib import Path

import click

from keelwatch.cli.doctor.checks import Check, CheckResult, run_together
from keelwatch.cli.doctor.plain import has_extra, install_checks, url_check
from keelwatch.cli.options import json_option
from keelwatch.errors import ConfigError
from keelwatch.kafka_security import KafkaSecurity


@click.command()
@click.option("--data", type=click.Path(path_type=Path), metavar="DIR", help="The embedded store.")
@click.option("--config", type=click.Path(path_type=Path), help="The settings file. Default: keelwatch.toml.")
@click.option("--seconds", default=30, show_default=True, type=click.IntRange(1, 600), help="Each check's deadline.")
@json_option
def doctor(data: Path | None, config: Path | None, seconds: int, as_json: bool) -> None:
    """Test the install and each configured service. Exit status 1 means that a check failed.

    It changes nothing and sends no alert. The judge and each agent's endpoint get one short prompt.
    """
    results = _in_turn(install_checks(), seconds)
    try:
        results += _configured(data, config, seconds) if has_extra("server") else _app(config, seconds)
    except ConfigError as error:
        results.append(("settings", CheckResult("failed", str(error), "Correct it, and the services can be checked.")))
    failed = sum(outcome.status == "failed" for _, outcome in results)
    if as_json:
        checks = [{"name": name, **outcome._asdict()} for name, outcome in results]
        click.echo(json.dumps({"ok": not failed, "checks": checks}, indent=2))
    else:
        _print(results)
        click.echo(f"\n{failed} of {len(results)} checks failed." if failed else "\nNo check failed.")
    sys.exit(1 if failed else 0)


def _in_turn(checks: list[Check], seconds: int) -> list[tuple[str, CheckResult]]:
    """For checks that work the processor, and would use up each other's time."""
    return [result for check in checks for result in run_together([check], seconds)]


def _configured(data: Path | None, config: Path | None, seconds: int) -> list[tuple[str, CheckResult]]:
    from keelwatch.cli.doctor.local import local_checks
    from keelwatch.cli.doctor.services import service_checks
    from keelwatch.server.discovery import await_start
    from keelwatch.settings import load_settings

    settings = load_settings(config, data=data)
    await_start(settings.data, seconds)
    return [
        ("settings", CheckResult("ok", f"valid, for {'a cluster' if settings.kafka else 'an embedded store'}")),
        *_in_turn(local_checks(settings), seconds),
        *run_together(service_checks(settings), seconds),
    ]


def _app(config: Path | None, seconds: int) -> list[tuple[str, CheckResult]]:
    """The SDK reads no file: it has only these variables."""
    if config:
        raise ConfigError("a settings file is read only with the 'server' extra")
    if not (url := os.environ.get("KEELWATCH_URL")):
        return [("url", CheckResult("skipped", "KEELWATCH_URL is not set", "Set it to test the way to a server."))]
    check = url_check(url, os.environ.get("KEELWATCH_API_KEY"), KafkaSecurity.from_environment())
    return run_together([check], seconds)


def _print(results: list[tuple[str, CheckResult]]) -> None:
    width = max(len(name) for name, _ in results)
    for name, (status, detail, advice) in results:
        first, *more = [*detail.split("\n"), *(advice.split("\n") if advice else [])]
        for line in (f"{status:<8} {name:<{width}}  {first}", *(f"{'':<{width + 11}}{each}" for each in more)):
            # A detail may quote what a server said.
            click.echo("".join(char if char.isprintable() else " " for char in line))
