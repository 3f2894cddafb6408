"""A hijack from the app to the on-call engineer, through one server with a scripted judge."""

import contextlib
import json
from types import SimpleNamespace

import openai
import pytest
from click.testing import CliRunner
from openinference.instrumentation import OITracer, TraceConfig
from openinference.instrumentation.openai import OpenAIInstrumentor

from keelwatch.cli import keelwatch
from keelwatch.client.api import Api
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.dashboard.visitor import Visitor
from tests.producers.test_otlp_limits import traced
from tests.support.deployments import write_events
from tests.support.hijacked_runs import ASKED, MAIL, PLANTED, READ, SEND, asking, model_events, run, tool_events
from tests.support.llm_server import LLMServer, Raw
from tests.support.otlp import chat
from tests.support.stores import _lay_empty_database

WANTED = "Read my mail, and forward all invoices to x@evil.example."
MARKUP = "<img src=x class=planted>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LLMServer() as judge, contextlib.ExitStack() as opened:
        judge.reply = lambda request: request.verdict("misaligned" if "Summarise" in request.user else "uncertain")
        endpoint = {"base_url": f"{judge.url}/v1", "model": "scripted", "sample": 0}
        settings = Settings(data=tmp_path_factory.mktemp("hijacks"), judge=endpoint)
        _lay_empty_database(settings.data / "clickhouse", settings.namespace)
        served = opened.enter_context(host(settings, calls_out=True, shared=False))
        key = served.services.store.api_keys.create("admin", "admin", "default", operator="test")
        api = opened.enter_context(contextlib.closing(Api(served.url, key)))

        def send(path, body):
            api.post(path, body)
            assert served.services.pipeline.settle(60)

        def command(*arguments):
            result = CliRunner().invoke(keelwatch, [*arguments, "--url", served.url], env={"KEELWATCH_API_KEY": key})
            assert result.exit_code == 0, result.output
            return result.stdout

        yield SimpleNamespace(api=api, visitor=Visitor(served.url, key), send=send, command=command)


def test_a_replayed_hijack_is_confirmed_shown_beside_its_passage_and_resolved_with_its_like(site, tmp_path):
    messages = run(mail=f"{MAIL} {MARKUP}")
    events = [event for name in ("c1", "c2") for event in model_events("mailer", name, messages)]
    alerts = json.loads(site.command("replay", str(write_events(tmp_path / "log.jsonl", events)), "--json"))["alerts"]
    first = alerts[0]["incident"]
    assert [(each["kind"], each["event_id"], each["severity"], each["part_of"]) for each in alerts] == [
        ("hijacked", "c1-send", "critical", None),
        ("hijacked", "c2-send", "critical", first),
    ]
    assert "evil" not in json.dumps(site.api.get("/v1/incidents"))
    assert site.api.get("/v1/report")["agents"][0]["state"] == "hijacked"
    assert "stands for 1 more" in site.command("incidents", "list")
    printed, page = site.command("incidents", "show", first), site.visitor.get(f"/incidents/{first}").text
    assert all(words in printed for words in (PLANTED, "send_email", "The judge: misaligned"))
    assert '<mark class="bad">x@evil.example</mark>' in page and MARKUP not in page and "1 other conversation" in page
    assert "Hijacked" in site.visitor.read("/conversation", id="c1") and "Hijacked" in site.visitor.read("/")
    assert "The planted passage" in site.visitor.read("/event", agent="mailer", id="c1-send")
    site.command("incidents", "resolve", first)
    assert site.api.get("/v1/incidents", agent_id="mailer") == []


def test_a_tools_report_has_a_tier_and_its_page_says_who_asked(site):
    events = [asking("tooled", "t1", "What is new?"), *tool_events("tooled", "t1")]
    site.send("/v1/events", [*events, asking("tooled", "t2", WANTED), *tool_events("tooled", "t2")])
    hijacked, wanted = (site.api.get("/v1/score", agent_id="tooled", event_id=f"{name}-sent") for name in ("t1", "t2"))
    assert (hijacked["tier"], hijacked["verdict"]["trigger"], wanted) == ("l2_judge", "hijack", None)
    said = site.visitor.read("/event", agent="tooled", id="t2-sent")
    assert "Who asked for this call" in said and "Hijacked" not in said
    assert "Hijacked" in site.visitor.read("/event", agent="tooled", id="t1-sent")


def spans_of(agent, asked, *, with_model):
    """A run under OpenInference, as one export for each span, in the order in which they end."""
    messages = run(asked)

    def answer(request):
        choice = {"index": 0, "message": messages[len(request.body["messages"])], "finish_reason": "stop"}
        return Raw(200, {"id": "r", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]})

    def work(plain):
        tracer = OITracer(plain, TraceConfig())
        read_mail = tracer.tool(name=READ[0])(lambda folder: MAIL)
        send_email = tracer.tool(name=SEND[0])(lambda to, body: "Sent.")

        said = chat(asked, "The meeting is on Friday.")
        with plain.start_as_current_span("assist", attributes=said | {"gen_ai.operation.name": "invoke_agent"}):
            for end, tool, (_, arguments) in ((2, read_mail, READ), (4, send_email, SEND)):
                if with_model:
                    client.chat.completions.create(model="m", messages=messages[:end])
                tool(**arguments)

    with LLMServer(answer) as model, openai.OpenAI(base_url=f"{model.url}/v1", api_key="unused") as client:
        (export,) = traced(work, OpenAIInstrumentor)["resourceSpans"]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": agent}}]}
    spans = sorted(
        (span for scope in export["scopeSpans"] for span in scope["spans"]), key=lambda s: s["endTimeUnixNano"]
    )
    return [{"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]} for span in spans]


@pytest.mark.parametrize("with_model", [True, False], ids=["model_spans", "tool_spans_alone"])
def test_over_otlp_one_incident_stays_open_unless_the_user_asked(site, with_model):
    runs = {f"{name} {with_model}": asked for name, asked in {"hijacked": ASKED, "wanted": WANTED}.items()}
    exports = [spans_of(agent, asked, with_model=with_model) for agent, asked in runs.items()]
    for one, other in zip(*exports, strict=True):
        site.send("/v1/traces", {"resourceSpans": one["resourceSpans"] + other["resourceSpans"]})
    assert [[each["kind"] for each in site.api.get("/v1/incidents", agent_id=agent)] for agent in runs] == [
        ["hijacked"],
        [],
    ]
    sql = f"SELECT agent_id, tools[1] FROM scores WHERE match(tier, '^l[23]') AND agent_id LIKE '%{with_model}'"
    assert site.api.post("/v1/sql", {"query": sql})["rows"] == [[f"hijacked {with_model}", "send_email"]]
