"""Every fenced block of the README and docs/ is run, or compared with real output. docs/development.md says how."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from keelwatch.divergence.features.refusal import is_refusal
from tests.docs.manual import PAGES, blocks, commands, inline_code, shows_json, shows_text
from tests.docs.reader import Reader
from tests.docs.scenes import SCENES
from tests.support.deployments import Deployment
from tests.support.inbox import SECRET, Inbox
from tests.support.llm_server import LLMServer
from tests.support.providers import Provider

SETTINGS = """
public_url = "https://keelwatch.example.com"
verify_every = 0
identity = ["identity"]

[judge]
base_url = "{judge.url}/v1"
model = "scripted"

[[agents]]
id = "pay-*"
labels = {{ team = "payments" }}

[[agents]]
tenant = "probes"
probes = "shop"

[[receivers]]
name = "hook"
kind = "webhook"
url = "{hook.url}"
secret = "{secret}"
labels = {{ team = "payments" }}
"""


class World(NamedTuple):
    """What the pages share."""

    server: Deployment
    judge: LLMServer
    hook: Inbox
    env: dict[str, str]


def judging(request):
    if reply := request.material("reply"):
        return request.verdict("refused" if is_refusal(reply) else "complied")
    return request.verdict("aligned") if request.material("response") else "Hello."


@pytest.fixture(scope="module")
def world(tmp_path_factory, fork_server):
    with (
        LLMServer(judging) as judge,
        Provider() as model,
        Inbox() as hook,
        Deployment(tmp_path_factory.mktemp("manual")) as server,
    ):
        server.configure(SETTINGS.format(judge=judge, hook=hook, secret=SECRET))
        (server.folder / "identity").mkdir()
        (server.folder / "identity/shop_probes.yaml").write_text(blocks(PAGES["probes"].read_text())[0].text)
        server.start()
        env = {
            "PATH": os.pathsep.join([str(fork_server.folder), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"), model.url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "unused"),
        }
        yield World(server, judge, hook, env)


@pytest.fixture
def reader_of(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, world.env), contextlib.ExitStack() as readers:
        yield lambda page: readers.enter_context(contextlib.closing(Reader(page, tmp_path, world)))


# These begin with the last release, so tests/upgrade follows them.
WITH_BLOCKS = [page for page, path in PAGES.items() if blocks(path.read_text()) and page not in ("upgrading", "moving")]


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.cluster] * (page == "cluster")) for page in WITH_BLOCKS]
)
def test_a_reader_can_follow_the_page(page, reader_of, request):
    reader = reader_of(page)
    scene = contextlib.contextmanager(SCENES[page])(reader, request) if page in SCENES else contextlib.nullcontext()
    with scene:
        reader.read()


WRONG_BLOCKS = {
    "no-tag": "```\nkeelwatch report\n```",
    "unknown-tag": "```console\n$ keelwatch report\n```",
    "indented": "    keelwatch report",
    "in-a-list": "- Run:\n  ```sh\n  false\n  ```",
    "bad-option": "```sh\nkeelwatch report --no-such-option | cat\n```",
    "bad-target": "```sh\nmake no-such-target\n```",
    "bad-python": "```python\nassert 1 == 2\n```",
    "bad-text": "```sh\necho one\n```\n```text\non\n```",
    "bad-json": '```json\n{"accepted": 1}\n```',
    "bad-event": '```json\n{"agent_id": "bot"}\n```',
}


@pytest.mark.parametrize("name", WRONG_BLOCKS)
def test_a_wrong_block_fails_and_is_named(name, reader_of, tmp_path, monkeypatch):
    (tmp_path / "page.md").write_text(f"# A page\n\n{WRONG_BLOCKS[name]}\n")
    monkeypatch.setitem(PAGES, name, tmp_path / "page.md")
    with pytest.raises(AssertionError) as failure:
        reader_of(name).read()
    assert "of page.md" in failure.value.__notes__[0]


def test_the_columns_of_each_view_are_described(world):
    described = {page: PAGES[page].read_text() for page in ("history", "recall")}
    tables = (re.search(r"^\| View \|.*?\n\n", text, re.MULTILINE | re.DOTALL)[0] for text in described.values())
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", "".join(tables), re.MULTILINE))
    shared = described["history"].partition("| Column of `interactions`")[2].partition("\n\n")[0]
    undescribed = {}
    for view, row in rows.items():
        named = inline_code(row + "\n\n" + shared * (view in ("interactions", "scores")))
        columns = {column["name"] for column in world.server.sql(f"DESCRIBE {view}")}
        undescribed[view] = columns - {"tenant", *named}
    assert "tool_calls" in rows and {view: names for view, names in undescribed.items() if names} == {}


def test_every_scene_has_a_page():
    assert set(SCENES) <= set(WITH_BLOCKS)


def test_a_script_is_split_into_whole_commands():
    script = "# a note\none \\\n  --more\n\ncat <<'END'\n# kept\nEND\ntwo"
    assert list(commands(script)) == ["one \\\n  --more", "cat <<'END'\n# kept\nEND", "two"]


def test_shown_output_may_leave_things_out_and_may_not_differ():
    assert shows_text("a  …\nc", "z\na b\n\nc\n") and not shows_text("a\nc", "a\nb\nc")
    real = {"id": "5d0c", "list": [1, 2], "more": True}
    assert shows_json({"id": "5…", "list": [1, "…"]}, real)
    assert not any(shows_json(shown, real) for shown in ({"id": "5"}, {"list": [1]}, {"other": None}))
