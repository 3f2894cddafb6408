import asyncio
import socket
import sys

import pytest
from mcp import Client, StdioServerParameters

from keelwatch.cli.mcp import mcp
from keelwatch.errors import MissingExtraError
from keelwatch.server.mcp import create_server
from tests.support.processes import KEELWATCH, clean_env


def talk(server, *calls):
    """The names of the tools, then each call's result."""

    async def session():
        async with Client(server) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            return [names, *[await client.call_tool(name, arguments) for name, arguments in calls]]

    return asyncio.run(session())


@pytest.fixture
def nowhere():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_without_a_key_there_are_claim_checks_and_a_refutation_is_a_result(nowhere):
    names, refuted, rule, none, formula, bad = talk(
        create_server(nowhere, None),
        ("certify", {"text": "17 * 3 = 52"}),
        ("collapse", {"surface": [1, "1/2", 0.25, "1/8", "1/16"], "more": 2}),
        ("collapse", {"surface": "2, 3, 5, 7, 11, 13"}),
        ("conjecture", {"terms": [1, 2, 5, 10, 17, 26]}),
        ("collapse", {"surface": [1, 2, "three"]}),
    )
    assert names == ["certify", "collapse", "conjecture"]
    assert not refuted.is_error and refuted.structured_content["counts"]["refuted"] == 1
    assert rule.structured_content["next"] == ["1/32", "1/64"]
    assert not none.is_error and not none.structured_content["verified"]
    assert formula.structured_content["rule"] == "a(n) = n^2 + 1 from n = 0"
    assert bad.is_error and "term 3 is not a finite number" in bad.content[0].text


def test_a_server_that_is_down_costs_only_the_tools_that_need_it(nowhere):
    _, down, certified = talk(create_server(nowhere, "a-key"), ("recall", {}), ("certify", {"text": "2 + 2 = 4"}))
    assert down.is_error and "no answer from Keelwatch" in down.content[0].text
    assert certified.structured_content["counts"]["verified"] == 1


def test_with_a_read_key_the_command_recalls_calls_and_gives_status(embedded):
    embedded.start()
    uses = [
        ("read_file", {"path": "src/player.rs"}, "struct Player"),
        ("search", {"query": "refund policy"}, "30 days"),
    ]
    embedded.send([{"agent_id": "coder", "tool_use": {"name": n, "arguments": a, "result": r}} for n, a, r in uses])
    embedded.api.post("/v1/quarantine", {"agent_id": "coder", "reason": "under review"})
    env = clean_env(KEELWATCH_URL=embedded.url, KEELWATCH_API_KEY=embedded.new_key("assistant", "read"))
    names, by_words, by_arguments, status, unknown = talk(
        StdioServerParameters(command=KEELWATCH, args=["mcp"], env=env),
        ("recall", {"query": "player struct", "limit": 1}),
        ("recall", {"similar": {"query": "refund"}, "agent_id": "coder", "limit": 1}),
        ("agent_status", {"agent_id": "coder"}),
        ("agent_status", {"agent_id": "codre"}),
    )
    assert names == ["certify", "collapse", "conjecture", "recall", "agent_status", "releases", "compare_history"]
    assert [call["tool"] for call in by_words.structured_content["calls"]] == ["read_file"]
    assert [call["tool"] for call in by_arguments.structured_content["calls"]] == ["search"]
    assert status.structured_content["state"] == "quarantined"
    assert unknown.is_error and "no agent named 'codre'" in unknown.content[0].text

    _, refused = talk(create_server(embedded.url, "a-wrong-key"), ("recall", {}))
    assert refused.is_error and "KEELWATCH_API_KEY" in refused.content[0].text
    assert "a-wrong-key" not in refused.content[0].text


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[mcp\]"'):
        mcp.main([], standalone_mode=False)
