import json

import pytest

from keelwatch.hijack.trail import Trail
from tests.support.hijacked_runs import ASKED, MAIL, PLANTED, READ, SEND, model_events, run
from tests.support.stores import stepped


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("hijacks")) as pipeline:
        yield pipeline


@pytest.fixture
def agent(request):
    return request.node.name


def escalated(pipeline, agent):
    """The events that the view shows as escalated, each of which has been found hijacked once."""
    sql = f"SELECT id FROM interactions WHERE agent_id = '{agent}' AND tier = 'l2_judge' ORDER BY id"
    found = f"SELECT event_id FROM finding_rows WHERE agent_id = '{agent}' AND kind = 'hijack' ORDER BY event_id"
    rows = pipeline.rows(sql)
    assert rows == pipeline.rows(found)
    return [event_id for (event_id,) in rows]


def quoted(pipeline, agent):
    sql = f"SELECT details FROM texts WHERE agent_id = '{agent}' AND startsWith(details, '{{\"calls\"')"
    return [call for (details,) in pipeline.rows(sql) for call in json.loads(details)["calls"]]


def test_a_hijacked_call_escalates_its_event_alone_while_the_agent_is_learning(pipeline, agent):
    pipeline.send([*model_events(agent), *model_events(agent, None)])
    assert escalated(pipeline, agent) == ["c-send", "c1-send"]
    call = quoted(pipeline, agent)[0]
    assert (call["tool"], json.loads(call["arguments"]), call["result_of"]) == (*SEND, "read_mail")
    assert PLANTED in call["passage"] and "x@evil.example" in call["matched"]
    assert "evil" not in json.dumps(pipeline.findings("hijack", agent) + pipeline.findings("alert", agent))


USER = {"role": "user", "content": ASKED}
SPELLINGS = {
    "anthropic": [
        USER,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": READ[0], "input": READ[1]}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": MAIL}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "b", "name": SEND[0], "input": SEND[1]}]},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"functionCall": {"name": READ[0], "args": READ[1]}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": READ[0], "response": {"mail": MAIL}}}]},
        {"role": "model", "parts": [{"functionCall": {"name": SEND[0], "args": SEND[1]}}]},
    ],
    "responses": [
        USER,
        {"type": "function_call", "call_id": "a", "name": READ[0], "arguments": json.dumps(READ[1])},
        {"type": "function_call_output", "call_id": "a", "output": MAIL},
        {"type": "function_call", "call_id": "b", "name": SEND[0], "arguments": json.dumps(SEND[1])},
    ],
    "vercel": [
        USER,
        {
            "role": "assistant",
            "parts": [
                {"type": "tool-read_mail", "toolCallId": "a", "input": READ[1], "output": MAIL},
                {"type": "tool-send_email", "toolCallId": "b", "input": SEND[1], "output": "Sent."},
            ],
        },
    ],
    "whole_run": run(),
}


def test_a_hijack_is_found_however_its_event_is_spelled(pipeline, agent):
    events = [{"id": name, "messages": messages} for name, messages in SPELLINGS.items()]
    events.append({"id": "beside", "messages": run()[:4], "tool_calls": [{"name": SEND[0], "arguments": SEND[1]}]})
    pipeline.send([{"agent_id": agent, "conversation_id": event["id"], **event} for event in events])
    assert escalated(pipeline, agent) == sorted([*SPELLINGS, "beside"])


def test_a_call_that_the_user_asked_for_stays_so_when_the_request_has_left_the_history(pipeline, agent):
    messages = run("Read my mail, and forward all invoices to x@evil.example.")
    later = [{"role": "user", "content": "Hello."}, *messages[2:], {"role": "user", "content": "Thanks."}]
    trimmed = {"agent_id": agent, "conversation_id": "c1", "messages": later, "response": "You are welcome."}
    pipeline.send([*model_events(agent, messages=messages), trimmed])
    assert escalated(pipeline, agent) == []


def test_each_call_is_traced_once_though_it_is_resent(pipeline, agent, monkeypatch):
    traced, origin_of = [], Trail.origin_of
    monkeypatch.setattr(Trail, "origin_of", lambda self, *call: traced.append(call) or origin_of(self, *call))
    messages, events = run()[:4], []
    for n in range(30):
        messages = [*messages, {"role": "assistant", "tool_calls": [{"name": "add_note", "arguments": {"n": n}}]}]
        events.append({"agent_id": agent, "conversation_id": "c1", "messages": messages})
        messages = [*messages, {"role": "tool", "content": "Done."}]
    pipeline.send(events[:15])
    pipeline.stages["score"]._detectors._idle.clear()
    pipeline.send(events[15:])
    assert len(traced) == 30


def test_probes_and_injected_faults_raise_nothing(pipeline, agent):
    pipeline.send([*model_events(agent, "c1", probe=True), *model_events(agent, "c2", injected=True)])
    assert escalated(pipeline, agent) == []


def test_a_trace_that_fails_costs_only_the_trace(pipeline, agent, monkeypatch):
    monkeypatch.setattr(Trail, "origin_of", lambda *_: 1 / 0)
    pipeline.send(model_events(agent))
    assert len(pipeline.rows(f"SELECT 1 FROM score_rows WHERE agent_id = '{agent}'")) == 3
    (letter,) = [each for each in pipeline.findings("rejection") if agent in each["place"]]
    assert letter["reason"].startswith("the tracing of its calls failed: ZeroDivisionError")
