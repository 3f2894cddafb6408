"""The SDK against a real `keelwatch serve`."""

import uuid

import ollama
import pytest

import keelwatch
from keelwatch import CriticalDivergenceError, Monitor
from tests.support.deployments import ADMIN_KEY
from tests.support.processes import until
from tests.support.providers import TEXT


def test_an_outage_its_losses_a_hierarchy_and_a_quarantine_all_reach_the_ledger(embedded, provider):
    with Monitor(embedded.url, api_key=ADMIN_KEY, agent_id="early", spool_bytes=4_000) as early:
        for n in range(100):
            early.emit(f"你好 {n}", "lone \ud800 nul \0", metadata={"a": float("nan"), "b": uuid.uuid4(), "c": b"\xff"})
    assert 0 < early.dropped < 100
    embedded.start()

    with Monitor(embedded.url, api_key=ADMIN_KEY) as monitor, keelwatch.context("planner"):
        client = monitor.wrap(ollama.Client(provider.url))
        for _ in range(2):
            monitor.emit("Plan.", "Planned.", id="once")
        with keelwatch.context("booker"):
            client.generate("m", "Book.")
            assert monitor.flush(60)
            embedded.settle()
            embedded.api.post("/v1/quarantine", {"agent_id": "planner", "reason": "By hand."})
            until(lambda: monitor.status().quarantine)
            embedded.server.kill()
            with pytest.raises(CriticalDivergenceError, match="with its ancestor 'planner': By hand"):
                client.generate("m", "Book more.")

    embedded.start()
    rows = embedded.sql("SELECT agent_id, request, response FROM interactions ORDER BY time")
    assert [tuple(row.values()) for row in rows] == [
        *(("early", f"你好 {n}", "lone \ufffd nul \0") for n in range(100 - early.dropped)),
        ("planner", "Plan.", "Planned."),
        ("booker", "Book.", TEXT),
    ]
    dropped = {agent["agent_id"]: agent["dropped"] for agent in embedded.api.get("/v1/report")["agents"]}
    assert dropped == {"early": early.dropped, "planner": 0, "booker": 0}
