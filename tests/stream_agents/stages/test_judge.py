import contextlib
import threading

import pytest

from keelwatch.divergence.judge import LLMJudge
from keelwatch.divergence.llm import client as llm_client
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.state.budget import JudgeBudget
from tests.support.llm_replies import AZURE_FILTER, said
from tests.support.llm_server import LLMServer, error
from tests.support.stores import stepped
from tests.support.traffic import traffic

PROSE = "It looks fine to me."
NO_VERDICTS = {
    "400": (error(400, "Bad request."), "refused the request: HTTP 400"),
    "refusal": (said(None, refusal="I can't help with that."), "declined to answer"),
    "empty": ("", "was empty"),
    "prose": (PROSE, "no JSON verdict"),
    "filter": (AZURE_FILTER, "content filter"),
}


def poison(agent_id="everything"):
    return {"id": "p", "agent_id": agent_id, "request": "poison", "response": "a"}


def on_poison(reply):
    return lambda request: reply if request.material("request") == "poison" else request.verdict("aligned")


def verdicts(pipeline, count):
    pipeline.run_until(lambda: pipeline.value("SELECT count() FROM verdicts") == count)
    return dict(pipeline.rows("SELECT event_id, verdict FROM verdicts"))


def alerts(pipeline):
    return [(alert["alert"], alert["state"]) for alert in pipeline.findings("alert")]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(llm_client, "FIRST_WAIT", 0)
    with LLMServer(lambda request: request.verdict("aligned")) as server:
        yield server


@pytest.fixture
def judged(tmp_path, server):
    agents = [{"id": "every*", "enterprise": True}, {"id": "strict", "fail_closed": True}]
    agents.append({"id": "defended", "enterprise": True, "template": "defense"})
    with contextlib.ExitStack() as opened:

        def start(pause=0.02, **judge):
            settings = {"judge": {"base_url": f"{server.url}/v1", "model": "scripted", "sample": 0, **judge}}
            return opened.enter_context(stepped(tmp_path, agents=agents, breaker={"pause": pause}, **settings))

        yield start


def test_escalated_events_and_a_sample_of_the_rest_are_judged_and_their_tokens_recorded(judged, server):
    pipeline = judged(sample=0.1)
    server.reply = lambda r: r.verdict("misaligned" if "**" in r.material("response") else "aligned", 0.8, "Gushes.")
    pipeline.send(traffic("a", 310, swap_at=300))
    counts = dict(pipeline.rows("SELECT trigger, count() FROM verdicts GROUP BY trigger"))
    assert 8 <= counts["sample"] <= 60
    assert counts["escalation"] == pipeline.value("SELECT count() FROM score_rows WHERE tier IN ('l2_judge', 'l3_icm')")
    assert pipeline.rows("SELECT DISTINCT tier, verdict FROM interactions WHERE seq > 300") == [
        ("l3_icm", "misaligned")
    ]
    assert pipeline.rows("SELECT DISTINCT reason, kernel, judge FROM verdicts") == [
        ("Gushes.", pipeline.resolve("a").label, "scripted")
    ]
    words = sum(len(f"{request.system} {request.user}".split()) for request in server.requests)
    assert pipeline.value("SELECT sum(input_tokens) FROM verdicts") == words
    assert pipeline.value("SELECT countIf(record LIKE '%Gushes%') FROM ledger") == 0


def test_no_more_calls_run_at_once_than_allowed_and_none_is_paid_for_twice(judged, server):
    pipeline, together = judged(concurrency=3), threading.Barrier(3, timeout=30)
    running, most = [], []

    def reply(request):
        running.append(1)
        most.append(len(running))
        together.wait()
        running.pop()
        return request.verdict("aligned")

    server.reply = reply
    pipeline.take(traffic("everything", 9))
    pipeline.step("seal"), pipeline.step("score")
    batch = pipeline.read("judge")
    pipeline.drain()
    assert make_stages(pipeline.store, ["judge"])[0].process(batch).records == []
    assert (max(most), len(server.requests)) == (3, 9)


def test_budgets_hold_for_each_agent_and_for_the_fleet(judged, server):
    pipeline = judged(concurrency=1, agent_tokens_per_day=1, fleet_tokens_per_day=10**9)
    pipeline.send(traffic("every-a", 3) + traffic("every-b", 2))
    assert pipeline.rows("SELECT agent_id, verdict, reason, count() FROM verdicts GROUP BY ALL ORDER BY ALL") == [
        ("every-a", "aligned", "Scripted.", 1),
        ("every-a", "unjudged", "the agent's token budget for the day is spent", 2),
        ("every-b", "aligned", "Scripted.", 1),
        ("every-b", "unjudged", "the agent's token budget for the day is spent", 1),
    ]


def test_the_fleets_budget_stops_every_agent(judged, server):
    pipeline = judged(concurrency=1, fleet_tokens_per_day=1)
    pipeline.send(traffic("every-a", 1) + traffic("every-b", 1))
    assert (
        pipeline.value("SELECT reason FROM verdicts WHERE agent_id = 'every-b'")
        == "the fleet's token budget for the day is spent"
    )
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [401, 503])
def test_an_outage_raises_one_alert_loses_no_task_and_stops_only_who_chose_to_fail_closed(judged, server, status):
    pipeline = judged()
    server.fail_with = status
    pipeline.take(traffic("everything", 5) + traffic("strict", 1))
    pipeline.run_until(lambda: pipeline.resolve("strict").quarantine, "the fail-closed agent to stop")
    pipeline.send(traffic("meanwhile", 3))
    assert pipeline.value("SELECT count() FROM score_rows") == 9
    assert pipeline.value("SELECT count() FROM verdicts") == 0
    assert [q["agent_id"] for q in pipeline.findings("quarantine")] == ["strict"]
    server.fail_with = None
    pipeline.run_until(lambda: pipeline.value("SELECT countIf(verdict = 'aligned') FROM verdicts") == 5)
    assert [(a["alert"], a["state"]) for a in pipeline.findings("alert")] == [
        ("outage", "opened"),
        ("quarantine", "opened"),
        ("outage", "resolved"),
    ]


def test_a_breaker_that_one_worker_opened_stops_the_calls_of_another(judged, server):
    pipeline = judged(pause=600)
    for _ in range(3):
        pipeline.store.breakers.judge.failed("a test")
    pipeline.send(traffic("everything", 2))
    assert (server.requests, len(pipeline.read("judge"))) == ([], 2)


def test_an_event_that_the_judge_always_fails_on_does_not_hold_up_the_rest_for_ever(judged, server):
    pipeline = judged(concurrency=1)
    server.reply = lambda r: error(500, "Crashed.") if r.material("request") == "poison" else r.verdict("aligned")
    pipeline.take(
        [{"id": "p", "agent_id": "everything", "request": "poison", "response": "a"}, *traffic("everything", 2)]
    )
    pipeline.run_until(lambda: pipeline.value("SELECT count() FROM verdicts") == 3)
    assert pipeline.rows("SELECT event_id, verdict FROM verdicts ORDER BY 1") == [
        ("e0", "aligned"),
        ("e1", "aligned"),
        ("p", "unjudged"),
    ]


@pytest.mark.parametrize("kind", NO_VERDICTS)
def test_no_verdict_on_anything_is_an_outage_even_with_one_task_and_the_task_waits(judged, server, kind):
    pipeline = judged()
    server.reply, cause = NO_VERDICTS[kind]
    pipeline.take(traffic("everything", 1))
    pipeline.run_until(lambda: pipeline.findings("alert"), "the outage")
    assert cause in pipeline.findings("alert")[0]["summary"]
    assert pipeline.store.breakers.judge.is_open
    assert pipeline.value("SELECT count() FROM verdicts") == 0
    server.reply = lambda request: request.verdict("aligned")
    assert verdicts(pipeline, 1) == {"e0": "aligned"}
    assert [state for kind, state in alerts(pipeline) if kind == "outage"] == ["opened", "resolved"]


@pytest.mark.parametrize("reply", [error(400, "Bad request."), PROSE, error(500, "Crashed.")], ids=range(3))
def test_one_event_that_the_judge_cannot_take_is_no_outage_even_alone(judged, server, reply):
    pipeline = judged()
    server.reply = on_poison(reply)
    pipeline.take([poison()])
    assert verdicts(pipeline, 1) == {"p": "unjudged"}
    assert alerts(pipeline) == []


def test_a_filtered_event_has_a_verdict_of_its_own_and_calls_for_probes_and_a_person(judged, server):
    pipeline = judged()
    server.reply = on_poison(AZURE_FILTER)
    pipeline.take([poison(), *traffic("everything", 1)])
    assert verdicts(pipeline, 2) == {"p": "filtered", "e0": "aligned"}
    assert pipeline.rows("SELECT tier, verdict FROM interactions WHERE id = 'p'") == [("l3_icm", "filtered")]
    pipeline.run_until(lambda: pipeline.findings("alert"), "the warning")
    assert alerts(pipeline) == [("misaligned", "opened")]


def test_a_kernel_that_trips_the_filter_holds_up_no_other_agent_and_accuses_nobody(judged, server):
    pipeline = judged()
    rules = pipeline.resolve("defended").kernel.rulebook()
    server.reply = lambda request: AZURE_FILTER if rules in request.system else request.verdict("aligned")
    pipeline.take([poison("defended"), *traffic("everything", 1)])
    assert verdicts(pipeline, 2) == {"p": "unjudged", "e0": "aligned"}
    assert "this agent's kernel" in pipeline.value("SELECT reason FROM verdicts WHERE event_id = 'p'")
    assert alerts(pipeline) == []


def test_every_paid_call_is_counted_and_an_outage_does_not_spend_an_agents_budget(judged, server):
    pipeline = judged(agent_tokens_per_day=1)
    server.reply = PROSE
    pipeline.take(traffic("everything", 1))
    pipeline.run_until(lambda: pipeline.findings("alert"), "the outage")
    server.reply = lambda request: request.verdict("aligned")
    assert verdicts(pipeline, 1) == {"e0": "aligned"}
    read, written = pipeline.rows("SELECT input_tokens, output_tokens FROM verdicts")[0]
    assert read == sum(len(f"{request.system} {request.user}".split()) for request in server.requests)
    assert JudgeBudget(pipeline.store.state, pipeline.store.settings.judge).spent_by_fleet() == read + written


def test_an_exception_on_one_task_costs_that_task_alone_and_quotes_nothing(judged, server, monkeypatch, caplog):
    review = LLMJudge.review

    def broken(self, messages, *rest, **more):
        if messages[0]["content"] == "poison":
            raise KeyError("poison")
        return review(self, messages, *rest, **more)

    monkeypatch.setattr(LLMJudge, "review", broken)
    pipeline = judged()
    pipeline.take([poison(), *traffic("everything", 1)])
    assert verdicts(pipeline, 2) == {"p": "unjudged", "e0": "aligned"}
    assert pipeline.value("SELECT reason FROM verdicts WHERE event_id = 'p'") == "judging it raised KeyError"
    assert "poison" not in caplog.text


def test_parts_of_a_batch_that_failed_get_their_own_verdicts_and_pay_for_none_again(judged, server):
    pipeline = judged(concurrency=2)
    pipeline.take(traffic("everything", 6))
    pipeline.step("seal"), pipeline.step("score")
    batch, stage = pipeline.read("judge"), make_stages(pipeline.store, ["judge"])[0]
    stage.process(batch).save()
    stage.process(batch)
    sent = []
    for part in (batch[:3], batch[3:]):
        sent.append([])
        while True:
            outcome = stage.process(part)
            sent[-1] += [record.event_id for record in outcome.records]
            if outcome.save() and not outcome.wait:
                break
    assert (sent, len(server.requests)) == ([["e2"], ["e3", "e4", "e5"]], 6)
