"""Blocks name who is at work, and nesting them records the hierarchy."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from keelwatch import carry, context


def who(events):
    return [tuple(e.get(name) for name in ("agent_id", "parent_id", "conversation_id", "user_id")) for e in events]


def test_nested_blocks_record_the_hierarchy_and_end_cleanly(monitor, sent):
    with context("planner", conversation_id="c1", user_id="u1"):
        monitor.emit("q", "r")
        with pytest.raises(ZeroDivisionError), context("booker"):
            with context(conversation_id="c2"):
                monitor.emit("q", "r")
            with context("payer"):
                monitor.emit("q", "r")
            raise ZeroDivisionError
        monitor.emit("q", "r")
    monitor.emit("q", "r")
    assert who(sent()) == [
        ("planner", None, "c1", "u1"),
        ("booker", "planner", "c2", "u1"),
        ("payer", "booker", "c1", "u1"),
        ("planner", None, "c1", "u1"),
        ("bot", None, None, None),
    ]


def test_an_agent_never_becomes_its_own_descendant(monitor, sent):
    with context("a", parent_id="root"), context("a"), context("b"), context("a"):
        monitor.emit("q", "r")
    assert who(sent()) == [("a", "root", None, None)]


def test_what_emit_is_given_comes_first(monitor, sent):
    with context("planner", conversation_id="c1"), context("booker"):
        monitor.emit("q", "r", agent_id="other", conversation_id="c2")
        monitor.emit("q", "r", parent_id="boss")
    assert who(sent()) == [("other", None, "c2", None), ("booker", "boss", "c1", None)]


def test_the_server_learns_of_an_ancestor_that_never_speaks(monitor, receiver):
    with context("planner"), context("router"), context("booker"):
        monitor.status()
    assert list(receiver.ever_asked) == [("planner", None), ("router", "planner"), ("booker", "router")]


def test_tasks_inherit_the_block_and_do_not_mix(monitor, sent):
    async def work(name, barrier):
        with context(name):
            await barrier.wait()
            await asyncio.to_thread(monitor.emit, "q", "r")

    async def main():
        barrier = asyncio.Barrier(2)
        with context("planner", conversation_id="c1"):
            await asyncio.gather(work("a", barrier), work("b", barrier))

    asyncio.run(main())
    assert sorted(who(sent())) == [("a", "planner", "c1", None), ("b", "planner", "c1", None)]


def test_carry_takes_the_block_to_threads_that_run_at_once(monitor, sent):
    barrier = threading.Barrier(2)

    def work(name):
        with context(name):
            barrier.wait(30)
            monitor.emit("q", "r")

    with context("planner", user_id="u1"), ThreadPoolExecutor(2) as pool:
        list(pool.map(carry(work), "ab"))
    assert sorted(who(sent())) == [("a", "planner", None, "u1"), ("b", "planner", None, "u1")]
