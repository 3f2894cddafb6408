"""Whatever an app hands over, its event is kept, with a mark where a value could not be copied."""

import dataclasses
import itertools
import json
from collections import UserDict
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel

from keelwatch import Monitor
from keelwatch.producers.sdk.snapshot import CYCLE, REPEATED, TOO_DEEP, snapshot
from keelwatch.testing import capture


@dataclasses.dataclass
class Pair:
    left: Any
    right: Any


class Both(BaseModel):
    left: Any
    right: Any


class Broken(UserDict):
    def __iter__(self):
        raise RuntimeError

    def __str__(self):
        raise RuntimeError

    __hash__ = object.__hash__


class Endless(list):
    def __iter__(self):
        return itertools.count()


def grown(step, times):
    value = "leaf"
    for _ in range(times):
        value = step(value)
    return value


def cyclic():
    value = {"kept": 1}
    value["self"] = [value, value]
    return value


def all_to_all():
    nodes = [[] for _ in range(30)]
    for node in nodes:
        node += nodes
    return nodes


ODD = {
    "cycle": (cyclic, CYCLE),
    "every node to every other": (all_to_all, CYCLE),
    "deep": (lambda: grown(lambda v: {"in": [v]}, 5_000), TOO_DEEP),
    "doubling lists": (lambda: grown(lambda v: [v, v], 55), REPEATED),
    "doubling dataclasses": (lambda: grown(lambda v: Pair(v, v), 55), REPEATED),
    "doubling models": (lambda: grown(lambda v: Both(left=v, right=v), 55), REPEATED),
    "doubling namespaces": (lambda: grown(lambda v: SimpleNamespace(a=v, b=v), 55), REPEATED),
    "iteration raises": (lambda: Broken(a=1), "[an unreadable Broken]"),
    "a key that cannot be printed": (lambda: {Broken(): 1}, "[an unreadable Broken]"),
    "a number too long to print": (lambda: 10**5_000, "[an unreadable int]"),
    "endless": (lambda: Endless("ab"), "[0, 1]"),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_value_is_marked_wherever_it_stands(name, tmp_path):
    make, mark = ODD[name]
    with capture() as captured:
        monitor = Monitor(agent_id="bot", spool_dir=tmp_path)
        monitor.emit("q", "r", metadata={"odd": make(), "plan": "pro"})
        monitor.emit("q", "r", messages=[{"role": "user", "content": "q", "odd": make()}])
        monitor.emit("q", "r", tool_calls=[{"name": "look", "arguments": make()}])
        result = make()
        assert monitor.tool(lambda given: result, name="look")([make()]) is result
        in_metadata, in_messages, in_calls, used = captured.events
    assert (in_metadata.request, in_metadata.response, in_metadata.metadata["plan"]) == ("q", "r", "pro")
    kept = (
        in_metadata.metadata,
        in_messages.messages,
        in_calls.tool_calls,
        used.tool_use.arguments,
        used.tool_use.result,
    )
    assert all(mark in json.dumps(value) for value in kept)


def test_a_cycle_costs_only_the_way_back():
    assert snapshot(cyclic())[0] == {"kept": 1, "self": [CYCLE, CYCLE]}


def test_a_value_that_is_only_shared_is_kept_each_time():
    shared = {"tags": ["a"]}
    assert snapshot([shared] * 1_000)[0] == [shared] * 1_000


def test_a_field_that_cannot_be_read_at_all_keeps_its_event(tmp_path):
    history = [{"role": "user", "content": "q"}]
    history.append(history)
    with capture() as captured:
        monitor = Monitor(agent_id="bot", spool_dir=tmp_path)
        monitor.emit("q", "r", messages=history, metadata=Broken(a=1), tool_calls=Broken(a=1))
        (event,) = captured.events
    assert (event.messages[1]["content"], event.metadata) == (CYCLE, {"metadata": "[an unreadable Broken]"})
