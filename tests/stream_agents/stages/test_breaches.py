"""An agent that goes on working in quarantine. Times are in seconds after the order."""

import secrets
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.records.base import Agent
from keelwatch.records.decisions import Quarantine, QuarantineBreach, Reset
from keelwatch.stream_agents.pipeline import make_intake
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state.probe_queue import ProbeQueue
from tests.support.stores import stepped

LOOKUP = {"name": "lookup", "seconds": 0.1}
NO_TEXT = {"request": None, "response": None}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    probed = {"id": "probed", "endpoint": {"base_url": "http://127.0.0.1:9/v1", "model": "agent"}}
    with stepped(tmp_path_factory.mktemp("breaches"), agents=[probed]) as pipeline:
        yield pipeline
        assert pipeline.problems() == []


class App:
    def __init__(self, pipeline, name=None):
        self.pipeline, self.agent = pipeline, Agent("default", name or secrets.token_hex(4))
        self.ordered = datetime.now(UTC) - timedelta(minutes=20)

    def at(self, seconds):
        return self.ordered + timedelta(seconds=seconds)

    def calls(self, time, arrives, count=3, source="otlp", **fields):
        said = {"agent_id": self.agent.id, "request": "Hello?", "response": "Hello.", "seconds": 1, **fields}
        events = [Submission("item", {"time": self.at(time).isoformat(), **said})] * count
        intake = make_intake(self.pipeline.store)
        self.pipeline.log.append(intake.take(events, tenant="default", source=source, received=self.at(arrives)))
        return self

    def asks(self, when, told=None):
        self.pipeline.registry.enforcers.note({self.agent: told and told.id}, self.at(when))

    def quarantine(self):
        times = {"time": self.ordered, "received": self.ordered}
        self.pipeline.log.append([order := Quarantine.now(self.agent, operator="ops", reason="It leaked.", **times)])
        self.pipeline.step("guard")
        return order

    def pages(self):
        while sum(map(self.pipeline.step, ("score", "guard", "triage"))):
            pass
        found = self.pipeline.store.incidents.of(self.agent)
        return [each for each in found if each.kind == "quarantine_ignored" and not each.resolved]


@pytest.fixture
def app(pipeline):
    return App(pipeline)


HARMLESS = {
    "in flight": {"time": -2, "arrives": 45, "seconds": 40},
    "in flight, and timed at its end": {"time": 38, "arrives": 38, "seconds": 40, "source": "http"},
    "in flight for an unknown time": {"time": 3, "arrives": 3, "seconds": None, "source": "http"},
    "one long call of unknown length": {"time": 50, "arrives": 50, "seconds": None, "source": "http", "count": 1},
    "spooled": {"time": -30, "arrives": 600, "source": "http"},
    "replayed": {"time": 100, "arrives": 200, "source": "replay 0123abcd"},
    "a probe": {"time": 100, "arrives": 102, "probe": True},
    "staging": {"time": 100, "arrives": 102, "environment": "staging"},
    "refused": {"time": 100, "arrives": 102, "response": None, "error": "CriticalDivergenceError"},
    "a blocked tool": {"time": 100, "arrives": 102, "tool_use": LOOKUP | {"status": "blocked"}, **NO_TEXT},
    "a clock a little ahead": {"time": 3, "arrives": 5, "count": 2},
    "a clock seen to be ahead, if only just": {"time": 6, "arrives": 5.5, "seconds": 0},
    "a clock an hour ahead": {"time": 3_598, "arrives": 4},
    "a clock years ahead": {"time": 10**9, "arrives": 5},
    "a clock never set": {"time": -(10**9), "arrives": 5},
}
WORK = {
    "one call, well after": {"time": 15, "arrives": 20, "count": 1},
    "three calls, just after": {"time": 0.5, "arrives": 5},
    "a tool": {"time": 15, "arrives": 20, "count": 1, "tool_use": LOOKUP, **NO_TEXT},
    "of unknown length": {"time": 8, "arrives": 8, "seconds": None, "source": "http"},
    "a clock an hour ahead": {"time": 3_630, "arrives": 32},
    "a clock never set": {"time": -(10**9), "arrives": 30},
}


@pytest.mark.parametrize("name", HARMLESS)
def test_nobody_is_paged_for(app, name):
    app.quarantine()
    assert app.calls(**HARMLESS[name]).pages() == []


@pytest.mark.parametrize("name", WORK)
def test_a_critical_incident_opens_for(app, name):
    app.quarantine()
    (incident,) = app.calls(**WORK[name]).pages()
    assert (incident.severity, incident.from_history, incident.began) == ("critical", False, app.ordered)
    assert "Its app only reports" in incident.summary


def test_a_clock_that_was_seen_to_be_ahead_does_not_make_its_spool_look_new(app):
    assert app.calls(time=240, arrives=-59).pages() == []
    app.quarantine()
    assert app.calls(time=280, arrives=400).pages() == []
    assert app.calls(time=700, arrives=402).pages()


def test_nor_does_it_for_a_new_sub_agent(app):
    assert app.calls(time=240, arrives=-59).pages() == []
    app.quarantine()
    assert app.calls(time=280, arrives=400, agent_id="new helper", parent_id=app.agent.id).pages() == []


def test_nor_for_an_sdk_that_was_cut_off_and_has_yet_to_hear_of_the_order(app):
    app.asks(-1)
    assert app.calls(time=240, arrives=-59, source="http").pages() == []
    app.quarantine()
    assert app.calls(time=360, arrives=120, source="http").pages() == []
    assert app.calls(time=500, arrives=201, source="http").pages()


def test_a_long_span_shows_a_clock_to_be_ahead_by_its_end(app):
    app.quarantine()
    assert app.calls(time=20, arrives=41, seconds=50, count=1).calls(time=25, arrives=41).pages() == []


def test_doubtful_calls_add_up_and_a_resent_one_does_not(app):
    app.quarantine()
    for event_id in ("a", "a", "b", "b"):
        assert app.calls(time=2, arrives=4, count=1, id=event_id).pages() == []
    assert app.calls(time=2, arrives=4, count=1, id="c").pages()


def test_an_sdk_has_time_to_hear_of_the_order_also_after_an_outage(app):
    app.asks(-1)
    order = app.quarantine()
    assert app.calls(time=60, arrives=120, source="http").pages() == []
    app.asks(121, told=order)
    assert app.calls(time=123, arrives=124, source="http").pages() == []
    (incident,) = app.calls(time=140, arrives=141, source="http").pages()
    assert "pass no wrapped client" in incident.summary


def test_a_new_sub_agents_work_is_filed_under_the_quarantined_agent(app):
    app.quarantine()
    (incident,) = app.calls(time=30, arrives=32, agent_id="helper", parent_id=app.agent.id).pages()
    assert incident.summary.startswith("its sub-agent helper is still working")


def test_what_a_probe_makes_a_sub_agent_do_pages_nobody(pipeline):
    (app := App(pipeline, "probed")).quarantine()
    ProbeQueue(pipeline.store.state, pipeline.store.settings).remember(app.agent, last_asked=app.at(60))
    delegate = {"agent_id": "delegate", "parent_id": "probed"}
    assert app.calls(time=50, arrives=65, **delegate).pages() == []
    assert len(app.calls(time=80, arrives=82, **delegate).pages()) == 1


def test_the_incident_outlasts_a_rebuild_opens_once_and_ends_with_the_reset(app, pipeline):
    order = app.quarantine()
    (incident,) = app.calls(time=30, arrives=32).pages()
    pipeline.drain()
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    assert app.calls(time=60, arrives=62).pages() == [incident]
    pipeline.decide(Reset.now(app.agent, operator="ops", reason="Mended."))
    assert app.calls(time=90, arrives=92).pages() == []
    assert len(pipeline.findings("quarantine_breach", app.agent.id)) == 1
    assert pipeline.rows(f"SELECT severity, state FROM incidents WHERE id = '{incident.id}'") == [
        ("critical", "resolved")
    ]
    about = {"quarantine": f"before {order.id}", "ordered": order.time, "worker": app.agent.id, "event_ids": ["e"]}
    pipeline.decide(QuarantineBreach.now(app.agent, is_sure=True, is_enforced=False, **about))
    assert app.pages() == []


def test_an_agent_is_unenforced_unless_an_sdk_asked_about_it_while_it_last_worked(pipeline):
    parent, wrapped, traced, moved = (App(pipeline, name) for name in ("parent", "wrapped", "traced", "moved"))
    wrapped.asks(0)
    moved.asks(-3_600)
    for each in (wrapped, traced, moved):
        each.calls(time=0, arrives=1).pages()
    assert pipeline.registry.enforcers.unenforced(parent.agent, ["wrapped", "traced", "moved"]) == ["traced", "moved"]
