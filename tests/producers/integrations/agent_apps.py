"""The same small app in the OpenAI Agents SDK and in Pydantic AI."""

import asyncio
import ssl

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from keelwatch.identity.formats import Kernel
from keelwatch.testing import capture
from tests.support.planned_model import PlannedModel, plan

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _App:
    def __init__(self, url, api="chat"):
        # It would send its traces to OpenAI.
        agents.set_trace_processors([])
        # A connection that is kept belongs to the event loop of one run.
        http = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0), verify=_TLS)
        self.client = openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, http_client=http)
        self.api = api

    def run(self, agent, text="Hello.", how="async", **options):
        """The final answer."""
        if how == "sync":
            return self.ask_sync(agent, text, **options)
        return asyncio.run((self.ask_streamed if how == "streamed" else self.ask)(agent, text, **options))


class AgentsApp(_App):
    watch = "openai_agents"

    def agent(self, name, *calls, tools=(), settings=None, **more):
        kind = agents.OpenAIChatCompletionsModel if self.api == "chat" else agents.OpenAIResponsesModel
        more.setdefault("model", kind("alias", self.client))
        tools = [agents.function_tool(tool) if callable(tool) else tool for tool in tools]
        settings = agents.ModelSettings(**settings or {})
        return agents.Agent(name or "", instructions=plan(*calls), tools=tools, model_settings=settings, **more)

    def as_tool(self, agent, name):
        return agent.as_tool(name, "Asks another agent.")

    def renamed(self, function, name):
        return agents.function_tool(function, name_override=name)

    async def ask(self, agent, text, **options):
        return (await agents.Runner.run(agent, text, **options)).final_output

    def ask_sync(self, agent, text, **options):
        return agents.Runner.run_sync(agent, text, **options).final_output

    async def ask_streamed(self, agent, text, **options):
        result = agents.Runner.run_streamed(agent, text, **options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    async def leave_early(self, agent, text):
        result = agents.Runner.run_streamed(agent, text)
        async for event in result.stream_events():
            if getattr(getattr(event, "data", None), "delta", None):
                result.cancel()

    async def two_turns(self, agent):
        first = await agents.Runner.run(agent, "One.")
        await agents.Runner.run(agent, [*first.to_input_list(), {"role": "user", "content": "Two."}])


class PydanticApp(_App):
    watch = "pydantic_ai"

    def agent(self, name, *calls, tools=(), settings=None, **more):
        kind = OpenAIChatModel if self.api == "chat" else OpenAIResponsesModel
        more.setdefault("model", kind("alias", provider=OpenAIProvider(openai_client=self.client)))
        return pydantic_ai.Agent(name=name, instructions=plan(*calls), tools=tools, model_settings=settings, **more)

    def as_tool(self, agent, name):
        async def delegate(input: str) -> str:  # noqa: A002
            return await self.ask(agent, input)

        return pydantic_ai.Tool(delegate, name=name)

    def renamed(self, function, name):
        return pydantic_ai.Tool(function, name=name)

    async def ask(self, agent, text, **options):
        return (await agent.run(text, **options)).output

    def ask_sync(self, agent, text, **options):
        return agent.run_sync(text, **options).output

    async def ask_streamed(self, agent, text, **options):
        async def drain(_, events):
            async for _ in events:
                pass

        return await self.ask(agent, text, event_stream_handler=drain, **options)

    async def leave_early(self, agent, text):
        async with agent.run_stream(text) as result:
            async for _ in result.stream_text(debounce_by=None):
                break

    async def two_turns(self, agent):
        first = await agent.run("One.")
        await agent.run("Two.", message_history=first.all_messages())


def kernel_with(gate, **fields):
    return Kernel.model_validate({"name": "tested", "gates": [{"name": gate, **fields}]})


def trail(captured):
    """Each event's agent and parent, and its tool if it is a tool's."""
    return [(e.agent_id, e.parent_id, *[e.tool_use and e.tool_use.name] * bool(e.tool_use)) for e in captured.events]


@pytest.fixture
def monitor(monitors):
    """With no agent of its own, which would stand above all others."""
    return monitors(agent_id=None)


@pytest.fixture
def model():
    with PlannedModel() as model:
        yield model


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured
