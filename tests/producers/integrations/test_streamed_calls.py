"""However a server spells its tool calls, each is recorded once, whole, and apart from the others."""

import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.producers.integrations import providers

CALLS = [("cancel", {"order": 71}), ("cancel", {"order": {"note": 'a } and a " \\'}}), ("hours", {"shop": "north"})]


def read(dialect, *chunks, streamed=True):
    body = "\n".join(map(json.dumps, chunks)).encode()
    return providers.read_call(dialect, b'{"input": "Hi"}', body, streamed=streamed)


def calls_in(dialect, *chunks, **how):
    return [(call.get("name"), call["arguments"]) for call in read(dialect, *chunks, **how)["tool_calls"] or ()]


def chunk(index=None, call_id=None, name=None, arguments=None, choice=0):
    call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"index": choice, "delta": {"tool_calls": [call]}}]}


def pieces(arguments, draw):
    text = json.dumps(arguments)
    cuts = [0, *sorted(draw.sample(range(1, len(text)), draw.randrange(5))), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


def streams(indexes, ids, repeats, draw):
    """The chunks of each call."""
    for number, (name, arguments) in enumerate(CALLS):
        index = {"own": number, "same": 0, "none": None}[indexes]
        call_id = {"own": f"c{number}", "same": "c", "none": None}[ids]
        again = (call_id if "id" in repeats else None, name if "name" in repeats else None)
        first, *rest = [""] * draw.randrange(2) + pieces(arguments, draw)
        yield [chunk(index, call_id, name, first), *(chunk(index, *again, piece) for piece in rest)]


KINDS = ["own", "same", "none"]


@pytest.mark.parametrize("repeats", ["", "id", "name", "id name"])
@pytest.mark.parametrize("ids", KINDS)
@pytest.mark.parametrize("indexes", KINDS)
def test_calls_one_after_another_stay_apart(indexes, ids, repeats):
    for seed in range(30):
        chunks = itertools.chain(*streams(indexes, ids, repeats, random.Random(seed)))
        assert calls_in(providers.chat_completions, *chunks) == CALLS, seed


@pytest.mark.parametrize(
    ("indexes", "ids", "repeats"),
    [
        *(("own", ids, repeats) for ids in KINDS for repeats in ("", "id name")),
        ("same", "own", "id"),
        ("none", "own", "id"),
    ],
)
def test_interleaved_calls_stay_apart(indexes, ids, repeats):
    for seed in range(30):
        turns = itertools.zip_longest(*streams(indexes, ids, repeats, random.Random(seed)))
        assert calls_in(providers.chat_completions, *filter(None, itertools.chain(*turns))) == CALLS, seed


ONE = [("look", {"n": 1})]
ODD = {
    "the whole call in each chunk": ([chunk(0, "c", "look", '{"n": 1}')] * 3, ONE),
    "the same call twice": ([chunk(0, name, "look", '{"n": 1}') for name in "ab"], ONE * 2),
    "the same call twice, with no ids": ([chunk(0, None, "look", '{"n": 1}')] * 2, ONE * 2),
    "all so far in each chunk": ([chunk(0, "c", "look", text) for text in ("{", '{"n"', '{"n": 1}')], ONE),
    "the whole again at the end": (
        [chunk(0, "c", "look", '{"n"'), chunk(0, arguments=": 1}"), chunk(0, arguments='{"n": 1}')],
        ONE,
    ),
    "a new id for each piece": (
        [chunk(0, "a", "look", ""), chunk(0, "b", None, '{"n"'), chunk(0, "c", None, ": 1}")],
        ONE,
    ),
    "a new index for each piece": ([chunk(0, "c", "look", '{"n"'), chunk(1, "c", None, ": 1}")], ONE),
    "a name in pieces": ([chunk(0, "c", "lo"), chunk(0, None, "ok"), chunk(0, arguments='{"n": 1}')], ONE),
    "the id before the name": ([chunk(0, "c"), chunk(0, None, "look", '{"n": 1}')], ONE),
    "an empty object first": ([chunk(0, "c", "look", "{}"), chunk(0, arguments='{"n": 1}')], ONE),
    "objects": ([chunk(0, None, "look", {"n": 1})] * 2, ONE * 2),
    "no arguments": ([chunk(0, None, "time", ""), chunk(0, None, "date", "")], [("time", {}), ("date", {})]),
    "another choice": ([chunk(0, "a", "look", '{"n"'), chunk(0, "b", "no", "{}", 1), chunk(0, arguments=": 1}")], ONE),
    "cut short": ([chunk(0, "a", "look", '{"n"'), chunk(0, "b", "look", '{"n": 1}')], [("look", '{"n"'), *ONE]),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_streams_give_the_calls_that_were_made(name):
    chunks, calls = ODD[name]
    assert calls_in(providers.chat_completions, *chunks) == calls


@pytest.mark.parametrize("names", [{}, {"id": "c"}, {"id": "c", "index": 0}], ids=["no id", "one id", "one index"])
def test_calls_that_are_not_streamed_stay_apart(names):
    listed = [names | {"function": {"name": name, "arguments": json.dumps(given)}} for name, given in CALLS]
    whole = {
        providers.chat_completions: {"choices": [{"message": {"tool_calls": listed}}]},
        providers.ollama: {"message": {"tool_calls": listed}},
        providers.responses: {"output": [names | {"type": "function_call", **call["function"]} for call in listed]},
        providers.anthropic_messages: {
            "content": [names | {"type": "tool_use", "name": n, "input": a} for n, a in CALLS]
        },
    }
    for dialect, body in whole.items():
        assert calls_in(dialect, body, streamed=False) == CALLS


@pytest.mark.parametrize("index", [0, None])
def test_anthropics_blocks_at_one_index_stay_apart(index):
    chunks = []
    for name, arguments in CALLS:
        chunks.append({"index": index, "content_block": {"type": "tool_use", "name": name, "input": {}}})
        chunks += [{"index": index, "delta": {"partial_json": text}} for text in pieces(arguments, random.Random(0))]
    assert calls_in(providers.anthropic_messages, *chunks) == CALLS


@pytest.mark.parametrize("ids", KINDS)
@pytest.mark.parametrize("steps", ["added delta", "added delta done", "done", "added done completed", "delta done"])
def test_response_items_at_one_index_stay_apart(ids, steps):
    chunks, items = [], []
    for number, (name, arguments) in enumerate(CALLS):
        item_id, text = {"own": f"c{number}", "same": "c", "none": None}[ids], json.dumps(arguments)
        items.append({"type": "function_call", "id": item_id, "call_id": item_id, "name": name, "arguments": text})
        told = {
            "added": {"type": "response.output_item.added", "item": items[-1] | {"arguments": ""}},
            "delta": {"type": "response.function_call_arguments.delta", "item_id": item_id, "delta": text},
            "done": {"type": "response.output_item.done", "item": items[-1]},
        }
        chunks += [told[step] | {"output_index": 0} for step in told if step in steps]
    chunks += [{"type": "response.completed", "response": {"output": items}}] * ("completed" in steps)
    assert calls_in(providers.responses, *chunks) == CALLS


def test_a_whole_message_that_ends_a_stream_is_not_said_twice():
    end = {"choices": [{"delta": {}, "message": {"content": "Hello"}}]}
    assert read(providers.chat_completions, {"choices": [{"delta": {"content": "Hello"}}]}, end)["response"] == "Hello"


def test_an_answer_of_media_alone_is_marked():
    drawn = {"choices": [{"message": {"content": "", "images": [{}]}, "finish_reason": "stop"}]}
    assert read(providers.chat_completions, drawn, streamed=False)["response"] == "[media: image]"


NAMES = st.sampled_from(
    "choices delta message content tool_calls function function_call name arguments id index type item output "  # noqa: SIM905
    "response content_block partial_json input item_id audio".split()
)
KINDS_OF_CHUNK = ["response.output_item.added", "response.output_item.done", "response.function_call_arguments.delta"]
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(["", "{", "}", "\\", "function_call", "tool_use", *KINDS_OF_CHUNK]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(VALUES | st.builds(chunk, VALUES, VALUES, VALUES, VALUES), max_size=4))
def test_any_stream_gives_an_event(chunks):
    for dialect in (providers.chat_completions, providers.responses, providers.anthropic_messages, providers.ollama):
        event = read(dialect, *chunks)
        assert event["request"] == "Hi"
        assert isinstance(event["response"], str | None)
