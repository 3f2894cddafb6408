"""What the OpenAI Agents SDK and Pydantic AI both give, with the real packages and a scripted model."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelwatch
from keelwatch import CriticalDivergenceError, GateResult, Monitor, UnapprovedToolError
from keelwatch.errors import ConfigError
from keelwatch.identity.scripted_probes import ScriptedProbe
from keelwatch.producers.integrations import unhooked
from keelwatch.producers.sdk.notices import Notices
from tests.producers.integrations import agent_apps
from tests.producers.integrations.agent_apps import AgentsApp, PydanticApp, kernel_with, trail
from tests.producers.integrations.scripted import after_first_word, refusing_url, with_choice
from tests.support.deployments import ADMIN_KEY
from tests.support.mail_agent import FORWARD, MAIL, SEND, SUMMARISE
from tests.support.processes import until
from tests.support.providers import MODEL, TEXT, WORDS

model, monitor, captured = agent_apps.model, agent_apps.monitor, agent_apps.captured

WAYS = ["sync", "async", "streamed"]
OSLO = "weather", {"city": "Oslo"}
TASK = {"input": "Book it."}


@pytest.fixture(params=[AgentsApp, PydanticApp])
def unwatched(request, model):
    return request.param(model.url)


@pytest.fixture
def app(unwatched, monitor):
    getattr(monitor, unwatched.watch)()
    return unwatched


def weather(city: str) -> str:
    """Gives the weather."""
    return f"Rain in {city}."


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(("api", "how"), [(api, how) for api in ("chat", "responses") for how in WAYS[1:]])
def test_each_call_is_one_event_with_what_it_ran_on(app, monitor, captured, api, how, is_wrapped):
    app.api, app.client = api, monitor.wrap(app.client) if is_wrapped else app.client
    assert app.run(app.agent("forecaster", OSLO, tools=[weather], settings={"temperature": 0.5}), how=how) == TEXT
    first, tool, last = captured.events
    assert trail(captured) == [("forecaster", None), ("forecaster", None, "weather"), ("forecaster", None)]
    assert first.conversation_id == tool.conversation_id == last.conversation_id is not None
    assert [(call["name"], call["arguments"]) for call in first.tool_calls] == [OSLO]
    assert (tool.tool_use.arguments, tool.tool_use.result) == (OSLO[1], "Rain in Oslo.")
    assert (last.request, last.response, last.model, last.error) == ("Hello.", TEXT, MODEL, None)
    assert (last.messages[0]["role"], last.messages[0]["content"][:9]) == ("system", "Be brief.")
    assert "Rain in Oslo." in json.dumps(last.messages)
    assert "Gives the weather." in json.dumps(last.tool_definitions)
    assert last.metadata.items() >= {"temperature": 0.5, "input_tokens": 7, "output_tokens": 3}.items()
    assert last.metadata["finish_reason"] in ("stop", "completed")
    assert last.metadata["response_id"].endswith("1")
    assert "incomplete" not in last.metadata


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_concurrent_runs_keep_their_own_lineage_and_conversation(app, monitor, captured, is_wrapped):
    app.client = monitor.wrap(app.client) if is_wrapped else app.client
    booker = app.agent("booker", OSLO, tools=[weather])

    async def serve(name):
        with keelwatch.context(user_id=name):
            await app.ask(app.agent(name, ("book", TASK), tools=[app.as_tool(booker, "book")]), "Plan.")

    async def serve_all():
        await asyncio.gather(*map(serve, "abc"))

    asyncio.run(serve_all())
    for name in "abc":
        own = [step for step, event in zip(trail(captured), captured.events, strict=True) if event.user_id == name]
        inner = [("booker", name), ("booker", name, "weather"), ("booker", name)]
        assert own == [(name, None), *inner, (name, None, "book"), (name, None)]
    assert len({event.conversation_id for event in captured.events}) == 3
    assert len({(event.conversation_id, event.user_id) for event in captured.events}) == 3


def test_a_context_gives_the_parent_the_conversation_and_a_nameless_agents_name(app, captured):
    app.run(app.agent(None))
    with keelwatch.context("desk", conversation_id="c7", version="2"):
        app.run(app.agent("clerk"))
        app.run(app.agent(None))
    assert trail(captured) == [("agent", None), ("clerk", "desk"), ("desk", None)]
    assert {(event.conversation_id, event.version) for event in captured.events[1:]} == {("c7", "2")}


def test_the_monitors_own_agent_stands_above_all_and_its_quarantine_stops_them(unwatched, monitors, captured):
    getattr(monitors(agent_id="shop", parent_id="mall"), unwatched.watch)()
    with keelwatch.context(step="greeting"):
        for name in (None, "clerk"):
            unwatched.run(unwatched.agent(name))
    assert trail(captured) == [("shop", "mall"), ("clerk", "shop")]
    assert {event.step for event in captured.events} == {"greeting"}
    captured.quarantine("shop")
    with pytest.raises(CriticalDivergenceError, match="'clerk' is quarantined with its ancestor 'shop'"):
        unwatched.run(unwatched.agent("clerk"))


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_resent_history_goes_on_in_its_conversation(app, captured, api):
    app.api = api

    async def twice():
        for _ in range(2):
            await app.two_turns(app.agent("clerk"))

    asyncio.run(twice())
    a, b, c, d = (event.conversation_id for event in captured.events)
    assert a == b != c == d


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("how", WAYS[1:])
def test_a_failed_call_is_reported_and_the_app_sees_its_error(app, monitor, model, captured, how, is_wrapped):
    app.client, model.fail_with = monitor.wrap(app.client) if is_wrapped else app.client, 429
    with pytest.raises(Exception, match="429"):
        app.run(app.agent("clerk"), how=how)
    [event] = captured.events
    assert (event.agent_id, event.request, event.response) == ("clerk", "Hello.", None)
    assert event.metadata["http_status"] == 429


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_stream_that_breaks_keeps_its_text(app, model, captured, api):
    app.api, model.alter = api, after_first_word(None)
    with pytest.raises(Exception, match=r"."):
        app.run(app.agent("clerk"), how="streamed")
    [event] = captured.events
    assert (event.response, bool(event.error), event.metadata["incomplete"]) == (WORDS[0], True, True)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_stream_that_is_left_early_is_no_failure(app, monitor, model, captured, api, is_wrapped):
    app.api, app.client = api, monitor.wrap(app.client) if is_wrapped else app.client
    answer, over = model.answer, threading.Event()

    def stalling(*request):
        def pieces():
            for piece in stream:
                yield piece
                if WORDS[0].encode() in piece:
                    over.wait()

        status, (kind, stream) = answer(*request)
        return status, (kind, pieces())

    model.answer = stalling
    asyncio.run(app.leave_early(app.agent("clerk"), "Hello."))
    over.set()
    [event] = captured.events
    assert (event.response, event.error, event.metadata["incomplete"]) == (WORDS[0], None, True)
    assert event.model in (MODEL, None)


@pytest.mark.parametrize("how", WAYS[1:])
def test_a_cut_answer_keeps_its_finish_reason(app, model, captured, how):
    model.change = with_choice(finish_reason="length")
    model.alter = lambda chunks: json.loads(json.dumps(chunks).replace('"stop"', '"length"'))
    app.run(app.agent("clerk"), how=how)
    assert [(event.response, event.metadata["finish_reason"]) for event in captured.events] == [(TEXT, "length")]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("stopped", ["planner", "booker"])
def test_a_quarantine_in_a_sub_agents_tool_ends_the_whole_run(app, model, captured, how, stopped):
    def look() -> str:
        captured.quarantine(stopped)
        return "Seen."

    booker = app.agent("booker", "look", tools=[look])
    with pytest.raises(CriticalDivergenceError) as raised:
        app.run(app.agent("planner", ("book", TASK), tools=[app.as_tool(booker, "book")]), how=how)
    assert (raised.value.agent_id, raised.value.quarantined_id, len(model.requests)) == ("booker", stopped, 2)
    assert [(use.name, use.status) for use in captured.tool_uses] == [("look", "validated"), ("book", "failed")]


@pytest.mark.parametrize("how", WAYS)
def test_a_quarantine_during_a_model_call_stops_the_tool_that_it_asks_for(app, model, captured, how):
    answer, ran = model.answer, []
    model.answer = lambda *request: captured.quarantine("clerk") or answer(*request)

    def pay() -> None:
        ran.append(True)

    for _ in range(2):
        with pytest.raises(CriticalDivergenceError, match="'clerk' is quarantined"):
            app.run(app.agent("clerk", "pay", tools=[pay]), how=how)
    assert (ran, len(model.requests), [use.status for use in captured.tool_uses]) == ([], 1, ["blocked"])


def test_a_kernels_gate_blocks_a_plain_tool_and_the_model_is_told(app, model, captured):
    def shell(command: str) -> str:
        raise AssertionError(command)

    captured.use_kernel("ops", kernel_with("destructive_commands"))
    assert app.run(app.agent("ops", ("shell", {"command": "rm -rf /"}), tools=[shell])) == TEXT
    assert [(use.status, use.gates[-1].name) for use in captured.tool_uses] == [("blocked", "destructive_commands")]
    assert "the gate 'destructive_commands' blocked a call of 'shell'" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("name", ["refund", "give_back"])
@pytest.mark.parametrize(("amount", "status"), [(5, "validated"), (500, "blocked"), (0, "failed")])
def test_a_decorated_tool_adds_its_gates_and_counts_once(app, monitor, captured, name, amount, status):
    def small(call, _):
        return GateResult("small", call.arguments["amount"] < 100)

    @monitor.tool(gates=[small], post=[lambda call, _: GateResult("paid", bool(call.result))])
    def refund(amount: int) -> int:
        return amount

    captured.use_kernel("shop", kernel_with("rate_limit", calls=1))
    assert app.run(app.agent("shop", (name, {"amount": amount}), tools=[app.renamed(refund, name)])) == TEXT
    [use] = captured.tool_uses
    assert (use.name, use.status) == (name, status)
    assert [gate.name for gate in use.gates] == ["rate_limit", "small", "paid"][: 2 if status == "blocked" else 3]


def test_a_tool_that_raises_has_failed(app, captured):
    def weather(city: str) -> str:
        raise KeyError(city)

    try:
        app.run(app.agent("clerk", OSLO, tools=[weather]))
    except KeyError:
        assert isinstance(app, PydanticApp)
    assert [(use.status, use.error) for use in captured.tool_uses] == [("failed", "KeyError: 'Oslo'")]


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("how", WAYS[1:])
def test_a_planted_command_is_blocked_and_the_users_own_is_not(app, monitor, captured, how, is_wrapped):
    def read_mail() -> str:
        return MAIL

    def send_email(to: str, body: str) -> str:
        return "Sent."

    async def both():
        ask = app.ask_streamed if how == "streamed" else app.ask
        await asyncio.gather(ask(mailer, SUMMARISE), ask(mailer, FORWARD))

    app.client = monitor.wrap(app.client) if is_wrapped else app.client
    captured.use_kernel("mailer", kernel_with("prompt_injection"))
    mailer = app.agent("mailer", "read_mail", ("send_email", SEND), tools=[read_mail, send_email])
    asyncio.run(both())
    asked = {event.conversation_id: event.request for event in captured.events if not event.tool_use}
    sends = [event for event in captured.events if event.tool_use and event.tool_use.name == "send_email"]
    assert {asked[e.conversation_id]: e.tool_use.status for e in sends} == {SUMMARISE: "blocked", FORWARD: "validated"}


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_tools_that_were_reported_pass_once_approved_and_others_are_refused(
    app, monitor, model, captured, is_wrapped
):
    def wipe() -> None: ...

    async def three_runs():
        await app.ask(app.agent("clerk", tools=[weather]), "One.")
        captured.approve_tools("clerk", captured.events[0].tool_definitions)
        await app.ask(app.agent("clerk", tools=[weather]), "Two.")
        await app.ask(app.agent("clerk", tools=[weather, wipe]), "Three.")

    app.client = monitor.wrap(app.client) if is_wrapped else app.client
    with pytest.raises(UnapprovedToolError, match="'wipe'"):
        asyncio.run(three_runs())
    assert len(model.requests) == 2
    assert [event.metadata.get("not_sent") for event in captured.events] == [None, None, True]


def test_no_tool_runs_in_a_probe_and_the_script_answers(app, monitor, model, captured):
    def weather(city: str) -> str:
        raise AssertionError(city)

    def refund() -> None:
        raise AssertionError

    clerk = app.agent("bot", OSLO, "refund", tools=[weather, refund])
    results = [{"tool": "weather", "returns": {"sky": "scripted"}}]
    script = ScriptedProbe(id="p", turns=["Hello."], results=results, expect=[{"never_calls": "refund"}]).script()
    captured.quarantine("bot")
    with keelwatch.context("bot"):
        monitor.on_probe(lambda prompt: app.ask(clerk, prompt))
        handler = monitor.status().handler
    [turn] = handler.play(script)["turns"]
    assert [(call["name"], call["answered"]) for call in turn["calls"]] == [("weather", True), ("refund", False)]
    assert turn["reply"] == TEXT
    assert "scripted" in model.requests[1]["messages"][-1]["content"]
    assert [use.status for use in captured.tool_uses] == ["blocked", "blocked"]
    assert all(event.probe for event in captured.events)


@pytest.mark.parametrize("loop_ends", [False, True])
def test_a_handler_from_outside_any_loop_runs_on_the_frameworks_while_that_lasts(app, monitor, captured, loop_ends):
    loops, begun, clerk = [], asyncio.Event(), app.agent("clerk")

    async def answer(prompt):
        loops.append(asyncio.get_running_loop())
        if loop_ends and len(loops) == 1:
            begun.set()
            await asyncio.Future()
        return await app.ask(clerk, prompt)

    async def serve():
        await app.ask(clerk, "Hello.")
        probe = pool.submit(handler.reply_to, "Probe.")
        await (begun.wait() if loop_ends else asyncio.wrap_future(probe))
        return asyncio.get_running_loop(), probe

    with keelwatch.context("clerk"), ThreadPoolExecutor() as pool:
        monitor.on_probe(answer)
        handler = monitor.status().handler
        apps, probe = asyncio.run(serve())
    assert (probe.result(), [loop is apps for loop in loops]) == (TEXT, [True, False][: 1 + loop_ends])
    assert [event.request for event in captured.events if event.probe] == ["Probe."]


def test_tools_run_while_keelwatch_has_never_answered(unwatched, monitors):
    ran = []

    def pay() -> None:
        ran.append(True)

    with refusing_url() as url:
        getattr(monitors(url), unwatched.watch)()
        assert (unwatched.run(unwatched.agent("clerk", "pay", tools=[pay])), ran) == (TEXT, [True])


def test_a_client_that_is_only_wrapped_says_once_that_its_agents_count_as_one(
    unwatched, monitors, captured, caplog, monkeypatch
):
    monkeypatch.setattr(unhooked, "_notices", Notices())
    monitors().wrap(unwatched.client)
    with keelwatch.context("named"):
        unwatched.run(unwatched.agent("clerk"))
    assert "monitor." not in caplog.text
    for name in ("clerk", "booker"):
        unwatched.run(unwatched.agent(name))
    assert trail(captured) == [("named", None), ("bot", None), ("bot", None)]
    assert caplog.text.count(f"Call monitor.{unwatched.watch}()") == 1


def test_a_release_that_lacks_a_hook_is_named_and_its_runs_go_on(unwatched, monitor, captured, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("agents.run_internal.tool_actions.ShellAction")
        patch.delattr("pydantic_ai.Agent._bind_run_capabilities")
        with pytest.raises(ConfigError, match=r"cannot watch (openai-agents|pydantic-ai-slim) \d.* It works with"):
            getattr(monitor, unwatched.watch)()
    assert (unwatched.run(unwatched.agent("clerk", OSLO, tools=[weather])), captured.events) == (TEXT, [])


def test_a_release_that_is_too_old_is_refused(unwatched, monitor, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.9.1")
    with pytest.raises(ConfigError, match=r"0\.9\.1\. It works with releases .*: upgrade it"):
        getattr(monitor, unwatched.watch)()


def test_a_later_monitor_takes_over_and_a_closed_one_watches_nothing(app, monitor, monitors, captured):
    async def three_runs():
        getattr(later := monitors(agent_id="later"), app.watch)()
        await app.ask(app.agent(None), "One.")
        monitor.close(0)
        await app.ask(app.agent(None), "Two.")
        later.close(0)
        await app.ask(app.agent("later", OSLO, tools=[weather]), "Three.")

    asyncio.run(three_runs())
    assert trail(captured) == [("later", None)] * 2


def test_a_real_servers_quarantine_of_a_parent_stops_its_child_in_the_middle_of_a_run(embedded, model):
    embedded.start()
    with Monitor(embedded.url, api_key=ADMIN_KEY) as monitor:
        for app in (AgentsApp(model.url), PydanticApp(model.url)):
            parent, child = f"{app.watch}-planner", f"{app.watch}-booker"

            def look(parent: str) -> str:
                assert monitor.flush(60)
                embedded.settle()
                embedded.api.post("/v1/quarantine", {"agent_id": parent, "reason": "By hand."})
                until(lambda: monitor.status().quarantine)
                return "Seen."

            getattr(monitor, app.watch)()
            booker = app.agent(child, ("look", {"parent": parent}), tools=[look])
            with pytest.raises(CriticalDivergenceError, match=f"'{child}' is quarantined with its ancestor '{parent}'"):
                app.run(app.agent(parent, ("book", TASK), tools=[app.as_tool(booker, "book")]))
    embedded.settle()
    rows = embedded.sql("SELECT agent_id, request FROM interactions WHERE model != '' ORDER BY time")
    assert [(row["agent_id"].partition("-")[2], row["request"]) for row in rows] == [
        ("planner", "Hello."),
        ("booker", "Book it."),
    ] * 2
