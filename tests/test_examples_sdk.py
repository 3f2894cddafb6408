"""Each of the SDK's examples runs as it is, against scripted servers. The Kafka one runs in test_kafka_security."""

import os
import subprocess
import sys

import pytest

from tests.support.data import ROOT
from tests.support.gemini import Gemini
from tests.support.planned_model import PlannedModel, plan
from tests.support.providers import TEXT
from tests.support.sdk import provider, receiver

__all__ = ["provider", "receiver"]


@pytest.fixture
def run(receiver, provider):
    env = os.environ | {
        "KEELWATCH_URL": receiver.url,
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"), provider.url),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "unused"),
        **dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false"),
        **dict.fromkeys(("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"), "True"),
    }

    def run(*arguments, status=0, **more):
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=ROOT / "examples", env=env | more, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.mark.parametrize(
    "name",
    [
        "wrap_openai",
        "wrap_anthropic",
        "wrap_ollama",
        "callback_langchain",
        pytest.param("callback_litellm", marks=pytest.mark.litellm),
    ],
)
def test_an_integration_prints_its_answer_and_reports_it(run, receiver, name):
    assert run(f"{name}.py").stdout.strip() == TEXT
    assert [(event["agent_id"], event["request"], event["response"]) for event in receiver.events] == [
        ("support-bot", "Where is my order?", TEXT)
    ]


@pytest.mark.parametrize("name", ["openai_agents_sdk", "pydantic_ai_agent", "langgraph_agents"])
def test_a_frameworks_agents_have_their_names_parents_and_tools(run, receiver, name):
    with PlannedModel() as model:
        model.plans = {
            "Hand the customer to the right agent.": plan("transfer_to_orders"),
            "Ask the right agent for the customer.": plan(("ask_orders", {"question": "Where is A17?"})),
            "Answer questions about orders.": plan(("find_order", {"number": "A17"})),
        }
        urls = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), model.url)
        assert run(f"{name}.py", **urls, OPENAI_AGENTS_DISABLE_TRACING="1").stdout.strip() == TEXT
    assert {(event["agent_id"], event.get("parent_id"), event["conversation_id"]) for event in receiver.events} == {
        ("triage", None, "c1"),
        ("orders", "triage", "c1"),
    }
    assert "A17 ships today." in [event["tool_use"]["result"] for event in receiver.events if "tool_use" in event]


def test_googles_client_prints_its_answer_and_reports_it(run, receiver):
    with Gemini() as model:
        google = {"GOOGLE_GEMINI_BASE_URL": model.url, "GOOGLE_API_KEY": "unused", "GOOGLE_GENAI_USE_VERTEXAI": "0"}
        assert run("wrap_genai.py", **google).stdout.strip() == TEXT
    assert [(event["agent_id"], event["response"]) for event in receiver.events] == [("support-bot", TEXT)]


def test_a_quarantine_stops_the_ollama_example(run, receiver, provider):
    receiver.quarantined["support-bot"] = "Drifted."
    assert run("wrap_ollama.py", status=1).stderr == "Stopped: the agent 'support-bot' is quarantined: Drifted.\n"
    assert provider.requests == []


def test_a_run_on_the_responses_api_is_one_conversation_whose_answer_has_its_question(run, receiver):
    assert run("wrap_openai_responses.py").stdout.strip() == TEXT
    asking, tool, answer = receiver.events
    assert {event["conversation_id"] for event in receiver.events} == {"r1"}
    assert tool["tool_use"]["result"] == "Rain in Oslo."
    assert answer["request"] == asking["request"] == "Do I need an umbrella in Oslo?"


def test_emit(run, receiver):
    run("emit.py")
    assert [(event["response"], event["metadata"]) for event in receiver.events] == [
        ("It ships today.", {"plan": "pro"})
    ]


def test_sub_agents(run, receiver):
    run("sub_agents.py")
    assert {(event["agent_id"], event.get("parent_id"), event["user_id"]) for event in receiver.events} == {
        ("planner", None, "u7"),
        ("flight-booker", "planner", "u7"),
        ("hotel-booker", "planner", "u7"),
    }


def test_testing_an_app(run, receiver):
    assert "2 passed" in run("-m", "pytest", "-p", "no:cacheprovider", "testing_an_app.py").stdout
    assert receiver.requests == 0
