"""What spans say of the release that answered, and what they must not seem to say once they are cut."""

import json
import subprocess
import sys

import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference

from keelwatch.producers.otlp import CallReader, losses, read_export
from keelwatch.records.event import Event
from keelwatch.records.request_settings import SAMPLING, opening
from keelwatch.records.tool_definitions import by_name
from tests.producers.test_otlp_limits import chat, history, traced, traced_with_bodies
from tests.support import otlp
from tests.support.data import ROOT
from tests.support.providers import MODEL

__all__ = ["chat"]

FUNCTION = {"name": "weather", "description": "Tells it. " * 30, "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
PROMPT = {"role": "system", "content": "Be brief."}


def events(export):
    return [Event.parse(found.content) for found in CallReader().read(read_export(export)).found]


def event_of(fields, **extra):
    (event,) = events(otlp.traces(otlp.span(1, fields, **extra)))
    return event


def release(event):
    """The prompt, or the reason why it is not known; the model; the tools; the settings."""
    prompt = event.metadata.get("cut_by") or [message["content"] for message in opening(event.messages or [])]
    tools = None if event.tool_definitions is None else by_name(event.tool_definitions)
    return prompt, event.model, tools, {name: event.metadata[name] for name in SAMPLING if name in event.metadata}


WHOLE = (["Be brief."], MODEL, {"weather": FUNCTION}, {"temperature": 0.5})


@pytest.mark.parametrize("length", [1, 71], ids=["short", "past the limit"])
def test_openinference_gives_it_all_for_both_of_openais_apis(chat, length):
    def work(_):
        chat([PROMPT, *history(length)], tools=TOOLS, temperature=0.5)
        flat = [{"type": "function", **FUNCTION}]
        chat(history(length), "responses", instructions="Be brief.", tools=flat, temperature=0.5)
        chat(history(length), "responses", previous_response_id="r0")

    *whole, continued = map(release, events(traced_with_bodies(work)))
    assert whole == [WHOLE, WHOLE]
    assert continued == ("previous_response_id", MODEL, {}, {})


def test_a_prompt_or_a_tool_that_the_length_limit_cut_is_left_out(chat):
    def work(_):
        chat([{"role": "system", "content": "Be brief. " * 30}, *history(1)], tools=TOOLS, temperature=0.5)

    (event,) = events(traced(work, OpenInference, max_attribute_length=200))
    assert release(event) == (losses.VALUE_LENGTH, MODEL, None, {"temperature": 0.5})


UNDER_OPENLLMETRY = """
import json, sys, openai
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from tests.producers.test_otlp_limits import history, traced

def chat(_):
    openai.OpenAI(base_url=sys.argv[1], api_key="unused").chat.completions.create(**json.loads(sys.argv[2]))

print(json.dumps(traced(chat, OpenAIInstrumentor)))
"""


def test_openllmetry_gives_it_all_and_the_resource_gives_the_labels(provider, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.version=1.4.0,deployment.environment.name=staging")
    call = {"model": "alias", "messages": [PROMPT, *history(1)], "tools": TOOLS, "temperature": 0.5}
    command = [sys.executable, "-c", UNDER_OPENLLMETRY, provider.url, json.dumps(call)]
    (event,) = events(json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout))
    assert (release(event), event.version, event.environment) == (WHOLE, "1.4.0", "staging")


INDEXED = {
    "llm.request.type": "chat",
    "gen_ai.request.model": "alias",
    "gen_ai.response.model": MODEL,
    "gen_ai.openai.system_fingerprint": "fp_1",
    "llm.top_k": "5",
    "llm.request.functions.0.name": "weather",
    "llm.request.functions.0.description": FUNCTION["description"],
    "llm.request.functions.0.parameters": json.dumps(FUNCTION["parameters"]),
    **{f"gen_ai.prompt.{n}.{name}": said for n, m in enumerate([PROMPT, *history(1)]) for name, said in m.items()},
    "gen_ai.completion.0.content": "Hello.",
    "gen_ai.completion.0.finish_reason": "length",
}


def test_the_indexed_dialect_gives_it_all_unless_attributes_were_dropped():
    event = event_of(INDEXED)
    assert release(event) == (*WHOLE[:3], {"top_k": 5})
    assert (event.metadata["system_fingerprint"], event.metadata["finish_reason"]) == ("fp_1", "length")
    assert release(event_of(INDEXED, droppedAttributesCount=1)) == (losses.ATTRIBUTE_COUNT, MODEL, None, {})
    assert event_of(INDEXED | {"llm.request.functions.0.parameters": '{"type": "obj'}).tool_definitions is None


def test_instructions_that_are_cut_or_may_be_dropped_are_not_taken_for_none():
    instructions = json.dumps([{"type": "text", "content": "Be brief."}])
    whole = otlp.chat() | {"gen_ai.system_instructions": instructions, "gen_ai.tool.definitions": TOOLS}
    assert release(event_of(whole)) == (["Be brief."], "small", {"weather": FUNCTION}, {})
    assert release(event_of(whole, droppedAttributesCount=1)) == (["Be brief."], None, None, {})
    assert release(event_of(whole | {"gen_ai.system_instructions": instructions[:-9]}))[0] == losses.VALUE_LENGTH
    assert release(event_of(otlp.chat(), droppedAttributesCount=1))[0] == losses.ATTRIBUTE_COUNT


def test_a_call_that_failed_or_was_left_does_not_name_its_alias():
    assert event_of(otlp.chat(response=None), status={"code": 2}).model is None
    assert event_of(otlp.chat() | {"llm.is_streaming": "true"}).model is None


def test_a_tools_span_has_the_labels_under_the_older_name_too():
    labels = {"service.version": 7, "deployment.environment": "qa", "keelwatch.step": "chat"}
    model, tool = event_of(otlp.chat() | labels), event_of({"gen_ai.tool.name": "weather"} | labels)
    assert [(e.version, e.environment, e.step) for e in (model, tool)] == [("7", "qa", "chat"), ("7", "qa", None)]
