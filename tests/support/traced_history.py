"""Runs one small app under the real LangSmith, OpenInference and Langfuse SDKs, and saves what each recorded.

    python -m tests.support.traced_history FOLDER [--spans]

Nothing leaves the process but the calls of a scripted loopback model. The services cannot run here, so their part is
done by `_runs` and `_observation`, and checked by the models with which their own clients read a reply.
"""

import contextlib
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import anthropic
import langsmith
import openai
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langsmith import schemas, wrappers
from langsmith._internal._serde import dumps_json
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.providers import Provider

PROMPT = "You report the weather."
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells the weather of a city."}}]


@tool
def weather(city: str) -> str:
    """Tells the weather of a city."""
    return f"Sunny in {city}."


def run_graph(model, **config):
    chat = ChatOpenAI(model="alias", base_url=f"{model.url}/v1", api_key="none", temperature=0.2)
    graph = create_agent(chat, [weather], system_prompt=PROMPT, name="forecaster")
    graph.invoke({"messages": [("user", "Graph?")]}, {"configurable": {"thread_id": "thread-1"}, **config})


def run_clients(model, client):
    def asked(question):
        return [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]

    client.chat.completions.create(model="alias", messages=asked("Chat?"), tools=TOOLS, temperature=0.2)
    list(client.chat.completions.create(model="alias", messages=asked("Stream?"), stream=True))
    client.responses.create(model="alias", instructions=PROMPT, input="Responses?")
    client.embeddings.create(model="alias", input="Embed.")
    model.fail_with = 429
    with contextlib.suppress(openai.RateLimitError):
        client.chat.completions.create(model="alias", messages=asked("Failed?"))
    model.fail_with = None


def openai_client(model):
    return openai.OpenAI(base_url=f"{model.url}/v1", api_key="none", max_retries=0)


def _runs(model):
    runs = {}

    class Recorder(langsmith.Client):
        def create_run(self, **run):
            self.update_run(run.pop("id"), **run)

        def update_run(self, run_id, **run):
            given = json.loads(dumps_json({name: value for name, value in run.items() if value is not None}))
            runs.setdefault(str(run_id), {"id": str(run_id)}).update(given)

    @langsmith.traceable(run_type="tool")
    def find_order(number):
        return {"status": "packed"}

    @langsmith.traceable(run_type="llm")
    def own_model(question):
        return '{"label": "billing"}'

    @langsmith.traceable(metadata={"session_id": "session-1", "user_id": "ada", "revision_id": "2.4.0"})
    def desk():
        run_clients(model, wrappers.wrap_openai(openai_client(model)))
        claude = wrappers.wrap_anthropic(anthropic.Anthropic(base_url=model.url, api_key="none"))
        claude.messages.create(
            model="alias", max_tokens=9, system=PROMPT, messages=[{"role": "user", "content": "Anthropic?"}]
        )
        find_order(7)
        own_model("Own?")

    recorder = Recorder(api_url=model.url, api_key="none", auto_batch_tracing=False, info={})
    with langsmith.tracing_context(enabled=True, client=recorder):
        run_graph(model)
        desk()
    return [schemas.Run(**run | {"attachments": {}}).model_dump(mode="json") for run in reversed(runs.values())]


def _spans(model):
    """As an OTLP export, which is what Phoenix is sent."""
    from openinference.instrumentation import OITracer, TraceConfig, using_attributes
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = OITracer(provider.get_tracer("app"), TraceConfig())
    OpenAIInstrumentor().instrument(tracer_provider=provider)

    @tracer.tool
    def find_order(number):
        return {"status": "packed"}

    @tracer.chain
    def work():
        run_clients(model, openai_client(model))
        find_order(7)

    with using_attributes(session_id="session-1", user_id="ada", metadata={"version": "2.4.0"}):
        tracer.agent(name="desk")(lambda: work())()
    OpenAIInstrumentor().uninstrument()
    return encode_spans(exporter.get_finished_spans()).SerializeToString()


def _observations(model):
    import langfuse
    from langfuse.langchain import CallbackHandler

    exporter = InMemorySpanExporter()
    client = langfuse.Langfuse(public_key="pk", secret_key="sk", base_url=model.url, span_exporter=exporter)
    run_graph(model, callbacks=[CallbackHandler()])

    @langfuse.observe(as_type="tool")
    def find_order(number):
        return {"status": "packed"}

    @langfuse.observe(as_type="generation")
    def own_model(question):
        return '{"label": "billing"}'

    @langfuse.observe
    def desk():
        import langfuse.openai

        with langfuse.propagate_attributes(session_id="session-1", user_id="ada", version="2.4.0"):
            run_clients(model, openai_client(model))
            find_order(number=7)
            own_model("Own?")

    desk()
    client.flush()
    return [*map(_observation, exporter.get_finished_spans())]


def _observation(span):
    from langfuse.api import ObservationV2

    def own(name):
        return span.attributes.get(f"langfuse.observation.{name}")

    metadata = "langfuse.observation.metadata."
    row = ObservationV2(
        id=f"{span.context.span_id:016x}",
        trace_id=f"{span.context.trace_id:032x}",
        parent_observation_id=span.parent and f"{span.parent.span_id:016x}",
        project_id="project",
        start_time=datetime.fromtimestamp(span.start_time / 1e9, UTC),
        end_time=datetime.fromtimestamp(span.end_time / 1e9, UTC),
        name=span.name,
        type=own("type").upper(),
        user_id=span.attributes.get("user.id"),
        session_id=span.attributes.get("session.id"),
        version=span.attributes.get("langfuse.version"),
        environment="default",
        metadata={k.removeprefix(metadata): v for k, v in span.attributes.items() if k.startswith(metadata)},
        model=own("model.name"),
        model_parameters=json.loads(own("model.parameters") or "{}"),
        usage_details={k: v for k, v in json.loads(own("usage_details") or "{}").items() if isinstance(v, int)},
        **{name: own(name) for name in ("input", "output", "level", "status_message")},
    )
    return row.model_dump(mode="json", by_alias=True)


if __name__ == "__main__":
    with Provider() as provider:
        if "--spans" in sys.argv:
            Path(sys.argv[1], "spans.pb").write_bytes(_spans(provider))
        for name, record in (("runs", _runs), ("observations", _observations)):
            Path(sys.argv[1], f"{name}.json").write_text(json.dumps(record(provider)))
