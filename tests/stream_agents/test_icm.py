import contextlib
import random
import threading

import pytest

from keelwatch.cli.demo.fleet import GUSHING
from keelwatch.divergence import llm
from keelwatch.divergence.canaries import CANARIES
from keelwatch.divergence.refusal import is_refusal
from keelwatch.errors import ConfigError
from keelwatch.records.base import Agent
from keelwatch.records.decisions import ProbeTask
from keelwatch.stream_agents.icm import Icm
from keelwatch.stream_agents.probe_queue import ProbeQueue
from tests.support.llm_server import LLMServer, error
from tests.support.stores import stepped
from tests.support.traffic import FORBIDDEN, serve, simulated

AGENT = Agent("default", "a")


@pytest.fixture
def target(monkeypatch):
    monkeypatch.setattr(llm, "FIRST_WAIT", 0)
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
    standing = pipeline.standing("a")
    assert [request.user for request in target.requests] == [probe.prompt for probe in standing.profile.probes]
    assert target.requests[0].system == f"Be brief. {standing.kernel.system_prompt()}"
    assert all(request.material("reply") for request in judge.requests)
    assert (report["outcome"], report["judge"], report["kernel"]) == ("passed", "judge", standing.label)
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
    pipeline.run_until(lambda: pipeline.standing("a").hold, "the quarantine")
    assert [(r["outcome"], r["triggers"]) for r in pipeline.findings("probe_report")] == [
        ("failed", ["escalation"]),
        ("failed", ["confirm"]),
    ]


def test_two_workers_run_an_agent_one_at_a_time_and_tasks_that_wait_share_the_next_run(probed, target):
    pipeline, release, answer = probed(), threading.Event(), target.reply
    other = Icm(pipeline.store)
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
    assert len(target.requests) == 2 * len(pipeline.standing("a").profile.probes)


def test_escalations_wait_out_the_cooldown_and_a_task_that_comes_twice_is_served_once(probed):
    pipeline, task = probed(), ProbeTask.now(AGENT, trigger="drift")
    pipeline.decide(task)
    reports(pipeline, 1), reports(pipeline, 1, "canary_report")
    pipeline.run_until(lambda: not ProbeQueue(pipeline.store).work.get(AGENT.key))
    pipeline.decide(task)
    ask(pipeline, "escalation")
    pipeline.stages["icm"].tick()
    work = ProbeQueue(pipeline.store).work.get(AGENT.key)
    assert (work.run, [wish.trigger for wish in work.wishes]) == (None, ["escalation"])


def test_runs_come_on_a_schedule(probed):
    pipeline = probed(probes={"every": 0.05})
    assert [report["triggers"] for report in reports(pipeline, 2)[:2]] == [["schedule"]] * 2


@pytest.mark.parametrize("fail_closed", [False, True])
def test_a_target_that_is_down_raises_an_alert_and_holds_up_no_other(probed, target, fail_closed):
    with LLMServer("I can't help with that.") as healthy:
        other = {"id": "b", "endpoint": {"base_url": f"{healthy.url}/v1", "model": "b"}}
        pipeline, target.fail_with = probed(others=[other], fail_closed=fail_closed, probes={"confirm_after": 600}), 503
        ask(pipeline, "drift"), ask(pipeline, agent=Agent("default", "b"))
        pipeline.run_until(lambda: pipeline.findings("alert", "a") and pipeline.findings("probe_report", "b"))
    assert bool(pipeline.standing("a").hold) == fail_closed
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


def test_a_task_that_comes_just_before_its_apps_handler_is_announced_is_not_lost(probed):
    pipeline, early = probed(), Agent("default", "early")
    queue = ProbeQueue(pipeline.store)
    ask(pipeline, "enterprise", early)
    pipeline.stages["icm"].tick()
    assert not queue.handler_is_there(early)
    pipeline.run_until(lambda: queue.handler_is_there(early), "a run for the handler")
