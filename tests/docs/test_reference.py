"""The manual's links resolve, it names all that the product has, and it names nothing else.

tests/test_settings.py does the same for the settings.
"""

import importlib
import inspect
import pkgutil
import re
import shlex
from urllib.parse import urlsplit

import click
import pytest

from keelwatch import cli
from keelwatch.records.event import Event, ToolUse
from keelwatch.server import routes
from keelwatch.stream_agents.topology import STAGES
from tests.docs.manual import PAGES, anchors, blocks, inline_code, links
from tests.support.data import ROOT

TEXTS = {page: path.read_text() for page, path in PAGES.items()}


def test_every_link_and_anchor_resolves():
    broken = []
    for path in [*PAGES.values(), ROOT / "CHANGELOG.md"]:
        for link in (link for link in map(urlsplit, links(path.read_text())) if not link.scheme):
            target = path.parent / link.path if link.path else path
            if not target.exists() or (link.fragment and link.fragment not in anchors(target.read_text())):
                broken.append(f"{path.name}: {link.geturl()}")
    assert broken == []


def test_the_files_that_pages_name_exist():
    named = {(page, code) for page, text in TEXTS.items() for code in inline_code(text)}
    paths = re.compile(r"(keelwatch|tests|benchmarks|docs|infra)/[\w/]*(/|\.\w+)")
    assert [(page, code) for page, code in named if paths.fullmatch(code) and not (ROOT / code).exists()] == []


def test_the_readme_has_every_page_in_its_table():
    table = links(TEXTS["README"].partition("## The manual")[2])
    assert {f"docs/{page}.md" for page in PAGES if page != "README"} - set(table) == set()


def test_the_routes_and_their_roles_are_those_of_the_server():
    def plain(route):
        return re.sub(r"\{\w+\}", "{}", route)

    def role_of(route):
        checks = [each.call for each in route.dependant.dependencies if each.name in ("caller", "_")]
        return inspect.getclosurevars(checks[0]).nonlocals["role"] if checks else "Any"

    served = {
        plain(f"{method} {'/v1' * (module.name != 'metrics')}{route.path}"): role_of(route)
        for module in pkgutil.iter_modules(routes.__path__)
        for route in importlib.import_module(f"{routes.__name__}.{module.name}").router.routes
        for method in route.methods
    }
    rows = re.findall(r"^\| (`(?:GET|POST|DELETE) .*?) \| (\w+) \|", TEXTS["api"], re.MULTILINE)
    assert {plain(route): role for cell, role in rows for route in inline_code(cell)} == served


def test_every_stage_is_described():
    assert set(re.findall(r"^\| (\w+) \|.*\.py` \|$", TEXTS["architecture"], re.MULTILINE)) == set(STAGES)
    assert set(STAGES) - set(inline_code(TEXTS["cluster"])) == set()


@pytest.mark.parametrize("model", [Event, ToolUse])
def test_every_field_of_an_event_is_described(model):
    first_cells = "\n".join(re.findall(r"^\| (.*?) \|", TEXTS["events"], re.MULTILINE))
    assert set(model.model_fields) - set(inline_code(first_cells)) == set()


def test_every_command_is_shown():
    code = [each for text in TEXTS.values() for each in (*inline_code(text), *(b.text for b in blocks(text)))]
    assert set(cli.COMMANDS) - set(re.findall(r"keelwatch (\w+)", "\n".join(code))) == set()


def test_the_commands_and_options_in_the_prose_exist():
    unknown = []
    for page, text in TEXTS.items():
        for code in (code for code in inline_code(text) if code.startswith("keelwatch ")):
            command, words = cli.keelwatch, shlex.split(code)[1:]
            while isinstance(command, click.Group) and words and not words[0].startswith("-"):
                command = command.get_command(click.Context(command), words.pop(0))
            options = {"--help", *(name for p in getattr(command, "params", ()) for name in p.opts + p.secondary_opts)}
            if command is None or set(re.findall(r"--[\w-]+", " ".join(words))) - options:
                unknown.append(f"{page}: {code}")
    assert unknown == []


def test_the_pythons_that_are_claimed_are_those_that_are_tested():
    newest = dict(re.findall(r"^NEWEST_FOR_(\w+) := 3\.(\d+)$", (ROOT / "Makefile").read_text(), re.MULTILINE))
    classified = re.findall(r"Python :: 3\.(\d+)", (ROOT / "pyproject.toml").read_text())
    assert list(map(int, classified)) == list(range(11, int(newest["SDK"]) + 1))
    assert set(re.findall(r"\b3\.(1\d)\b", TEXTS["README"])) == {"11", *newest.values()}
