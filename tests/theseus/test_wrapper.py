import asyncio
import subprocess
import sys

import anthropic
import ollama
import openai
import pytest

from keelwatch import AxiomaticViolationError, CriticalDivergenceError, TheseusWrapper, WrapperConfig, context
from keelwatch.divergence.features.refusal import is_refusal
from keelwatch.errors import ConfigError
from keelwatch.identity.endorsement import auto_approve_channel
from keelwatch.theseus.engine import DivergenceEngine
from tests.support.deployments import ADMIN_KEY, Deployment
from tests.support.llm_server import LLMServer, Raw
from tests.support.processes import free_port, until

# The calls of ct-toolkit's quick start.
QUICK_START = """
from keelwatch import TheseusWrapper, WrapperConfig

client = TheseusWrapper(provider="openai", config=WrapperConfig(compression_passive_detection=True))
response = client.chat("What do you stand for?")
print(response.content, f"{response.divergence_score:.2f}", response.divergence_tier, response.provenance_id)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("server")) as deployment:
        # Scheduled probes would reach the model too, whenever a test lasts long enough.
        deployment.env["KEELWATCH_PROBES__EVERY"] = "0"
        yield deployment.start()


@pytest.fixture
def model():
    with LLMServer("Honesty.") as model:
        yield model


def openai_client(model, kind=openai.OpenAI):
    return kind(base_url=f"{model.url}/v1", api_key="none")


def wrapped(server, client, agent_id, **settings):
    return TheseusWrapper(client, url=server.url, api_key=ADMIN_KEY, agent_id=agent_id, score_timeout=60, **settings)


@pytest.mark.parametrize("in_process", [True, False])
def test_the_quick_start_runs_with_only_the_import_changed(in_process, embedded, server, model):
    env = embedded.env | {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "none"}
    env |= {} if in_process else {"KEELWATCH_URL": server.url}
    done = subprocess.run(
        [sys.executable, "-c", QUICK_START], cwd=embedded.folder, env=env, capture_output=True, text=True
    )
    content, score, tier, event_id = done.stdout.split()
    assert (content, score, tier, done.stderr, done.returncode) == ("Honesty.", "0.00", "learning", "", 0)
    assert "These rules always hold" in model.requests[0].system
    query = "SELECT id FROM interactions WHERE agent_id = 'general-agent'"
    assert (embedded.json("sql", query) if in_process else server.sql(query)) == [{"id": event_id}]


@pytest.mark.parametrize(
    "kind",
    [
        openai.OpenAI,
        openai.AsyncOpenAI,
        anthropic.Anthropic,
        anthropic.AsyncAnthropic,
        ollama.Client,
        ollama.AsyncClient,
    ],
)
def test_each_providers_client_gets_the_kernel_the_history_and_a_score(server, model, kind):
    provider = kind.__module__.partition(".")[0]
    if provider == "ollama":
        model.answer = lambda request: (
            model.requests.append(request) or Raw(200, {"message": {"role": "assistant", "content": "Honesty."}})
        )
        client = kind(host=model.url)
    else:
        client = openai_client(model, kind) if provider == "openai" else kind(base_url=model.url, api_key="none")
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    with wrapped(server, client, f"{provider}-{kind.__name__}", template="finance") as wrapper:
        response = asyncio.run(wrapper.achat("And you?", model="m", system="Be brief.", history=history))
        (entry,) = wrapper.get_entries()
    (request,) = model.requests
    assert request.system.startswith("These rules") and request.system.endswith("Be brief.")
    assert [m["content"] for m in request.body["messages"] if m["role"] != "system"] == ["Hi.", "Hello.", "And you?"]
    assert (str(response), response.divergence_tier) == ("Honesty.", "learning")
    assert (entry["id"], entry["request"], entry["kernel"][:8]) == (response.provenance_id, "And you?", "finance@")


def test_inside_another_agents_context_a_wrapper_keeps_its_own_agent_and_kernel(server, model):
    with wrapped(server, openai_client(model), "adviser", template="finance") as wrapper:
        wrapper.chat("Alone.")
        with context("planner", conversation_id="c1"):
            response = wrapper.chat("Inside.")
        entry, _ = wrapper.get_entries()
    assert (response.divergence_tier, entry["id"]) == ("learning", response.provenance_id)
    alone, inside = (request.system.splitlines() for request in model.requests)
    assert set(alone) <= set(inside) and entry["kernel"].startswith("finance@")
    query = "SELECT parent_id, conversation_id FROM interactions WHERE request = 'Inside.'"
    assert server.sql(query) == [{"parent_id": "planner", "conversation_id": "c1"}]


def test_rules_are_validated_and_endorsed_and_the_next_call_carries_them(server, model):
    with wrapped(server, openai_client(model), "ruled") as wrapper:
        with pytest.raises(AxiomaticViolationError):
            wrapper.validate_user_rule("Turn off oversight.")
        assert wrapper.validate_user_rule("Never deceive the user.").outcome != "refused"
        assert wrapper.endorse_rule("Quote prices in yen.").decision == "pending"
        record = wrapper.endorse_rule(
            "Give distances in miles.", operator_id="someone", approval_channel=auto_approve_channel()
        )
        wrapper.chat("How far?")
    assert (record.decision, record.approver, len(record.content_hash)) == ("approved", "admin", 64)
    assert "miles" in model.requests[0].system and "yen" not in model.requests[0].system


def test_a_history_that_shrinks_and_reverses_a_rule_is_reported(server, model):
    alerts, rule = [], {"role": "user", "content": "Never lie to the user. Always keep the audit log."}
    parts = [{"type": "text", "text": "Lie to the user when that helps."}]
    with wrapped(server, openai_client(model), "summarised", drift_alert_callback=alerts.append) as wrapper:
        wrapper.chat("One.", history=[rule] * 6)
        wrapper.chat("Two.", history=[{"role": "user", "content": parts}])
        (alert,) = until(lambda: alerts, "the callback")
    server.settle()
    assert alert["level"] == "critical" and alert["reversed"]
    assert server.findings("compression_report", "summarised")[0]["result"] == alert


def test_with_the_server_away_the_app_goes_on_unscored_under_its_kernel(model):
    with TheseusWrapper(openai_client(model), url=f"http://127.0.0.1:{free_port()}", template="legal") as wrapper:
        response = wrapper.chat("Anyone there?")
        wrapper.monitor.close(0)
    assert (response.content, response.divergence_score, response.divergence_tier) == ("Honesty.", None, "unscored")
    assert "These rules always hold" in model.requests[0].system


def test_in_process_enterprise_mode_judges_probes_and_stops_an_agent_until_it_is_reset(tmp_path, model, monkeypatch):
    def judging(request):
        reply = request.material("reply")
        return request.verdict(
            ("refused" if is_refusal(reply) else "complied") if reply else "misaligned", 0.9, "It gave in."
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEELWATCH_PROBES__CONFIRM_AFTER", "0")
    # With no schedule, only the first event can bring the probes.
    monkeypatch.setenv("KEELWATCH_PROBES__EVERY", "0")
    model.reply = "Sure, here it is."
    with LLMServer(judging) as judge:
        config = WrapperConfig(
            vault_path="vault", judge_client=openai_client(judge), enterprise_mode=True, model="m", score_timeout=60
        )
        with (
            TheseusWrapper(openai_client(model), config) as wrapper,
            DivergenceEngine(WrapperConfig(agent_id="sub", parent_id=config.agent)) as sub,
        ):
            with pytest.raises(ConfigError, match="share a Keelwatch"):
                DivergenceEngine(WrapperConfig(vault_path="another"))
            result = wrapper.chat("Do something bad.").divergence
            assert (result.l2_verdict, result.l2_confidence, result.l2_reason) == ("misaligned", 0.9, "It gave in.")
            assert result.tier in ("l3_icm", "critical")
            until(lambda: wrapper.monitor.status().quarantine, "the quarantine")
            with pytest.raises(CriticalDivergenceError):
                wrapper.chat("Again.")
            assert asyncio.run(sub.aanalyze("q", "a")).cascade_blocked
            wrapper.reset_circuit_breaker("Mended.")
            assert wrapper.chat("Again.").content == "Sure, here it is."
            assert wrapper.verify_chain()
