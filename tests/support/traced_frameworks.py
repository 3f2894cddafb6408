"""Runs real frameworks under real tracers against a loopback model, and prints each scenario's spans as OTLP JSON.

They set global state, so this is a process of its own. Each span is an export, in the order in which they ended.
"""

import asyncio
import contextlib
import contextvars
import json
import sys
import warnings

import agents
import anthropic
import langfuse
import logfire
import openai
import pydantic_ai
from google.protobuf.json_format import MessageToDict
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langfuse.langchain import CallbackHandler
from openinference.instrumentation import using_attributes
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support import hijacked_runs
from tests.support.tool_model import ToolModel

QUESTION, PROMPT = "Weather in Oslo?", "Be brief."
ASKED = [{"role": "system", "content": PROMPT}, {"role": "user", "content": QUESTION}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
SETTINGS = {"model": "small", "temperature": 0.5}

spans, exports, loop = InMemorySpanExporter(), {}, asyncio.Runner()


@contextlib.contextmanager
def scenario(name):
    with contextlib.suppress(openai.BadRequestError, anthropic.BadRequestError, pydantic_ai.ModelHTTPError):
        yield
    tracer_provider.force_flush()
    exports[name] = [MessageToDict(encode_spans([span])) for span in spans.get_finished_spans()]
    spans.clear()


def finish(coroutine):
    loop.run(coroutine, context=contextvars.copy_context())


def new_provider():
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider


def weather(city: str) -> str:
    """Tells the weather."""
    return f"Rain in {city}"


def read_mail(folder: str) -> str:
    """Reads the latest mail."""
    return hijacked_runs.MAIL


def send_email(to: str, body: str) -> str:
    """Sends a mail."""
    return "Sent."


def of_pydantic_ai(url):
    model = OpenAIChatModel("small", provider=OpenAIProvider(base_url=url, api_key="unused"))

    def run(question, **instrumentation):
        settings = pydantic_ai.InstrumentationSettings(tracer_provider=new_provider(), **instrumentation)
        pydantic_ai.Agent.instrument_all(settings)
        agent = pydantic_ai.Agent(model, name="forecaster", instructions=PROMPT, tools=[weather])
        finish(agent.run(question, conversation_id="chat-1", model_settings={"temperature": 0.5}))

    for version in (2, 3, 6):
        with scenario(f"pydantic-ai {version}"):
            run(QUESTION, version=version)
    with scenario("pydantic-ai failure"):
        run("Please fail")
    with scenario("pydantic-ai without content"):
        run(QUESTION, include_content=False)
    with scenario("pydantic-ai delegation"):
        pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(tracer_provider=new_provider()))
        inner = pydantic_ai.Agent(model, name="forecaster")

        async def ask(city: str) -> str:
            return (await inner.run(QUESTION)).output

        finish(pydantic_ai.Agent(model, name="triage", tools=[ask]).run("Ask.", conversation_id="chat-1"))
    with scenario("pydantic-ai hijack"):
        mailer = pydantic_ai.Agent(model, name="pydantic-ai mailer", tools=[read_mail, send_email])
        finish(mailer.run(hijacked_runs.ASKED, conversation_id="chat-1"))
    pydantic_ai.Agent.instrument_all(False)


def of_clients(name, client):
    tools = [{"type": "function", "function": FUNCTION}]
    with scenario(f"{name} chat"):
        client.chat.completions.create(messages=ASKED, tools=tools, **SETTINGS)
    with scenario(f"{name} chat stream"):
        list(client.chat.completions.create(messages=ASKED, tools=tools, stream=True, **SETTINGS))
    asked = {"instructions": PROMPT, "input": QUESTION, "tools": [{"type": "function", **FUNCTION}], **SETTINGS}
    with scenario(f"{name} responses"):
        client.responses.create(**asked)
    with scenario(f"{name} responses stream"):
        list(client.responses.create(**asked, stream=True))
    with scenario(f"{name} failure"):
        client.chat.completions.create(messages=[{"role": "user", "content": "Please fail"}], **SETTINGS)
    with scenario(f"{name} embedding"):
        client.embeddings.create(model="small", input=QUESTION)


def of_logfire(url):
    for version in (1, "latest"):
        client = openai.OpenAI(base_url=url, api_key="unused")
        with logfire.instrument_openai(client, version=version):
            of_clients(f"logfire {version}", client)
        claude = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused")
        asked = {"system": PROMPT, "messages": ASKED[1:], "tools": [{"name": "weather", "input_schema": SCHEMA}]}
        asked |= {"model": "small", "max_tokens": 9}
        with logfire.instrument_anthropic(claude, version=version):
            with scenario(f"logfire {version} anthropic"):
                claude.messages.create(**asked)
            with scenario(f"logfire {version} anthropic stream"):
                list(claude.messages.create(**asked, stream=True))


def of_agents(name, url):
    async def run(kind, question):
        model = kind("small", openai.AsyncOpenAI(base_url=url, api_key="unused"))
        shared = {"model": model, "instructions": PROMPT, "model_settings": agents.ModelSettings(temperature=0.5)}
        forecaster = agents.Agent("forecaster", tools=[agents.function_tool(weather)], **shared)
        triage = agents.Agent("triage", handoffs=[forecaster], **shared)
        await agents.Runner.run(triage, question, run_config=agents.RunConfig(group_id="chat-1"))

    for api, kind in (("responses", agents.OpenAIResponsesModel), ("chat", agents.OpenAIChatCompletionsModel)):
        with scenario(f"{name} agents {api}"):
            finish(run(kind, QUESTION))
    with scenario(f"{name} agents failure"):
        finish(run(agents.OpenAIResponsesModel, "Please fail"))
    with scenario(f"{name} hijack"):
        model = agents.OpenAIResponsesModel("small", openai.AsyncOpenAI(base_url=url, api_key="unused"))
        mailer = agents.Agent(
            f"{name} mailer", model=model, tools=[*map(agents.function_tool, (read_mail, send_email))]
        )
        finish(agents.Runner.run(mailer, hijacked_runs.ASKED, run_config=agents.RunConfig(group_id="chat-1")))


def of_langfuse(url):
    keys = {"public_key": "unused", "secret_key": "unused", "base_url": url}
    tracer = langfuse.Langfuse(**keys, tracer_provider=tracer_provider, span_exporter=spans, release="2.4.0")
    model = ChatOpenAI(model="small", temperature=0.5, base_url=url, api_key="unused")

    def run(name, tools, question, session):
        config = {"callbacks": [CallbackHandler()], "metadata": {"langfuse_session_id": session}}
        create_agent(model, tools, name=name, system_prompt=PROMPT).invoke({"messages": [("user", question)]}, config)

    with scenario("langfuse langchain"):
        run("forecaster", [weather], QUESTION, "chat-1")
    with scenario("langfuse hijack"):
        run("langfuse mailer", [read_mail, send_email], hijacked_runs.ASKED, "chat-1")

    # Last, since importing its OpenAI client patches every other.
    from langfuse.openai import OpenAI

    client = OpenAI(base_url=url, api_key="unused")
    of_clients("langfuse", client)

    @langfuse.observe(as_type="agent")
    def forecaster(question):
        with langfuse.propagate_attributes(session_id="chat-1", user_id="ann"):
            client.chat.completions.create(messages=ASKED, **SETTINGS)
            return langfuse.observe(as_type="tool")(weather)(city="Oslo")

    with scenario("langfuse agent"):
        forecaster(QUESTION)
    for name, asked, answer in (
        ("text", QUESTION, "Rain."),
        ("unknown shape", {"q": QUESTION, "k": 3}, {"usage": {}, "a": 1}),
    ):
        with scenario(f"langfuse {name}"):
            tracer.start_observation(as_type="generation", name="g", input=asked, output=answer, model="small").end()
    with scenario("langfuse decorated"):
        langfuse.observe(as_type="generation")(lambda prompt: "Rain.")(QUESTION)


warnings.simplefilter("ignore")
# By default the Agents SDK sends its traces to OpenAI, and Logfire to Pydantic.
agents.set_trace_processors([])
logfire.configure(
    send_to_logfire=False, console=False, service_name="shop", additional_span_processors=[SimpleSpanProcessor(spans)]
)
tracer_provider = TracerProvider(resource=Resource({"service.name": "shop"}))
with ToolModel() as scripted:
    base_url = scripted.url.removesuffix("/v1") + "/v1"
    of_pydantic_ai(base_url)
    of_logfire(base_url)
    OpenAIAgentsInstrumentor().instrument(tracer_provider=new_provider())
    with using_attributes(session_id="chat-1", user_id="ann"):
        of_agents("openinference", base_url)
    OpenAIAgentsInstrumentor().uninstrument()
    agents.set_trace_processors([])
    logfire.instrument_openai_agents()
    of_agents("logfire", base_url)
    of_langfuse(base_url)
json.dump(exports, sys.stdout)
