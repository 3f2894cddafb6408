"""A release's prompt and tools are text: masked, and erased with the event that they were drawn from."""

import json
from datetime import UTC, datetime

import pytest

from keelwatch.operations import audit
from keelwatch.operations.erasure import erase, erase_before
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.releases import Release
from keelwatch.records.wire import opening_of
from keelwatch.sinks.tables import row_of
from tests.support import fake_secrets
from tests.support.releases import BOT, tool
from tests.support.stores import stepped
from tests.support.traffic import traffic

WHO = {"operator": "privacy", "reason": "a request"}
IN_PROMPT, IN_TOOL = "llamas in the attic", "alpacas in the cellar"
TOOLS = [tool("lookup", f"Counts the {IN_TOOL}.")]


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    # That takes seconds, and test_erasure.py holds it to the files of the same table.
    monkeypatch.setattr("keelwatch.sinks.erasure.wait_until_gone", lambda _: None)
    with stepped(tmp_path) as pipeline:
        yield pipeline


def calls(user, count=30, tools=TOOLS, prompt=f"You work for Acme. Never mention the {IN_PROMPT}."):
    def call(event):
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": event["request"]}]
        return event | {"id": f"{user}-{event['id']}", "user_id": user, "messages": messages, "tool_definitions": tools}

    return [*map(call, traffic(BOT.id, count))]


def holders(pipeline, *phrases):
    """The store's files and tables that hold any of these. The tables' files are compressed, so their rows are read."""
    files = (file for file in pipeline.store.settings.data.rglob("*") if file.is_file())
    stored = {file.name: file.read_bytes() for file in files if "clickhouse" not in file.parts}
    for table in ("ledger", "texts", "snapshots", "event_rows", "score_rows", "finding_rows", "call_rows"):
        stored[table] = repr(pipeline.rows(f"SELECT * FROM {table}")).encode()
    return {name for name, data in stored.items() if any(phrase.encode() in data for phrase in phrases)}


def contents(pipeline):
    history = ReleaseHistory(pipeline.store.clickhouse)
    (only,) = history.contents(BOT, history.latest(BOT)).values()
    return only


@pytest.mark.parametrize("how", ["user", "age"])
def test_a_releases_text_goes_with_its_event_and_comes_again_from_a_later_one(pipeline, how):
    refused = calls("u7", 1)[0] | {"id": "refused", "time": "no time"}
    pipeline.send([*calls("u7"), refused])
    before = contents(pipeline)
    assert IN_PROMPT in before.template and IN_TOOL in json.dumps(before.tool_definitions)

    if how == "user":
        assert erase(pipeline, "default", None, "user", "u7", **WHO) == 31
    else:
        erase_before(pipeline, None, datetime.now(UTC), **WHO)

    assert holders(pipeline, IN_PROMPT, IN_TOOL) == set()
    assert contents(pipeline).model_dump() == {"template": None, "tool_definitions": {}, "erased": True}
    assert pipeline.problems() == []

    pipeline.send(calls("u8", 3))
    assert contents(pipeline) == before.model_copy(update={"erased": True})
    assert pipeline.findings("alert") == [] and pipeline.problems() == []


def test_it_goes_too_if_the_release_or_its_event_could_not_be_sealed(pipeline, monkeypatch):
    def failing(entry, record):
        # The tools are drawn from the first event, and the template from a later one.
        if record.id == "u7-e0" or (isinstance(record, Release) and record.text and record.event_id != "u7-e0"):
            raise ValueError
        return row_of(entry, record)

    monkeypatch.setattr("keelwatch.sinks.tables.row_of", failing)
    pipeline.send(calls("u7"))
    kept = [text for (text,) in pipeline.rows("SELECT input FROM rejected")]
    assert {text.encode().startswith(opening_of(Release)) for text in kept if IN_PROMPT in text} == {True, False}
    assert IN_TOOL in json.dumps(contents(pipeline).tool_definitions)

    erase(pipeline, "default", None, "user", "u7", **WHO)

    assert holders(pipeline, IN_PROMPT, IN_TOOL) == set()
    assert pipeline.problems() == []


def test_secrets_in_a_prompt_and_in_tools_are_masked_everywhere(pipeline):
    key, jwt, password = fake_secrets.API_KEY, fake_secrets.JWT, fake_secrets.generated(14)
    tools = [
        tool("lookup", f"Call it with {key}.", token={"type": "string", "default": jwt}),
        tool("login", password={"type": "string", "default": password, "description": "The user's password."}),
        {"type": "mcp", "server_label": "shop", "headers": {"Authorization": f"Bearer {jwt}"}},
        tool(key),
    ]
    events = calls("u7", tools=tools, prompt=f"You work for Acme. The key is {key} today.")
    pipeline.take([*events, events[0] | {"id": "refused", "time": "no time"}])
    assert "log.db-wal" in holders(pipeline, "Call it with [masked:api-key]")
    assert holders(pipeline, key, jwt, password) == set()
    pipeline.drain()
    stored = contents(pipeline).tool_definitions
    assert stored.keys() == {"lookup", "login", "shop", "[masked:api-key]"}
    assert stored["login"]["parameters"]["properties"]["password"]["description"] == "The user's password."
    assert holders(pipeline, key, jwt, password) == set()
    assert b"Call it with [masked:api-key]" in b"".join(audit.export(pipeline.store, with_text=True))
