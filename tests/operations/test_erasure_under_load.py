"""Erasure and settling beside another tenant's backlog, which the test keeps from being finished."""

import threading
import time

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.operations import erasure
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.stream_agents.runtime import turns
from keelwatch.stream_agents.stage import BatchResult
from keelwatch.stream_agents.stages.score.stage import ScoreStage
from tests.support.deployments import Deployment


def event(name, text):
    return {"id": name, "agent_id": "a", "request": "Hello.", "response": text}


def test_erasure_passes_a_backlog_unless_the_log_holds_the_text_behind_it(tmp_path, monkeypatch):
    may_finish, process = threading.Event(), ScoreStage.process

    def slow_for_one_tenant(stage, batch):
        if batch and b'"tenant":"noisy"' in batch[0].value[:100]:
            may_finish.wait(0.3)
            return BatchResult()
        return process(stage, batch)

    monkeypatch.setattr(ScoreStage, "process", slow_for_one_tenant)
    monkeypatch.setattr(turns, "SHARED_TURN_BYTES", 2_000)
    with host(Settings(data=tmp_path / "data"), calls_out=False, shared=False) as hosted:
        deployment, pipeline = Deployment(tmp_path), hosted.services.pipeline
        deployment.url = hosted.url
        deployment.api = api = deployment.client(hosted.key)

        def erase(name):
            return erasure.erase(pipeline, "default", None, "event", name, operator="test", reason="asked")

        def files_hold(text):
            return any(text.encode() in path.read_bytes() for path in (tmp_path / "data").rglob("log.db*"))

        deployment.send([event("before", "The first secret.")])
        noisy = deployment.client(deployment.new_key("noisy", "operate", "noisy"))
        noisy.post("/v1/events", [event(f"e{n}", "word " * 300) for n in range(1_000)])
        api.post("/v1/events", [event("behind", "The second secret.")])
        assert deployment.client(deployment.new_key("reader", "read")).post("/v1/settle")["settled"]
        assert deployment.value("SELECT count() FROM score_rows") == 2
        assert not any(each.post("/v1/settle?seconds=0.1")["settled"] for each in (api, noisy))

        assert erase("before") == 1
        assert not files_hold("first secret")
        wait = type(pipeline).wait_until_past

        def impatient_for_everyone(self, stage, topic, ends, deadline, tenant=None):
            return wait(self, stage, topic, ends, deadline if tenant else time.monotonic(), tenant)

        with monkeypatch.context() as patch:
            patch.setattr(type(pipeline), "wait_until_past", impatient_for_everyone)
            with pytest.raises(UnavailableError, match="on record"):
                erase("behind")
        assert files_hold("second secret")

        monkeypatch.setattr(turns, "SHARED_TURN_BYTES", turns.LONE_TURN_BYTES)
        may_finish.set()
        assert erase("behind") == 1
        assert not files_hold("second secret")
        assert not deployment.problems()
