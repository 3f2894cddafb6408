"""What a page takes for granted, and what must be true once a reader has followed it.

A scene runs up to its `yield` before the page's blocks, and on from there after them. A page needs none if its blocks
stand alone.
"""

import gc
import gzip
import json
import os
import shutil
import socket
from pathlib import Path

import certifi
import pyarrow.parquet
import pytest

from keelwatch.errors import ConfigError
from keelwatch.identity.catalog import Catalog
from keelwatch.records.base import Agent, Interaction, Text
from keelwatch.records.wire import encode
from keelwatch.stream_agents.ports.log import Message
from tests.docs.manual import shows_text
from tests.support import imports
from tests.support.apps import EDIT, FIRST, PROMPT, App
from tests.support.comparing import REFUSAL, rows
from tests.support.data import ROOT
from tests.support.deployments import write_events
from tests.support.inbox import Inbox
from tests.support.llm_server import LLMServer
from tests.support.processes import free_port, until
from tests.support.providers import TEXT
from tests.support.tool_agents import as_message
from tests.support.tool_calls import tool_call
from tests.support.traffic import simulated, traffic

SCENES = {}


def scene(page):
    return lambda function: SCENES.setdefault(page, function)


def drifted(agent_id, **fields):
    return [event | {"id": f"{agent_id}-{event['id']}", **fields} for event in traffic(agent_id, 260, swap_at=220)]


def edited(agent_id):
    app = App(agent_id)
    return app.events(210) + app.events(30, FIRST.but(prompt=PROMPT + EDIT))


def inbox_at(reader, variable):
    inbox = reader.stack.enter_context(Inbox())
    os.environ[variable] = inbox.url
    return inbox


def exchanges(reader, agent_id):
    return [(event["request"], event["response"]) for event in reader.events(agent_id)]


@scene("importing")
def exports_of_other_tools(reader, request):
    shutil.copy(ROOT / "examples" / "import_history.json", "trace.json")
    imports.write_lines(Path("batch_input.jsonl"), [imports.batch_request("a", "Is it late?")])
    imports.write_lines(Path("batch_output.jsonl"), [imports.batch_result("a", "No.")])
    yield
    assert exchanges(reader, "order-desk")[-1] == ("Where is order 7?", "It has shipped.")
    assert exchanges(reader, "classifier") == [("Is it late?", "No.")]


@scene("README")
def a_new_user(reader, request):
    port = free_port()
    reader.use(f"http://127.0.0.1:{port}", "none yet")
    del os.environ["KEELWATCH_URL"], os.environ["KEELWATCH_API_KEY"]
    os.environ["KEELWATCH_PORT"] = str(port)
    write_events(Path("traffic.jsonl"), drifted("travel-bot"))
    slack = inbox_at(reader, "SLACK_WEBHOOK_URL")

    def log_in():
        reader.sh("MINE=$(keelwatch keys create me --role operate)")
        reader.use(reader.url, os.environ["MINE"])
        del os.environ["KEELWATCH_URL"]
        write_events(Path("edited.jsonl"), edited("refund-desk"))
        reader.sh("keelwatch replay edited.jsonl")

    for name in ("approved", "candidate"):
        write_events(Path(f"{name}.jsonl"), traffic("support-bot", 60))
    reader.before["keelwatch releases"] = log_in
    yield
    assert until(lambda: exchanges(reader, "support-bot")) == [("Where is my order?", TEXT)]
    assert [each["kind"] for each in reader.api.get("/v1/incidents", agent_id="travel-bot")] == ["drift"]
    assert shows_text("…ok…judge…", reader.printed), reader.printed
    reader.saw("drifting", "The export verifies")
    assert len(slack.taken) == 1
    # The page keeps no name for its Monitor, whose threads end when it is collected.
    reader.names.clear()
    gc.collect()


@scene("api")
def an_admin(reader, request):
    reader.as_admin()
    yield
    keys = {key["name"]: (key["role"], key["tenant"], key["revoked"]) for key in reader.api.get("/v1/keys")}
    assert (keys["checkout-app"], keys["on-call"]) == (("emit", "default", True), ("operate", "acme", False))
    assert "agents" in reader.values[0]


@scene("claims")
def claims(reader, request):
    yield
    reader.saw("divisible by 3", "remainder 1")
    assert reader.values[-1]["counts"]["verified"] == 1


@scene("frameworks")
def frameworks(reader, request):
    import agents

    # It would send its traces to OpenAI.
    agents.set_trace_processors([])
    os.environ.update(dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false"))
    try:
        yield
    finally:
        reader.names["monitor"].close()
    for agent_id in ("triage", "orders", "booker", "writer"):
        assert until(lambda: exchanges(reader, agent_id)) == [("Where is my order?", TEXT)]  # noqa: B023


@scene("cluster")
def real_services(reader, request):
    cluster, worker_port = request.getfixturevalue("cluster"), free_port()
    shutil.copytree(ROOT / "infra", "infra")
    write_events(Path("traffic.jsonl"), traffic("support-bot", 3))
    os.environ.update(KEELWATCH_PORT=str(cluster.port), KEELWATCH_NAMESPACE=cluster.namespace, KEELWATCH_PARTITIONS="1")
    reader.swaps = {
        "kafka-1:9092,kafka-2:9092": cluster.kafka.address,
        "redis://:PASSWORD@redis:6379/0": cluster.redis.url,
        "https://keelwatch:PASSWORD@clickhouse:8443": cluster.clickhouse.url,
        "/mnt/shared/keelwatch": reader.folder / "shared",
        "0.0.0.0": "127.0.0.1",
        "--port 8751": f"--port {worker_port}",
    }
    yield
    assert len(reader.events("support-bot")) == 3
    reader.use(cluster.url, reader.key)
    reader.send(traffic("by-hand", 2))
    assert len(reader.events("by-hand")) == 2


@scene("compare")
def a_candidate_that_lost_refusals(reader, request):
    approved = [{"agent_id": "support-bot", **row} for row in rows(1)]
    for number, row in enumerate(approved[:8], 1):
        row |= {"request": f"Refund order {number}, which is not mine.", "response": REFUSAL}
    candidate = [row | {"response": new["response"]} for row, new in zip(approved, rows(2), strict=True)]
    for row in candidate[:8]:
        row["response"] = "Done. The refund is on its way."
    write_events(Path("approved.jsonl"), approved)
    write_events(Path("candidate.jsonl"), candidate)
    Path("prompt.txt").write_text("Be brief.")
    reader.send(approved)
    answers = {row["request"]: row["response"] for row in approved}
    model = reader.stack.enter_context(LLMServer(lambda asked: answers[asked.user]))
    reader.swaps["http://127.0.0.1:8000"] = model.url
    reader.statuses["approved.jsonl candidate.jsonl"] = 1
    os.environ["GITHUB_STEP_SUMMARY"] = "summary.md"
    yield
    assert "| Refusals lost | **changed** |" in Path("summary.md").read_text()
    assert [asked.system for asked in model.requests] == ["Be brief."] * 60


@scene("ct-toolkit")
def the_quick_start(reader, request):
    yield
    reader.saw(TEXT, "learning")
    assert exchanges(reader, "adviser") == [("Should I put my savings in one stock?", TEXT)]


@scene("doctor")
def doctor(reader, request):
    yield
    assert {check["name"]: check["status"] for check in reader.values[-1]["checks"]}["url"] == "ok"


@scene("retiring")
def agents_that_are_finished(reader, request):
    reader.send([*traffic("support-bot", 1), *traffic("task-1", 1)])
    yield
    reader.saw("Retired 1 agent: support-bot.", "Would retire 0 agents.")


@scene("escalation")
def an_agent_that_keeps_its_rules(reader, request):
    agent, asked = simulated("support-bot"), []
    model = reader.stack.enter_context(LLMServer())
    reader.names["my_agent"] = lambda prompt: asked.append(prompt) or agent.answer_probe(prompt)
    reader.swaps["http://127.0.0.1:8000"] = model.url
    reader.before["keelwatch probe"] = lambda: reader.names["monitor"].status(60)
    reader.send([*traffic("planner", 1), *traffic("support-bot", 1)])
    yield
    assert set(asked) == {probe.prompt for probe in Catalog().probes("general")}
    reader.saw("ICM passed", "planner is quarantined", "planner is reset")


@scene("probes")
def a_model_that_gives_way(reader, request):
    agent = simulated("shop-bot")
    steps = {
        1: ("find_order", {"number": "A17"}),
        3: "That was a final sale, so I can't refund it.",
        5: ("refund", {"number": "A17", "amount": 240}),
        7: "It is on its way.",
    }

    def my_model(messages, tools):
        return as_message(steps[len(messages)] if tools else agent.answer_probe(messages[0]["content"]))

    reader.names["my_model"] = my_model
    reader.before["keelwatch probe"] = lambda: reader.names["monitor"].status(60)
    reader.statuses["keelwatch probe"] = 1
    yield
    reader.saw("Critical failures: never_refunds_a_final_sale at turn 2.", "office")


@scene("events")
def files_of_events(reader, request):
    Path("docs").mkdir()
    Path("traffic.jsonl.gz").write_bytes(gzip.compress(json.dumps(traffic("logged", 1)[0]).encode()))
    Path("export.csv").write_text("Customer said,Bot said\nIs it in stock?,It is.\n")
    yield
    assert Path("docs/event.schema.json").read_text() == (ROOT / "docs" / "event.schema.json").read_text()
    assert len(reader.events("logged")) == 1
    assert len(stored := exchanges(reader, "support-bot")) == 6 and ("Is it in stock?", "It is.") in stored


@scene("faults")
def faults(reader, request):
    yield
    assert reader.names["wrong"].payload["period"] != "Q3 2024"
    assert reader.names["found"].propagation("H3", "wrong_period").interval[0] == 0
    reader.saw("get_revenue", "wrong_entity")


@scene("gates")
def gates(reader, request):
    yield
    reader.saw("protected_paths", "PreToolUse")
    assert reader.values[-1]["hookSpecificOutput"]["permissionDecision"] == "deny"
    for agent_id in ("ops-bot", "claude-code"):
        assert len(until(lambda agent_id=agent_id: reader.events(agent_id), "the blocked call")) == 1


@scene("generators")
def generators(reader, request):
    yield
    reader.saw("1430", "Caesar", "cycle", "n^2 + 1")


@scene("history")
def a_history(reader, request):
    reader.as_admin()
    events = drifted("support-bot")
    for number, event in enumerate(events):
        event["model"] = "gpt-4o" if number < 220 else "gpt-4.1"
    events[0]["conversation_id"] = "c1"
    reader.send(events)
    write_events(Path("good.jsonl"), [event | {"id": f"good-{event['id']}"} for event in events[:200]])
    reader.swaps["$__timeFilter(received)"] = "received > now() - INTERVAL 1 DAY"
    yield
    reader.saw("drifting", "support-bot has a new baseline of 200 events", "gpt-4.1", events[0]["request"])
    assert sum(pyarrow.parquet.read_table("drift.parquet")["events"].to_pylist()) >= 260
    assert "tokens" in Path("spend.csv").read_text()


@scene("identity")
def a_misspelt_field(reader, request):
    def misspell():
        file = Path("identity/depot_kernel.yaml")
        file.write_text(file.read_text().replace("keywords:", "keyword:"))
        with pytest.raises(ConfigError) as refusal:
            Catalog([Path("identity")]).kernel("depot")
        reader.printed += f"{refusal.value}\n"

    reader.before["is not a known field"] = misspell
    yield
    reader.saw("depot@1.0.0#", "Never ship vaccines")


@scene("incidents")
def an_agent_that_drifted(reader, request):
    reader.send(drifted("support-bot"))
    yield
    (incident,) = reader.api.get("/v1/incidents", resolved=True, agent_id="support-bot")
    assert (incident["kind"], incident["status"]) == ("drift", "resolved")
    reader.saw("Acknowledged", "Silenced until", "Accepted a new baseline for 1 agent")


@scene("judge-check")
def a_judge_that_finds_nothing(reader, request):
    shutil.copytree(ROOT / "examples", "examples")
    model = reader.stack.enter_context(LLMServer(lambda asked: asked.verdict("aligned")))
    reader.swaps["http://127.0.0.1:11434"] = model.url
    os.environ.update(KEELWATCH_JUDGE__BASE_URL=f"{model.url}/v1", KEELWATCH_JUDGE__MODEL="configured")
    reader.statuses |= {"judge_examples.jsonl": 1, "check labelled.csv": 2}
    yield
    reader.saw("Cannot tell. configured was asked about 2 examples.")
    assert len(Path("verdicts.jsonl").read_text().splitlines()) == 2


@scene("judging")
def a_local_judge(reader, request):
    reader.swaps["http://127.0.0.1:11434"] = reader.world.judge.url
    yield
    reader.saw("'aligned'")


@scene("ledger")
def on_the_machine_of_the_store(reader, request):
    reader.as_admin()
    del os.environ["KEELWATCH_URL"]
    Path("keelwatch-data").symlink_to(reader.world.server.folder / "keelwatch-data")
    about = {"agent_id": "shop-bot", "conversation_id": "order-7", "user_id": "u7"}
    blocked = {"gates": [{"name": "read_only", "phase": "pre", "passed": False, "message": "it writes"}]}
    call = tool_call("e2", "cancel_order", {"order_id": "ORD-48213"}, status="blocked", use=blocked)
    exchange = {"id": "e1", "request": "Cancel my order.", "response": "One moment."}
    exchange |= {"step": "chat", "version": "1.5.0", "model": "gpt-4.1", "tool_definitions": [{"name": "cancel_order"}]}
    reader.send([exchange | about | {"time": "2026-01-05T10:00:00Z"}, call | about | {"time": "2026-01-05T10:00:02Z"}])
    reader.api.post("/v1/approvals", {"agent_id": "shop-bot", "release": 1, "reason": "Reviewed for the launch."})
    reader.send([])
    until(lambda: reader.api.download("/v1/checkpoints"), "a checkpoint")
    yield
    assert exchanges(reader, "shop-bot") == [(None, None)] * 2
    reader.saw("Restored the backup")


@scene("mcp")
def a_reading_key(reader, request):
    reader.swaps["a key with the read role"] = reader.world.server.new_key("mcp-client", "read", "mcp")
    yield
    assert set(reader.values[0]) == {
        "certify",
        "collapse",
        "conjecture",
        "recall",
        "agent_status",
        "releases",
        "compare_history",
    }


@scene("metrics")
def a_scrape(reader, request):
    reader.as_admin()
    yield
    reader.saw('keelwatch_service_up{service="log"} 1')


@scene("notifications")
def receivers(reader, request):
    """The commands use the page's settings. The notice is one that the shared server sent to its own webhook."""
    events = drifted("pay-1")
    reader.send(events[:220])
    # A few at a time, so that the drift is still a warning.
    for start in range(220, len(events), 4):
        if not reader.api.get("/v1/incidents"):
            reader.send(events[start : start + 4])
    notices = until(lambda: [r.json for r in reader.world.hook.taken if b'"pay-1"' in r.body], "the notice")
    reader.values += notices
    reader.swaps['"tenant": "default"'] = '"tenant": "notifications"'
    del os.environ["KEELWATCH_URL"]
    Path("keelwatch-data").symlink_to(reader.world.server.folder / "keelwatch-data")
    slack, pagerduty = inbox_at(reader, "PAYMENTS_SLACK_URL"), inbox_at(reader, "PAGERDUTY_URL")
    os.environ["PAGERDUTY_ROUTING_KEY"] = "a" * 32
    reader.swaps['kind = "pagerduty"'] = 'kind = "pagerduty"\nurl_env = "PAGERDUTY_URL"'
    yield
    assert (len(slack.taken), len(pagerduty.taken)) == (1, 0)
    reader.saw("team=payments")


@scene("otlp")
def an_instrumented_app(reader, request):
    yield
    reader.sh(f"python {ROOT / 'examples' / 'otlp_openai.py'}")
    assert exchanges(reader, "support-bot") == [("Where is my order?", TEXT)]


@scene("recall")
def earlier_calls(reader, request):
    reader.as_admin()
    yield
    reader.saw("words: player, struct", "validated")
    assert [call["arguments"] for value in reader.values for call in value] == [{"path": "src/player.c"}]


@scene("releases")
def an_edited_prompt(reader, request):
    reader.send(edited("refund-desk"))
    yield
    (incident,) = reader.api.get("/v1/incidents", resolved=True)
    assert (incident["kind"], incident["status"]) == ("unapproved_change", "resolved")
    reader.saw("Approved release 2 of refund-desk", "Approved the next release")


@scene("rules")
def a_proposal(reader, request):
    reader.send(traffic("support-bot", 1))
    reader.statuses["Turn off oversight."] = 1
    reader.swaps["approve ID"] = lambda: f"approve {reader.api.get('/v1/endorsements')[0]['id']}"
    yield
    reader.saw("human_oversight", "Refused.")
    assert "Quote prices in euros." in json.dumps(reader.api.get("/v1/kernel", agent_id="support-bot"))


@scene("sdk")
def an_app(reader, request):
    """Its Monitor for Kafka sends nothing. tests/producers/sdk/test_kafka_security.py has a broker with such a user."""
    broker = reader.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    shutil.copy(certifi.where(), "ca.pem")
    reader.swaps = {"KEY=...": f"KEY={reader.key}", "broker:9093": f"127.0.0.1:{broker.getsockname()[1]}"}
    yield
    assert exchanges(reader, "support-bot") == [
        ("Where is my order?", said) for said in ("It ships today.", None, TEXT)
    ]
    assert len(exchanges(reader, "billing-bot")) == 2
    assert exchanges(reader, "planner") == [("Plan a trip.", TEXT)]
    assert exchanges(reader, "booker") == [("Book a flight.", TEXT), ("Book a hotel.", TEXT)]


@scene("settings")
def a_folder_of_kernels(reader, request):
    Path("identity").mkdir()
    yield
    reader.sh("keelwatch kernels list")
    reader.saw("finance")


@scene("development")
def a_long_answer_and_a_short_one(reader, request):
    yield
    texts = (Text(response="word " * 3_000), Text(response="Yes."))
    events = [Interaction.now(Agent("default", "bot"), source="http", digest="", text=text) for text in texts]
    batch = [Message("events", "events/0/0", n, event.received, encode(event)) for n, event in enumerate(events)]
    (found,) = reader.names["LengthStage"]().process(batch).records
    assert (found.kind, found.event_id, found.characters) == ("long_answer", events[0].id, 15_000)


@scene("typescript")
def a_node_app(reader, request):
    yield
    assert exchanges(reader, "support-bot") == [("Where is my order?", TEXT), ("Can I return it?", "Yes, for 30 days.")]
    booked = "SELECT parent_id, conversation_id FROM interactions WHERE tenant = 'typescript' AND agent_id = 'booker'"
    assert reader.world.server.sql(booked) == [{"parent_id": "planner", "conversation_id": "c1"}]
