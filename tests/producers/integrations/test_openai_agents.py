"""What is particular to the OpenAI Agents SDK: handoffs, sessions, hooks, guardrails, models and built-in tools."""

import asyncio
import random
import threading

import agents
import pytest
from agents import RunConfig, Runner
from agents.mcp import MCPServer
from agents.models.openai_provider import OpenAIProvider
from mcp.types import CallToolResult, TextContent, Tool
from openai.types.responses import Response

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.producers.integrations.known_parents import MOST_PARENTS, KnownParents
from keelwatch.scope import Scope
from tests.producers.integrations import agent_apps
from tests.producers.integrations.agent_apps import AgentsApp, kernel_with, trail
from tests.support.providers import MODEL, TEXT

model, monitor, captured = agent_apps.model, agent_apps.monitor, agent_apps.captured

DONE = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}


@pytest.fixture
def app(model, monitor):
    monitor.openai_agents()
    return AgentsApp(model.url)


class OwnModel(agents.Model):
    """One that is not OpenAI's, and gives these items, one to a call."""

    def __init__(self, *items):
        self.items, self.inputs = [*items, DONE], []

    async def get_response(self, system_instructions, input, *_, **__):  # noqa: A002
        self.inputs.append(input)
        output = Response.construct(output=[self.items.pop(0)]).output
        return agents.ModelResponse(output=output, usage=agents.Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def desk(app, *billing_calls):
    billing = app.agent("billing", *billing_calls)
    triage = app.agent("triage", "transfer_to_billing", handoffs=[billing])
    billing.handoffs.append(triage)
    return triage, billing


@pytest.mark.parametrize("how", ["sync", "async", "streamed"])
def test_a_handoff_makes_a_child_and_one_back_makes_no_cycle(app, captured, how):
    assert app.run(desk(app, "transfer_to_triage")[0], how=how) == TEXT
    assert trail(captured) == [("triage", None), ("billing", "triage"), ("triage", None)]
    assert len({event.conversation_id for event in captured.events}) == 1


@pytest.mark.parametrize("known_from", ["reply", "memory", "history"])
def test_a_later_run_that_hands_back_makes_no_cycle(app, monitor, captured, known_from):
    history = Runner.run_sync(desk(app)[0], "One.").to_input_list()
    triage, billing = desk(app, "transfer_to_triage")
    triage.instructions = "Be brief."
    if known_from == "history":
        monitor.openai_agents()  # As another process would.
    Runner.run_sync(billing, [*history * (known_from != "memory"), {"role": "user", "content": "Two."}])
    assert trail(captured)[2:] == [("billing", "triage" if known_from == "reply" else None), ("triage", None)]


def test_no_order_of_handoffs_makes_a_cycle():
    chance, parents, edges = random.Random(1), KnownParents(), set()
    for _ in range(200):
        scope = Scope()
        for name in chance.choices("abcdefg", k=5):
            scope = parents.enter(scope, name)
            assert scope.lineage[-1] == name
            edges |= set(zip(scope.lineage, scope.lineage[1:], strict=False))
    assert len(edges) > 10
    while edges:
        roots = {parent for parent, _ in edges} - {child for _, child in edges}
        assert roots
        edges = {edge for edge in edges if edge[0] not in roots}


def test_an_agent_with_a_new_parent_for_each_task_remembers_only_the_latest():
    parents = KnownParents()
    for task in range(2 * MOST_PARENTS):
        for parent in ("triage", f"task-{task}"):
            parents.enter(Scope((parent,)), "billing")
    assert parents.enter(Scope(("billing",)), "triage").lineage == ("triage",)
    assert parents.enter(Scope(("billing",)), "task-0").lineage == ("billing", "task-0")


def test_a_quarantined_agent_hands_nothing_back(app, model, captured):
    answer = model.answer
    model.answer = lambda *request: (model.requests and captured.quarantine("billing")) or answer(*request)
    with pytest.raises(CriticalDivergenceError, match="'billing' is quarantined"):
        app.run(desk(app, "transfer_to_triage")[0])
    assert len(model.requests) == 2


def test_the_conversation_is_the_one_that_the_run_names(app, captured):
    app.api = "responses"
    clerk = app.agent("clerk")
    app.run(clerk, conversation_id="conv_1")
    app.run(clerk, session=agents.SQLiteSession("s1"))
    app.run(clerk, run_config=RunConfig(group_id="g1", tracing_disabled=True))
    app.run(clerk, run_config={"group_id": "g2"})
    with agents.trace("shop", group_id="g3"):
        app.run(clerk)
    with keelwatch.context(conversation_id="c1"):
        app.run(clerk, conversation_id="conv_1")
    assert [event.conversation_id for event in captured.events] == ["conv_1", "s1", "g1", "g2", "g3", "c1"]


def test_a_history_that_the_provider_keeps_has_its_conversation_and_its_request(app, captured):
    def look() -> str:
        return "Seen."

    app.api = "responses"
    clerk = app.agent("clerk", "look", tools=[look])
    first = Runner.run_sync(clerk, "One.", auto_previous_response_id=True)
    Runner.run_sync(clerk, "Two.", previous_response_id=first.last_response_id)
    assert [event.request for event in captured.events if not event.tool_use] == ["One.", "One.", "Two.", "Two."]
    assert len({event.conversation_id for event in captured.events}) == 1


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_run_that_waited_for_approval_goes_on_as_the_same_agent(app, captured, is_stopped):
    @agents.function_tool(needs_approval=True)
    def refund() -> str:
        return "Refunded."

    triage, billing = desk(app, "refund")
    billing.tools.append(refund)
    paused = Runner.run_sync(triage, "Refund it.")
    (state := paused.to_state()).approve(paused.interruptions[0])
    if is_stopped:
        captured.quarantine("triage")
        with pytest.raises(CriticalDivergenceError):
            Runner.run_sync(triage, state)
    else:
        assert Runner.run_sync(triage, state).final_output == TEXT
    assert trail(captured)[:3] == [("triage", None), ("billing", "triage"), ("billing", "triage", "refund")]
    assert [use.status for use in captured.tool_uses] == ["blocked" if is_stopped else "validated"]
    assert len({event.conversation_id for event in captured.events}) == 1


def test_the_apps_hooks_and_guardrails_work_and_a_guardrails_agent_is_a_child(app, captured):
    heard = []

    class Hooks(agents.RunHooks):
        async def on_llm_start(self, context, agent, *_):
            heard.append(agent.name)

        async def on_handoff(self, context, from_agent, to_agent):
            heard.append("handoff")

        async def on_agent_end(self, context, agent, output):
            heard.append("end")

    @agents.output_guardrail
    async def checked(context, agent, output):
        await Runner.run(app.agent("checker"), output)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    triage, billing = desk(app)
    billing.output_guardrails.append(checked)
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        app.run(triage, hooks=Hooks())
    assert heard == ["triage", "handoff", "billing", "end"]
    assert trail(captured) == [("triage", None), ("billing", "triage"), ("checker", "billing")]


def test_a_model_by_name_a_subclass_and_another_makers_each_count_once(app, captured):
    class Subclass(agents.OpenAIChatCompletionsModel):
        async def get_response(self, *args, **kwargs):
            return await super().get_response(*args, **kwargs)

    config = RunConfig(model_provider=OpenAIProvider(openai_client=app.client))
    for chosen in ("alias", Subclass("alias", app.client), OwnModel()):
        app.run(app.agent("clerk", model=chosen), run_config=config)
    assert [(event.response, event.model) for event in captured.events] == [(TEXT, MODEL)] * 2 + [("Done.", None)]


def test_the_sdks_own_timeout_is_a_failed_call(app, model, captured):
    over = threading.Event()
    model.answer = lambda *_: over.wait() and None
    with pytest.raises(agents.exceptions.ModelTimeoutError):
        app.run(app.agent("clerk", settings={"timeout": 0.05}))
    over.set()
    assert [event.error.partition(":")[0] for event in captured.events] == ["TimeoutError"]


def test_an_mcp_servers_tool_is_gated_and_its_error_is_a_failure(app, captured):
    class Files(MCPServer):
        name, connect, cleanup, list_prompts, get_prompt = "files", None, None, None, None

        async def list_tools(self, *_):
            return [Tool(name=name, input_schema={"type": "object"}) for name in ("read", "stat", "wipe")]

        async def call_tool(self, tool_name, *_, **__):
            return CallToolResult(content=[TextContent(type="text", text=tool_name)], is_error=tool_name == "stat")

    captured.use_kernel("ops", kernel_with("protected_paths", paths=[".env"]))
    app.run(app.agent("ops", "read", "stat", ("wipe", {"path": ".env"}), mcp_servers=[Files()]))
    assert [(use.status, use.result and use.result["text"]) for use in captured.tool_uses] == [
        ("validated", "read"),
        ("failed", "stat"),
        ("blocked", None),
    ]


class _Editor:
    def __init__(self, act):
        self.create_file = self.update_file = self.delete_file = act


BUILT_IN = {
    "shell": (
        lambda act: agents.ShellTool(executor=act),
        lambda path: {"type": "shell_call", "action": {"commands": [f"cat {path}"]}},
    ),
    "local_shell": (
        lambda act: agents.LocalShellTool(executor=act),
        lambda path: {"type": "local_shell_call", "action": {"type": "exec", "command": ["cat", path], "env": {}}},
    ),
    "apply_patch": (
        lambda act: agents.ApplyPatchTool(editor=_Editor(act)),
        lambda path: {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": path}},
    ),
    "bash": (
        lambda act: agents.CustomTool(name="bash", description="Runs it.", on_invoke_tool=act),
        lambda path: {"type": "custom_tool_call", "name": "bash", "input": f"cat {path}"},
    ),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_tool_is_gated_reported_and_stopped(app, captured, name):
    def act(*_):
        ran.append(captured.quarantine("ops"))
        return "Read."

    (tool, item), ran = BUILT_IN[name], []
    calls = [item(path) | {"id": path, "call_id": path, "status": "completed"} for path in (".env", "notes")]
    captured.use_kernel("ops", kernel_with("protected_paths", paths=[".env"]))
    ops = agents.Agent("ops", model=(own := OwnModel(*calls)), tools=[tool(act)])
    with pytest.raises(CriticalDivergenceError):
        app.run(ops)
    assert [(use.name, use.status) for use in captured.tool_uses] == [(name, "blocked"), (name, "validated")]
    assert len(ran) == 1
    assert "the gate 'protected_paths' blocked" in str(own.inputs[1][-1])


def test_a_computers_action_is_reported_and_a_gate_that_blocks_one_ends_the_run(app, captured):
    methods = dict.fromkeys(agents.Computer.__abstractmethods__, lambda *_: "c2NyZWVu")
    computer = type("Screen", (agents.Computer,), methods | {"environment": "browser", "dimensions": (8, 8)})()
    click = {"type": "computer_call", "action": {"type": "click", "x": 1, "y": 2, "button": "left"}}
    calls = [click | {"id": name, "call_id": name, "pending_safety_checks": []} for name in "ab"]
    captured.use_kernel("ops", kernel_with("rate_limit", calls=1))
    with pytest.raises(keelwatch.errors.BlockedCallError):
        app.run(agents.Agent("ops", model=OwnModel(*calls), tools=[agents.ComputerTool(computer)]))
    assert [(use.status, use.arguments["action"]["x"]) for use in captured.tool_uses] == [
        ("validated", 1),
        ("blocked", 1),
    ]


def test_a_streamed_agent_tool_is_a_child_and_its_stop_gets_through(app, captured):
    captured.quarantine("booker")
    tool = app.agent("booker").as_tool("book", "Books.", on_stream=lambda _: None)
    with pytest.raises(CriticalDivergenceError, match="'booker'"):
        asyncio.run(app.ask_streamed(app.agent("planner", ("book", {"input": "Go."}), tools=[tool]), "Plan."))
