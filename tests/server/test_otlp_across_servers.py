"""A trace that is split over a kill -9 and, in a cluster, over two API servers."""

import httpx2

from tests.support.deployments import ADMIN_KEY, healthy
from tests.support.otlp import chat, span, traces
from tests.support.processes import free_port

OTHER = "cd" * 16


def post(url, *spans):
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    assert (
        httpx2.post(f"{url}/v1/traces", json=traces(*spans), headers=headers, trust_env=False, timeout=60).json() == {}
    )


def test_a_call_outlives_its_server_and_is_named_by_the_next(deployment):
    asking = chat() | {"gen_ai.output.messages": '[{"parts": [{"type": "tool_call", "name": "refund"}]}]'}
    calls = span(1, asking, parent=9), span(1, asking | {"user.id": "ann"}, parent=9, trace=OTHER)
    post(deployment.start().url, *calls)
    deployment.server.kill()
    port = free_port() if deployment.is_cluster else deployment.port
    deployment.spawn("serve", "--port", port).wait_for(lambda: healthy(port))
    deployment.url = f"http://127.0.0.1:{port}"
    deployment.api = deployment.client(ADMIN_KEY)

    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "refunds", "session.id": "chat-1"}
    post(deployment.url, span(9, chat() | agent))
    post(deployment.url, calls[0])
    assert deployment.api.post("/v1/erase", {"scope": "user", "value": "ann", "reason": "Asked."}) == {"events": 1}
    rows = deployment.sql("SELECT agent_id, conversation_id, request FROM interactions ORDER BY agent_id")
    assert [(row["agent_id"], row["request"] or None) for row in rows] == [("refunds", "Hello?"), ("shop", None)]
    assert rows[0]["conversation_id"] == "chat-1"
