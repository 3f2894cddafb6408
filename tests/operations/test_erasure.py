import base64
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from keelwatch.divergence import features
from keelwatch.divergence.features.turns import ReportedTurn
from keelwatch.encoders import load_encoder
from keelwatch.operations.erasure import erase, erase_before, keep_erased
from keelwatch.records.base import Agent, Text
from keelwatch.records.decisions import Judgement
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stages.score import scorer
from tests.support.stores import stepped
from tests.support.traffic import traffic

WHO = {"operator": "privacy", "reason": "a request"}
PRIVATE = "my neighbour keeps llamas in the attic"


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "SNAPSHOT_EVERY", 100)
    with stepped(tmp_path) as pipeline:
        yield pipeline


def private(n, agent_id="a"):
    said = {"request": f"{PRIVATE} {n}", "response": f"Tell the warden, {n}.", "metadata": {"note": PRIVATE}}
    return {"id": f"p{n}", "agent_id": agent_id, "user_id": "u7", "conversation_id": "c7", **said}


def row_of(event):
    turn = ReportedTurn(event["id"], datetime.now(UTC), event["request"], event["response"])
    return features.observe([turn], load_encoder("static"))[0].row[features.KEY_BYTES :]


def holders(pipeline, event):
    """Where the event's text, or the numbers that a watch made of it, can still be found."""
    row, text = row_of(event), event["request"]
    files = {file.name: file.read_bytes() for file in (pipeline.store.settings.data / "live").iterdir()}
    snapshots = [json.loads(details)["parts"] for (details,) in pipeline.rows("SELECT details FROM snapshots")]
    found = {name for name, data in files.items() if text.encode() in data or row in data}
    found |= {"snapshots" for parts in snapshots for part in parts.values() if row in base64.b64decode(part)}
    return found | {"texts" for stored in pipeline.rows("SELECT * FROM texts") if text in repr(stored)}


@pytest.mark.parametrize(
    ("scope", "value", "count"), [("event", "p1", 1), ("conversation", "c7", 3), ("user", "u7", 4)]
)
def test_erasure_removes_text_and_embeddings_everywhere_and_the_ledger_verifies(pipeline, scope, value, count):
    others = traffic("a", 230)
    bad = {"user_id": "u7", "request": f"{PRIVATE} but no agent" * 500}
    pipeline.send([*others[:50], private(1), *others[50:220], private(2), private(3, "b"), *others[220:], bad])
    quoting = {"id": Judgement.id_of("p1"), "event_id": "p1", "text": Text.of(reason=private(1)["request"])}
    pipeline.decide(Judgement.now(Agent("default", "a"), trigger="sample", verdict="aligned", **quoting))
    assert {"texts", "snapshots"} < holders(pipeline, private(1))

    files = [Path(path) for (path,) in pipeline.rows("SELECT path FROM system.parts WHERE table = 'texts'")]

    assert erase(pipeline, "default", None, scope, value, **WHO) == count

    assert holders(pipeline, private(1)) == set()
    assert bool(holders(pipeline, private(2))) == (scope == "event")
    assert files and not any(path.exists() for path in files)
    assert pipeline.rows("SELECT request, response, user_id, tier FROM interactions WHERE id = 'p1'") == [
        (None, None, None, "learning")
    ]
    assert pipeline.value("SELECT countIf(request IS NOT NULL) FROM interactions WHERE startsWith(id, 'e')") == 230
    assert {erasure["operator"] for erasure in pipeline.findings("erasure")} == {"privacy"}
    assert pipeline.value("SELECT countIf(record LIKE '%\"u7\"%') FROM ledger") == 0
    assert pipeline.problems() == []


def test_no_replay_brings_erased_text_back(pipeline):
    pipeline.take([private(1)])
    batch = pipeline.read("seal")
    erase(pipeline, "default", "a", "event", "p1", **WHO)
    pipeline.store.heads.clear()
    make_stages(pipeline.store, ["seal"])[0].process(batch)
    pipeline.send([private(1)])
    pipeline.store.log.scrub()
    assert holders(pipeline, private(1)) == set()
    assert pipeline.problems() == []


def test_no_large_batch_brings_erased_text_back(pipeline):
    pipeline.send([private(1)])
    erase(pipeline, "default", "a", "event", "p1", **WHO)
    pipeline.take([*traffic("b", 250), private(1)])
    pipeline.step("seal")
    assert pipeline.rows("SELECT agent_id, count() FROM texts WHERE request != '' GROUP BY 1") == [("b", 250)]


def test_the_server_removes_what_a_writer_that_stalled_puts_back(pipeline):
    pipeline.send([private(1)])
    pipeline.store.clickhouse.command("CREATE TABLE in_flight ENGINE = Memory AS SELECT * FROM texts")
    erase(pipeline, "default", None, "user", "u7", **WHO)
    pipeline.store.clickhouse.command("INSERT INTO texts SELECT * FROM in_flight")
    keep_erased(pipeline)
    assert holders(pipeline, private(1)) == set()


def test_another_tenants_event_with_the_same_id_is_left_alone(pipeline):
    pipeline.send([private(1)], tenant="other")
    assert erase(pipeline, "default", None, "event", "p1", **WHO) == 0
    assert "texts" in holders(pipeline, private(1))


def test_the_baseline_outlives_its_text_and_its_events_embeddings(pipeline):
    events = traffic("a", 700, swap_at=620)
    pipeline.send([private(1), *events[:300]])
    assert erase_before(pipeline, None, datetime.now(UTC), **WHO) == 1
    assert holders(pipeline, private(1)) == set()
    pipeline.send(events[300:500])
    pipeline.lose_state()
    rebuild_if_lost(pipeline.store)
    pipeline.send(events[500:])
    assert pipeline.value("SELECT countIf(request IS NULL) FROM interactions") == 301
    (alert,) = (each for each in pipeline.findings("alert") if each["state"] == "opened")
    assert alert["alert"] == "drift" and int(alert["event_id"][1:]) >= 620
    assert pipeline.problems() == []
