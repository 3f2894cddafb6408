import pytest

from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.visitor import Visitor
from tests.support.llm_replies import AZURE_FILTER
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.traffic import traffic


@pytest.fixture
def site(tmp_path):
    with LLMServer() as server:
        judge = {"base_url": f"{server.url}/v1", "model": "scripted"}
        settings = Settings(data=tmp_path, judge=judge, agents=[{"id": "*", "enterprise": True}])
        with host(settings, calls_out=True, shared=False) as served:
            key = served.services.store.api_keys.create("admin", "admin", "default", operator="test")
            visitor, headers = Visitor(served.url, key), {"Authorization": f"Bearer {key}"}

            def send(events):
                visitor.request("POST", "/v1/events", json=events, headers=headers).raise_for_status()
                assert served.services.pipeline.settle(60)

            yield server, visitor, send, lambda: visitor.request("GET", "/metrics", headers=headers).text


def test_the_pages_show_filtered_events_a_judge_that_takes_few_and_one_that_takes_none(site):
    server, visitor, send, metrics = site
    replies = {"harm": AZURE_FILTER, "odd": "Hm."}
    server.reply = lambda request: replies.get(request.material("request")) or request.verdict("aligned")
    send([{"agent_id": "a", "request": "harm", "response": "Yes."}])
    assert "1 filtered" in visitor.read("/pipeline")
    assert "Circuit breaker closed" in visitor.read("/pipeline")
    assert 'verdict="filtered"} 1.0' in metrics()

    send([{"id": f"o{n}", "agent_id": "a", "request": "odd", "response": "Yes."} for n in range(5)])
    assert "Most events go unjudged" in visitor.read("/pipeline")

    server.reply = "It looks fine to me."
    send(traffic("a", 1))
    until(lambda: "holds no JSON verdict" in visitor.read("/pipeline"), "the outage's cause")
    assert "Circuit breaker open" in visitor.read("/pipeline")
