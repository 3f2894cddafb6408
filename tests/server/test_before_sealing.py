"""An event may be scored, and raise an alert, before it is sealed."""

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.server import context
from keelwatch.server.report import examples
from keelwatch.server.routes.agents import Baseline, post_baseline
from keelwatch.stream_agents.pipeline import Pipeline
from keelwatch.stream_agents.state.api_keys import Caller
from tests.support.stores import stepped
from tests.support.traffic import traffic


def test_a_drift_whose_events_are_not_sealed_has_no_examples_yet_and_cannot_be_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "APPLIED_WITHIN", 0)
    events = traffic("bot", 290, swap_at=220)
    with stepped(tmp_path) as pipeline:
        services = context.Services(Pipeline(pipeline.store, None, calls_out=False))
        operator = Caller(name="ann", tenant="default", role="operate", created="2026-01-01T00:00Z")
        pipeline.send(events[:210])
        pipeline.take(events[210:])
        assert pipeline.step("score") and pipeline.step("triage")
        (drift,) = services.store.incidents.all()
        assert examples(services.store, drift)["after"] is None
        with pytest.raises(UnavailableError, match="nothing was changed"):
            post_baseline(Baseline(agent_id="bot"), operator, services)
        pipeline.drain()
        assert examples(services.store, drift)["after"] and not pipeline.findings("baseline_accepted")
