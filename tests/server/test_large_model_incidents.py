"""A model's incident with more agents than a record lists."""

from types import SimpleNamespace

from keelwatch.records.base import Agent
from keelwatch.records.decisions import MOST_LISTED
from keelwatch.records.findings import Alert
from keelwatch.server.baselines import _leave
from tests.support.stores import stepped


def test_neither_its_records_nor_what_is_kept_of_it_grow_with_the_fleet(tmp_path):
    names, fleet = {f"agent-{n}" for n in range(250)}, Agent("default", "")
    drift = {"summary": "Shorter answers.", "model": "m", "direction": {"words": -5.0}}
    with stepped(tmp_path) as pipeline:
        store = pipeline.store
        parts = [Alert.now(Agent("default", n), alert="drift", state="opened", incident=n, **drift) for n in names]
        pipeline.decide(*parts)
        (whole,) = (each for each in store.incidents.all() if each.kind == "model_drift")
        assert {*whole.agents} == names
        pipeline.decide(*(store.incidents.of(each.agent)[0].resolving("a new baseline", "ann") for each in parts))
        _leave(SimpleNamespace(store=store, pipeline=SimpleNamespace(wait_for=lambda *_: True)), whole, names, "ann")
        pipeline.drain()
        alerts = pipeline.findings("alert", "")
        assert max(len(each.get(field, ())) for each in alerts for field in ("agents", "accepted")) == MOST_LISTED
        assert {name for each in alerts for name in each.get("accepted", ())} == names
        (kept,) = store.incidents.by_agent.get(fleet.key).incidents.values()
        assert kept.resolved and len(kept.agents) + len(kept.accepted) <= MOST_LISTED
