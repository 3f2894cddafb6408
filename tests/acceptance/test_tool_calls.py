"""Tool calls from the API to recall, findings and the audit report, on both runtimes."""

import json

import pytest
from click.testing import CliRunner

import keelwatch
from keelwatch.cli import keelwatch as command_line
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.provenance.bundles import verify_bundle
from keelwatch.provenance.notes import PublicKey
from tests.support.deployments import ADMIN_KEY
from tests.support.tool_calls import tool_call

ORDER = {"order_id": "ORD-48213"}
REFUSED = {"gates": [{"name": "read_only", "phase": "pre", "passed": False, "message": "it writes\x1b[2J"}]}
EVENTS = [
    {"id": "ask", "agent_id": "bot", "conversation_id": "c1", "request": "Is it paid?", "response": "2 + 2 = 5"},
    tool_call("read", "get_order", ORDER, {"order_id": "ORD-77120", "baggage": 2}),
    tool_call("drop", "cancel_order", ORDER, agent="helper", status="blocked", use=REFUSED),
    tool_call("apart", "read_file", {"path": "src/player.c"}, "struct Player", conversation="c2"),
]


@pytest.fixture(scope="module")
def server(served):
    served.send([event | {"time": f"2026-01-05T10:00:0{n}Z"} for n, event in enumerate(EVENTS)] + EVENTS[1:2])
    return served


def run(*arguments):
    return CliRunner().invoke(command_line, [*map(str, arguments)], env={"KEELWATCH_API_KEY": ADMIN_KEY})


def test_the_sdk_recalls_in_five_ways(server):
    with keelwatch.Recall(server.url, api_key=ADMIN_KEY) as recall:
        assert recall.catch_up()
        assert recall.search("player struct")[0]["id"] == "apart"
        assert recall.search("luggage")[0]["id"] == "read"
        assert [(call["id"], call["status"]) for call in recall.by_tool("cancel_order")] == [("drop", "blocked")]
        assert [call["id"] for call in recall.by_conversation("c1")] == ["read", "drop"]
        assert recall.similar({"path": "src/enemy.c"})[0]["arguments"] == {"path": "src/player.c"}
        with keelwatch.context(conversation_id="c2"):
            assert {call["id"] for call in recall.context_for("refund", ORDER)} == {"read", "drop", "apart"}
        with pytest.raises(BadInputError, match="limit"):
            recall.search("order", limit=0)


def test_recall_and_audit_need_the_role_read_and_keep_to_its_tenant(server):
    with pytest.raises(ConfigError, match="role read"):
        server.client(server.new_key("app", "emit")).post("/v1/recall", {})
    stranger = server.client(server.new_key("stranger", "read", "other"))
    assert stranger.post("/v1/recall", {"query": "order"}) == {"calls": []}
    with pytest.raises(BadInputError, match="no conversation"):
        list(stranger.lines("/v1/audit", conversation_id="c1"))


def test_the_command_lists_calls_with_why_they_matched(server):
    assert "why: words: struct, player" in run("recall", "struct", "player", "--url", server.url).output
    before = run("recall", "--before", "write_file", '{"path": "src/player.c"}', "--json", "--url", server.url)
    assert [call["id"] for call in json.loads(before.output)] == ["apart"]


def test_an_audit_report_reads_in_order_and_verifies_offline_only_as_it_was_written(server, tmp_path):
    file, key = tmp_path / "c1.jsonl", server.api.get("/v1/public-key")["key"]
    shown = run("audit", "c1", "--out", file, "--url", server.url).stdout
    verified = run("verify", file, "--key", key)
    assert verified.exit_code == 0 and verified.stdout.startswith(shown)
    expected = [
        "1 exchange and 2 tool calls: 1 validated, 1 blocked, 0 failed",
        "1. 2026-01-05 10:00:00 UTC, bot answered",
        "claims: 0 verified, 1 refuted, 0 refused; 2 + 2 = 5",
        "bot called get_order: validated",
        "sent again: the same",
        "suspect result: H3 on get_order: ",
        "helper called cancel_order: blocked",
        "pre-gate read_only: failed: it writes\\x1b[2J",
    ]
    assert sorted(expected, key=shown.index) == expected and "player" not in file.read_text()

    lines = file.read_bytes().splitlines(keepends=True)
    (blocked,) = (line for line in lines if b"cancel_order" in line)
    changes = [b"", blocked.replace(b"blocked", b"validated"), blocked.replace(b"ORD-48213", b"ORD-1"), blocked * 2]
    for changed in changes:
        assert verify_bundle(b"".join(lines).replace(blocked, changed).splitlines(), PublicKey.parse(key)).problems
    assert verify_bundle([lines[0].replace(b'"c1"', b'"c9"'), *lines[1:]], PublicKey.parse(key)).problems

    bare = run("audit", "c1", "--no-text", "--agent", "helper", "--out", file, "--url", server.url).stdout
    assert "0 exchanges and 1 tool call" in bare and "ORD-48213" not in bare + file.read_text()


@pytest.mark.parametrize(("event_id", "kind"), [("ask", "certificate"), ("read", "suspect_result")])
def test_an_events_proof_covers_the_findings_that_quote_it(server, event_id, kind):
    lines = [line.encode() for line in server.api.lines("/v1/proof", event_id=event_id)]
    result = verify_bundle(lines, PublicKey.parse(server.api.get("/v1/public-key")["key"]))
    assert result.problems == []
    assert [bool(record["text"]) for record in result.proven if record["kind"] == kind] == [True]


def test_an_erased_conversation_is_not_recalled_and_its_report_still_stands(server):
    server.send([tool_call("private", "note", {"text": "llamas"}, conversation="c7")])
    assert server.api.post("/v1/recall", {"query": "llamas"})["calls"][0]["id"] == "private"
    server.api.post("/v1/erase", {"scope": "conversation", "value": "c7", "reason": "a request"})
    assert server.api.post("/v1/recall", {"query": "llamas"}) == {"calls": []}
    assert server.value("SELECT uniqExact(call) FROM call_terms") == 3
    assert "text: erased" in run("audit", "c7", "--url", server.url).stdout
