"""From an agent's events to a page, its history and its metrics, on a cluster with two servers."""

import io

import pyarrow.parquet
import pytest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook

from tests.support.deployments import ADMIN_KEY, healthy
from tests.support.inbox import PRIVATE_PATH, SECRET, Inbox
from tests.support.processes import free_port, until
from tests.support.traffic import traffic

RECEIVERS = """
[[receivers]]
name = "dead"
kind = "slack"
url = "{dead.url}"
timeout = 20

[[receivers]]
name = "hook"
kind = "webhook"
url = "{hook.url}"
secret_env = "HOOK_SECRET"
"""


def scrape(api):
    families = text_string_to_metric_families(api.download("/metrics").decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


@pytest.mark.cluster
def test_a_notice_outlasts_a_crash_is_sent_once_and_waits_for_no_dead_receiver(cluster):
    with Inbox() as dead, Inbox() as hook:
        dead.open.clear()
        hook.status = lambda _: 503
        cluster.env["HOOK_SECRET"] = SECRET
        cluster.configure(RECEIVERS.format(dead=dead, hook=hook))
        api = cluster.start().api
        cluster.send(traffic("bot", 260, swap_at=220))
        until(lambda: dead.tried and api.get("/v1/alerts/receivers")[1]["error"], "both to be tried")
        assert until(lambda: scrape(api)["keelwatch_receiver_failing", "hook"])

        cluster.server.kill()
        hook.status = lambda _: 200
        ports = [cluster.port, free_port()]
        for port, server in [(port, cluster.spawn("serve", "--port", port)) for port in ports]:
            server.wait_for(lambda port=port: healthy(port))
        (request,) = until(lambda: hook.taken, "the notice")
        notice = Webhook(SECRET).verify(request.body, request.headers)["data"]
        incident = notice["incident"]
        api.post(f"/v1/incidents/{incident}/acknowledge")
        until(lambda: api.get("/v1/alerts/receivers")[1]["delivered"] == 2, "the acknowledgement")
        assert [body["type"] for body in hook.drain()] == ["incident.opened", "incident.acknowledged"]

        events = api.download("/v1/history/incident", incident_id=incident, format="parquet")
        assert pyarrow.parquet.read_table(io.BytesIO(events))["role"][-1].as_py() == "raised"
        assert api.get("/v1/history/drifting", since="1h")["rows"][0][0] == "bot"
        for port in ports:
            cluster.url = f"http://127.0.0.1:{port}"
            metrics = scrape(cluster.client(ADMIN_KEY))
            assert metrics["keelwatch_events_total", "default"] == 260
            assert metrics["keelwatch_incidents", "drift", notice["severity"], "acknowledged", "default"] == 1
            assert (
                metrics["keelwatch_stage_lag_messages", "score"]
                == 0
                < metrics["keelwatch_stage_messages_total", "score"]
            )
            assert metrics["keelwatch_notifications_total", "delivered", "hook"] == 2
        assert "'hook' was not notified: it answered with status 503" in cluster.logs()
        assert SECRET not in cluster.logs() and PRIVATE_PATH not in cluster.logs()
