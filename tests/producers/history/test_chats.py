"""OpenAI's batches, ShareGPT and Claude Code's transcripts."""

import json

import pytest

from keelwatch.records.parts import UNKNOWN_SHAPE
from tests.support.imports import batch_request, batch_result, conversation, imported, write_lines
from tests.support.imports import transcript_line as line


@pytest.fixture
def read(tmp_path):
    def read(*files, **options):
        return imported(*(write_lines(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate(files)), **options)

    return read


def test_a_batchs_results_get_their_requests_from_its_input_file_in_either_order(read):
    requests = [batch_request("a", "Qa"), batch_request("b", "Qb"), batch_request("expired", "Qc")]
    results = [batch_result("b", "Ab", 1_770_000_009), batch_result("a", '[{"text": "Aa"}]')]
    assert read(results).outline() == [(None, '[{"text": "Aa"}]'), (None, "Ab")]
    for found in (read(requests, results), read(results, requests)):
        assert found.outline() == [("Qa", '[{"text": "Aa"}]'), ("Qb", "Ab")]
        assert (found.column("model"), found.passed_over) == (["served"] * 2, {"batch request with no result": 1})


def test_a_batchs_failures_are_failed_calls_and_its_embeddings_are_passed_over(read):
    refused = {"status_code": 400, "body": {"error": {"message": "Too long.", "type": "invalid_request_error"}}}
    vectors = {"status_code": 200, "body": {"object": "list", "data": [{"embedding": [0.1]}]}}
    found = read(
        [
            {"id": "1", "custom_id": "a", "response": refused, "error": None},
            {"id": "2", "custom_id": "b", "response": None, "error": {"code": "batch_expired", "message": "Late."}},
            {"id": "3", "custom_id": "c", "response": vectors, "error": None},
        ]
    )
    assert (found.outline(), found.passed_over) == ([(None, None)] * 2, {"embedding": 1})
    assert [error.rpartition(": ")[2] for error in found.column("error")] == ["Too long.", "Late."]


def test_a_result_gets_no_request_that_may_be_another_batchs(read):
    found = read([batch_request("a", "Monday")], [batch_request("a", "Tuesday")], [batch_result("a", "A")])
    assert found.outline() == [(None, "A")]
    assert "custom_id more than once" in found.notes[0]


def test_a_conversation_that_repeats_its_first_turn_in_columns_is_read_whole(read):
    turns = [("human", "Q1"), ("gpt", "A1"), ("human", "Q2"), ("gpt", "A2")]
    assert read([conversation(*turns, instruction="Q1", response="A1")]).outline() == [("Q1", "A1"), ("Q2", "A2")]


def test_each_answer_of_a_conversation_is_an_exchange(read):
    turns = [
        ("system", "Be brief."),
        ("human", "Q1"),
        ("gpt", "A1"),
        ("human", '{"a": 1}'),
        ("gpt", "A2"),
        ("human", "?"),
    ]
    found = read([conversation(*turns, id="c1"), conversation(("human", "Q")), conversation(*turns[1:3])])
    assert found.outline() == [("Q1", "A1"), ('{"a": 1}', "A2"), ("Q1", "A1")]
    assert found.events[1]["messages"][0] == {"role": "system", "content": "Be brief."}
    first, second, other = found.column("conversation_id")
    assert first == second == "c1" != other
    assert found.passed_over == {"conversation with no answer": 1}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (("function_call", '{"name": "find", "arguments": {"n": 7}}'), ("observation", '{"ok": true}')),
        (
            ("gpt", """<functioncall> {"name": "find", "arguments": '{"n": 7}'}"""),
            ("function-response", '{"ok": true}'),
        ),
        (
            ("gpt", '<tool_call>\n{"name": "find", "arguments": {"n": 7}}\n</tool_call>'),
            ("tool", '<tool_response>\n{"name": "find", "content": {"ok": true}}\n</tool_response>'),
        ),
    ],
)
def test_a_conversations_function_calls_are_tool_calls_and_not_answers(read, call, result):
    found = read([conversation(("human", "Q"), call, result, ("gpt", "A"), tools='[{"name": "find"}]')])
    assert found.outline() == [("Q", ""), ("find", {"n": 7}, {"ok": True}), ("Q", "A")]
    assert found.events[0]["tool_definitions"] == [{"name": "find"}]


def test_a_conversation_with_a_stranger_is_set_aside_alone(read):
    found = read([conversation(("human", "Q"), ("narrator", "?")), conversation(("human", "Q"), ("gpt", "A"))])
    assert (found.outline(), found.faults[0][0]) == ([("Q", "A")], "0.jsonl:1")
    assert found.faults[0][1].startswith("turn 2: ")


@pytest.mark.parametrize("table", [False, True])
def test_chat_messages_that_are_mapped_stay_one_exchange(tmp_path, table):
    messages = [{"role": role, "content": f"{role}{n}"} for n in (1, 2) for role in ("user", "assistant")]
    path = write_lines(tmp_path / "log.jsonl", [{"conversations": messages}])
    if table:
        (path := tmp_path / "log.csv").write_text(
            'id,conversations\n1,"' + json.dumps(messages).replace('"', '""') + '"\n'
        )
    assert imported(path, columns={"messages": "conversations"}, agent="a").outline() == [("user2", "assistant2")]


USE = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "ls"}}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "No such folder", "is_error": True}


def test_a_transcripts_replies_are_joined_from_their_lines_and_answer_what_the_user_typed(read):
    found = read(
        [
            {"type": "summary", "summary": "Listing", "leafUuid": "u7"},
            line(1, "user", "<system-reminder>Be safe.</system-reminder>\nList it."),
            line(2, "assistant", [{"type": "thinking", "thinking": "Hm."}], "m1"),
            line(3, "assistant", [{"type": "text", "text": "Looking."}], "m1"),
            line(4, "assistant", [USE], "m1"),
            line(5, "user", [RESULT]),
            line(6, "user", "Caveat: written by the program.", isMeta=True),
            line(7, "assistant", [{"type": "text", "text": "It is gone."}]),
        ]
    )
    use = ("Bash", {"command": "ls"}, "No such folder")
    assert found.outline() == [("List it.", "Looking."), use, ("List it.", "It is gone.")]
    assert (found.events[1]["tool_use"]["status"], set(found.column("conversation_id"))) == ("failed", {"s"})
    assert found.passed_over == {"summary line": 1, "meta line": 1}


def test_a_transcript_follows_its_branches_and_its_sub_agents(read):
    side = {"isSidechain": True, "agentId": "a1"}
    session = [line(1, "user", "First"), line(2, "user", "Dropped"), line(6, "assistant", "A", parentUuid="u1")]
    found = read(session, [line(3, "user", "Search", parentUuid=None, **side), line(4, "assistant", "Found", **side)])
    assert found.outline() == [("Search", "Found"), ("First", "A")]
    assert found.column("agent_id") == ["claude-code-subagent", "claude-code"]
    assert found.column("parent_id") == ["claude-code", None]


def test_a_reply_of_an_unknown_shape_is_not_an_empty_one(read):
    found = read([line(1, "user", "Q"), line(2, "assistant", [{"type": "song", "lines": 3}])])
    assert found.outline() == [("Q", UNKNOWN_SHAPE)]


def test_an_error_of_the_api_in_a_transcript_is_a_failed_call(read):
    text = 'API Error: 529 {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}'
    found = read([line(1, "user", "Q"), line(2, "assistant", text, isApiErrorMessage=True)])
    assert (found.outline(), found.events[0]["metadata"]["http_status"]) == ([("Q", None)], 529)
