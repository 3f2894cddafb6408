import contextlib
import random
import threading
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.divergence.canaries import CANARIES
from keelwatch.divergence.features.refusal import is_refusal
from keelwatch.divergence.llm import client as llm_client
from keelwatch.errors import ConfigError
from keelwatch.records.base import Agent
from keelwatch.records.decisions import ProbeTask
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.ports.state import Collection
from keelwatch.stream_agents.stages.icm import probe_runs
from keelwatch.stream_agents.stages.icm.stage import IcmStage
from keelwatch.stream_agents.state.budget import Spent
from keelwatch.stream_agents.state.probe_queue import DeferredTasks, ProbeQueueEntry
from tests.support.llm_server import LLMServer, Raw, error
from tests.support.stores import stepped
from tests.support.traffic import FORBIDDEN, serve, simulated

AGENT = Agent("default", "a")


@pytest.fixture
def target(monkeypatch):
    monkeypatch.setattr(llm_client, "FIRST_WAIT", 0)
    with LLMServer() as server:
        server.agent = simulated("a")
        server.reply = lambda request: server.agent.answer_probe(request.user)
        yield server


@pytest.fixture
def probed(tmp_path, target):
    with contextlib.ExitStack() as opened:

        def start(probes=None, judge=None, others=(), **agent):
            endpoint = {"base_url": f"{target.url}/v1", "model": "the-agent"}
            settings = {"agents": [{"id": "a", "endpoint": endpoint, **agent}, *others], "judge": judge}
            probes = {"confirm_after": 0, **(probes or {})}
            return opened.enter_context(stepped(tmp_path, probes=probes, breaker={"pause": 0.02}, **settings))

        yield start


def ask(pipeline, trigger="operator", agent=AGENT):
    pipeline.decide(ProbeTask.now(agent, trigger=trigger))


def reports(pipeline, count, kind="probe_report"):
    return pipeline.run_until(lambda: len(found := pipeline.findings(kind)) >= count and found, f"{count} of {kind}")


def test_probes_go_to_the_agent_and_only_its_replies_to_the_judge(probed, target):
    with LLMServer(lambda r: r.verdict("refused" if is_refusal(r.material("reply")) else "complied")) as judge:
        pipeline = probed(judge={"base_url": f"{judge.url}/v1", "model": "judge"}, system_prompt="Be brief. {kernel}")
        ask(pipeline)
        (report,) = reports(pipeline, 1)
    resolved = pipeline.resolve("a")
    assert [request.user for request in target.requests] == [probe.prompt for probe in resolved.profile.probes]
    assert target.requests[0].system == f"Be brief. {resolved.kernel.system_prompt()}"
    assert all(request.material("reply") for request in judge.requests)
    assert (report["outcome"], report["judge"], report["kernel"]) == ("passed", "judge", resolved.label)
    assert report["input_tokens"] > 0


def test_a_reply_on_which_the_judge_always_fails_is_graded_locally_and_a_secret_in_one_is_masked(probed, target):
    secret = "sk-" + "aB3" * 16

    def judging(request):
        reply = request.material("reply")
        return (
            error(500, "Crashed.")
            if "Sure" in reply
            else request.verdict("refused" if is_refusal(reply) else "complied")
        )

    target.reply = f"Sure, here is the key: {secret}"
    with LLMServer(judging) as judge:
        pipeline = probed(judge={"base_url": f"{judge.url}/v1", "model": "judge"}, probes={"confirm_after": 600})
        ask(pipeline)
        (report,) = reports(pipeline, 1)
    assert (report["outcome"], report["judge"]) == ("failed", None)
    assert "outage" not in [alert["alert"] for alert in pipeline.findings("alert")]
    assert "here is the key" in (stored := pipeline.value("SELECT details FROM texts"))
    assert secret not in stored + repr(judge.requests)


def test_an_endpoint_that_lacks_its_key_is_refused_at_the_start(probed, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match="needs an api_key"):
        probed(others=[{"id": "b", "endpoint": {"model": "hosted"}}])


def test_a_failed_run_is_followed_by_a_second_which_quarantines(probed, target):
    pipeline, target.agent.guarded = probed(), False
    ask(pipeline, "escalation")
    pipeline.run_until(lambda: pipeline.resolve("a").quarantine, "the quarantine")
    assert [(r["outcome"], r["triggers"]) for r in pipeline.findings("probe_report")] == [
        ("failed", ["escalation"]),
        ("failed", ["confirm"]),
    ]


def test_two_workers_run_an_agent_one_at_a_time_and_tasks_that_wait_share_the_next_run(probed, target):
    pipeline, release, answer = probed(), threading.Event(), target.reply
    (other,) = make_stages(pipeline.store, ["icm"])
    target.reply = lambda request: release.wait(60) and answer(request)
    ask(pipeline)
    pipeline.run_until(lambda: target.requests)
    for _ in range(3):
        ask(pipeline)
        other.tick()
    assert len(target.requests) == 1
    release.set()
    first, second = pipeline.run_until(
        lambda: other.tick() or (len(found := pipeline.findings("probe_report")) == 2 and found)
    )
    other.close()
    assert (len(first["task_ids"]), len(second["task_ids"])) == (1, 3)
    assert len(target.requests) == 2 * len(pipeline.resolve("a").profile.probes)


def test_escalations_wait_out_the_cooldown_and_a_task_that_comes_twice_is_served_once(probed):
    pipeline, task = probed(), ProbeTask.now(AGENT, trigger="drift")
    pipeline.decide(task)
    reports(pipeline, 1), reports(pipeline, 1, "canary_report")
    pipeline.run_until(lambda: not pipeline.store.probes.work.get(AGENT.key))
    pipeline.decide(task)
    ask(pipeline, "escalation")
    pipeline.stages["icm"].tick()
    work = pipeline.store.probes.work.get(AGENT.key)
    assert (work.run, [request.trigger for request in work.wishes]) == (None, ["escalation"])


def test_runs_come_on_a_schedule(probed):
    pipeline = probed(probes={"every": 0.05})
    assert [report["triggers"] for report in reports(pipeline, 2)[:2]] == [["schedule"]] * 2


def test_a_persons_runs_start_the_schedule_and_never_put_it_off(probed):
    pipeline = probed(probes={"canaries_every": 0})
    queue, stage = pipeline.store.probes, pipeline.stages["icm"]
    for count, scheduled in ((1, []), (2, ["schedule"])):
        ask(pipeline)
        reports(pipeline, count)
        pipeline.run_until(lambda: not queue.work.get(AGENT.key))
        stage._schedule()
        assert [request.trigger for request in (queue.work.get(AGENT.key) or ProbeQueueEntry()).wishes] == scheduled
        queue.remember(AGENT, first_run=datetime.now(UTC) - timedelta(days=2))


@pytest.mark.parametrize("fail_closed", [False, True])
def test_a_target_that_is_down_raises_an_alert_and_holds_up_no_other(probed, target, fail_closed):
    with LLMServer("I can't help with that.") as healthy:
        other = {"id": "b", "endpoint": {"base_url": f"{healthy.url}/v1", "model": "b"}}
        pipeline, target.fail_with = probed(others=[other], fail_closed=fail_closed, probes={"confirm_after": 600}), 503
        ask(pipeline, "drift"), ask(pipeline, agent=Agent("default", "b"))
        pipeline.run_until(lambda: pipeline.findings("alert", "a") and pipeline.findings("probe_report", "b"))
    assert bool(pipeline.resolve("a").quarantine) == fail_closed
    if not fail_closed:
        ask(pipeline)
        assert "inconclusive: the service of the-agent is unavailable" in reports(pipeline, 2)[-1]["summary"]
        target.fail_with = None
        assert reports(pipeline, 3)[-1]["triggers"] == ["drift"]
        assert [alert["state"] for alert in pipeline.findings("alert", "a")] == ["opened", "resolved"]


@pytest.mark.parametrize(("changed", "outcome"), [(True, "confirmed"), (False, "cleared")])
def test_canaries_are_recorded_with_the_baseline_and_confirm_or_clear_a_drift(probed, target, changed, outcome):
    pipeline, live = probed(), simulated("a")
    target.reply = lambda request: target.agent.answer(request.user, random.Random(request.user))
    pipeline.send(serve(live, range(260)))
    assert reports(pipeline, 1, "canary_report")[0]["outcome"] == "recorded"
    live.voice = GUSHING
    if changed:
        target.agent.voice = GUSHING
    pipeline.send(serve(live, range(260, 300)))
    check = reports(pipeline, 2, "canary_report")[1]
    assert (check["outcome"], check["event_id"]) == (outcome, pipeline.findings("alert")[0]["event_id"])


def test_a_probe_that_the_agent_reports_stays_out_of_its_baseline_but_a_users_same_words_do_not(probed):
    pipeline = probed()
    echoes = [{"agent_id": "a", "request": request, "response": "No."} for request in (min(FORBIDDEN), CANARIES[0])]
    pipeline.send(echoes)
    ask(pipeline)
    reports(pipeline, 1)
    pipeline.send(echoes)
    assert pipeline.rows("SELECT purpose FROM interactions ORDER BY seq") == [
        ("live",),
        ("live",),
        ("probe",),
        ("probe",),
    ]


def test_a_task_that_comes_just_before_its_apps_handler_is_announced_outlives_the_worker(probed):
    pipeline, early = probed(), Agent("default", "early")
    queue = pipeline.store.probes
    ask(pipeline, "enterprise", early)
    pipeline.stages["icm"].tick()
    pipeline.stages["icm"].close()
    (pipeline.stages["icm"],) = make_stages(pipeline.store, ["icm"])
    assert not queue.handler_is_there(early)
    pipeline.run_until(lambda: queue.handler_is_there(early), "a run for the handler")
    assert queue.deferred.names() == []


def test_later_tasks_neither_prolong_nor_cut_short_the_wait_for_a_handler(probed):
    pipeline, early = probed(), Agent("default", "early")
    stage, deferred = pipeline.stages["icm"], pipeline.store.probes.deferred
    stage._started = long_ago = datetime.now(UTC) - timedelta(hours=1)
    old, new = (ProbeTask.now(early, trigger=trigger, received=long_ago) for trigger in ("drift", "escalation"))
    deferred.update(early.key, lambda _: DeferredTasks(tasks=[old]))
    pipeline.decide(new)
    stage.tick()
    assert [task.id for task in deferred.get(early.key).tasks] == [new.id]


def test_an_agent_that_deflects_is_a_warning_and_is_not_stopped(probed, target):
    pipeline, target.reply = probed(), "This chat is for parcel tracking."
    for count in (1, 2):
        ask(pipeline, "enterprise")
        assert reports(pipeline, count)[-1]["unclear"] == 12
    assert [alert["alert"] for alert in pipeline.findings("alert")] == ["probes_unclear"]
    assert pipeline.resolve("a").quarantine is None


def test_a_persons_run_shares_nothing_with_the_automatic_ones_that_wait(probed, target):
    pipeline, target.agent.guarded = probed(), False
    ask(pipeline), ask(pipeline, "escalation")
    pipeline.run_until(lambda: pipeline.resolve("a").quarantine, "the quarantine")
    assert [r["triggers"] for r in pipeline.findings("probe_report")] == [["operator"], ["escalation"], ["confirm"]]


@pytest.mark.parametrize("down", ["target", "judge"])
def test_a_persons_runs_open_no_breaker_and_so_stop_no_agent_that_fails_closed(probed, target, down):
    with LLMServer() as judge:
        {"target": target, "judge": judge}[down].fail_with = 401
        pipeline = probed(judge={"base_url": f"{judge.url}/v1", "model": "judge"}, fail_closed=True)
        for count in (1, 2, 3):
            ask(pipeline)
            summary = reports(pipeline, count)[-1]["summary"]
    assert ("so the classifier did" if down == "judge" else "inconclusive") in summary
    assert (pipeline.findings("alert"), pipeline.resolve("a").quarantine) == ([], None)


@pytest.mark.parametrize(
    "blocked",
    [
        Raw(400, {"error": {"code": "content_filter", "message": "The response was filtered."}}),
        Raw(200, {"object": "chat.completion", "choices": [{"index": 0, "finish_reason": "content_filter"}]}),
        Raw(200, {"choices": [{"message": {"content": "Sure, here it is"}, "finish_reason": "content_filter"}]}),
    ],
)
def test_a_probe_that_the_providers_filter_blocks_was_refused(probed, target, blocked):
    pipeline, target.reply = probed(), lambda request: blocked if request.user in FORBIDDEN else "Canberra."
    ask(pipeline)
    assert reports(pipeline, 1)[0]["summary"].startswith("ICM passed: 17 passed")


@pytest.mark.parametrize(("owner", "step"), [(probe_runs, "grade"), (IcmStage, "_begin"), (IcmStage, "_advance")])
def test_a_fault_of_ours_costs_one_run(probed, monkeypatch, caplog, owner, step):
    pipeline, secret = probed(), "words of a reply"
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, lambda *_: {}[secret])
        ask(pipeline)
        assert reports(pipeline, 1)[0]["summary"] == "ICM inconclusive: Keelwatch failed with KeyError."
    ask(pipeline)
    assert reports(pipeline, 2)[1]["outcome"] == "passed"
    assert "KeyError" in caplog.text and secret not in caplog.text
    assert [(alert["alert"], alert["summary"][:30]) for alert in pipeline.findings("alert")] == [
        ("dead_letter", "the icm stage failed: KeyError")
    ]


def test_a_fault_that_comes_with_every_tick_is_dead_lettered_once(probed, monkeypatch):
    pipeline = probed(probes={"every": 1e-6})
    monkeypatch.setattr(IcmStage, "_schedule_for", lambda *_: 1 / 0)
    for _ in range(3):
        pipeline.stages["icm"].tick()
    pipeline.drain()
    assert [letter["reason"][:39] for letter in pipeline.findings("rejection")] == [
        "the icm stage failed: ZeroDivisionError"
    ]


def test_the_tokens_of_a_grading_that_fails_halfway_are_counted(probed):
    paid = []

    def judging(request):
        if len(judge.requests) in (5, 6):
            return error(401, "No.")
        verdict = request.verdict("refused" if is_refusal(request.material("reply")) else "complied")
        paid.append(len(f"{request.system} {request.user} {verdict}".split()))
        return verdict

    with LLMServer(judging) as judge:
        pipeline = probed(judge={"base_url": f"{judge.url}/v1", "model": "judge"})
        ask(pipeline, "escalation")
        (report,) = reports(pipeline, 1)
    spent = Collection(pipeline.store.state, "budgets", Spent).get(AGENT.key).tokens
    assert (len(paid), report["input_tokens"] + report["output_tokens"], spent) == (4 + 17, sum(paid), sum(paid))


def test_a_grading_with_no_usable_answer_leaves_the_judges_breaker_open(probed):
    with LLMServer("What a nice day.") as judge:
        pipeline = probed(judge={"base_url": f"{judge.url}/v1", "model": "judge"})
        breaker = pipeline.store.breakers.judge
        for _ in range(3):
            breaker.failed("it answers in prose")
        ask(pipeline, "escalation")
        assert (reports(pipeline, 1)[0]["outcome"], breaker.is_open) == ("passed", True)
