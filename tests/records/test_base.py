import json

import pytest

from keelwatch.records.base import Agent, Text
from keelwatch.records.decisions import ProbeTask, Reset
from keelwatch.records.wire import decode, encode
from keelwatch.stream_agents.ports.state import Stored, parse_stored

AGENT = Agent("default", "a")
TASK = ProbeTask.now(AGENT, trigger="operator")


@pytest.mark.parametrize(
    "make",
    [
        lambda **fields: ProbeTask.now(AGENT, trigger="drift", **fields),
        lambda **fields: ProbeTask.caused_by(TASK, trigger="drift", **fields),
        lambda **fields: ProbeTask(**TASK.model_dump() | fields),
        lambda **fields: TASK.model_copy(update=fields),
    ],
    ids=["now", "caused_by", "constructor", "model_copy"],
)
def test_a_misspelt_field_is_an_error_that_names_it_and_not_its_value(make):
    assert make(event_id="e1").event_id == "e1"
    with pytest.raises(ValueError, match="evnet_id") as raised:
        make(evnet_id="a private value")
    assert "private" not in str(raised.value)


def test_a_record_with_fields_of_a_newer_release_is_decoded():
    record = Reset.now(AGENT, operator="on-call", reason="mended", text=Text.of(note="x"))
    newer = b"\n".join(json.dumps(json.loads(line) | {"later": 1}).encode() for line in encode(record).split(b"\n"))
    assert decode(newer) == record


def test_a_record_inside_live_state_is_read_as_tolerantly():
    class Queue(Stored):
        tasks: list[ProbeTask]

    stored = json.dumps({"tasks": [TASK.model_dump(mode="json") | {"later": 1}]})
    assert parse_stored(Queue, stored.encode()).tasks == [TASK]
