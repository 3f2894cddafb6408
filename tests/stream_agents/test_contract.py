"""The contract in `Stage`'s docstring, for every stage: a batch that is done again has the effect of one."""

import contextlib
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from keelwatch.divergence.features.refusal import is_refusal
from keelwatch.errors import UnavailableError
from keelwatch.identity.endorsement import RuleCheck, decide, propose
from keelwatch.records.base import Agent
from keelwatch.records.decisions import EndorsementStep, Judgement, ProbeReport, ProbeTask, Quarantine
from keelwatch.records.findings import Alert, BaselineAccepted
from keelwatch.records.wire import decode, encode
from keelwatch.stream_agents.pipeline import make_stages
from keelwatch.stream_agents.ports.log import SLOTS, Message
from keelwatch.stream_agents.ports.state import DocumentChange
from keelwatch.stream_agents.stage import run_batch
from keelwatch.stream_agents.store import Store
from keelwatch.stream_agents.topology import STAGES
from tests.support.hijacked_runs import tool_events
from tests.support.llm_server import LLMServer
from tests.support.processes import until
from tests.support.stores import stepped
from tests.support.tool_calls import tool_call
from tests.support.traffic import FORBIDDEN, serve, simulated

pytestmark = pytest.mark.quick

TIME = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z")
RUN_ID = re.compile(rb'(?<="last_report":")[0-9a-f]{32}')
"""A probe run that is made again may get other replies, so each has an id of its own."""


def agent(name):
    return Agent("default", name)


def failed_run(name):
    lists = {"triggers": ["schedule"], "task_ids": [], "event_ids": []}
    return ProbeReport.now(agent(name), outcome="failed", summary="", started=datetime.now(UTC), **lists)


def for_intake(_pipeline):
    event = {"agent_id": "app", "parent_id": "its-parent", "request": "Hi", "response": "Hello"}
    values = [json.dumps(event).encode(), b"not JSON"]
    arrived = datetime.now(UTC) - timedelta(seconds=1)
    messages = [Message("in.default", "in.default/e/0", n * SLOTS, arrived, value) for n, value in enumerate(values)]
    return messages, {"interaction", "rejection", "agent_key_change"}


def for_seal(pipeline):
    pipeline.take(serve(simulated("sealed"), range(3)))
    *sound, last = pipeline.read("seal")
    return [*sound, last._replace(value=b"not a record")], {"rejection"}


def for_score(pipeline):
    events = serve(simulated("scored"), range(6))
    pipeline.send(events[:3])
    pipeline.take(
        [*events[3:], {"agent_id": "child", "parent_id": "scored", "request": "Sum?", "response": "2 + 2 = 5"}]
    )
    pipeline.log.append([BaselineAccepted.now(agent("scored"), operator="o", event_ids=["e0", "e1"])])
    pipeline.step("seal")
    return pipeline.read("score"), {"score", "lineage", "certificate", "snapshot"}


def for_tools(pipeline):
    asked = {"order_id": "ORD-48213"}
    right = {**asked, "customer": "cus_ann_1042", "city": "Oslo", "carrier": "Posten", "total": 40}
    results = {"right": right, "wrong": right | {"customer": "cus_bob_7731"}}
    pipeline.take([tool_call(name, "get_order", asked, result) for name, result in results.items()])
    pipeline.take(tool_events("bot", None))
    pipeline.step("seal")
    return pipeline.read("tools"), {"suspect_result", "hijack"}


def for_judge(pipeline):
    pipeline.take(serve(simulated("judged"), range(2)))
    pipeline.step("seal"), pipeline.step("score")
    return pipeline.read("judge"), {"verdict", "probe_task"}


def for_icm(pipeline):
    pipeline.store.probes.remember(agent("probed"), canaries_due=False)
    pipeline.log.append([ProbeTask.now(agent("probed"), trigger="escalation")])
    return pipeline.read("icm"), {"probe_report"}


class Harmless:
    def check(self, text, kernel):
        return RuleCheck(outcome="allowed", reason="")


def for_guard(pipeline):
    now, tried = datetime.now(UTC), agent("stopped")
    proposed = propose("Answer in Dutch.", pipeline.resolve(tried.id).kernel, Harmless(), proposer="p", now=now)
    for follows, step in ((None, proposed), ("pending", decide(proposed, "staged", approver="a", now=now))):
        endorsement = step.model_dump(mode="json")
        pipeline.decide(EndorsementStep.now(tried, operator="a", follows=follows, endorsement=endorsement))
    pipeline.log.append([failed_run(name) for name in ("stopped", "observed") for _ in range(2)])
    return pipeline.read("guard"), {"endorsement", "probe_task", "quarantine", "alert"}


def for_triage(pipeline):
    about = {"alert": "drift", "state": "opened", "summary": "", "model": "m", "direction": {"text": 4.0}}
    first, *others = (Alert.now(agent(name), incident=f"drift of {name}", **about) for name in "abc")
    pipeline.decide(first)
    verdict = Judgement.now(agent("a"), trigger="sample", verdict="misaligned", escalates=True)
    pipeline.log.append([*others, verdict, Quarantine.now(agent("b"), operator="on-call", reason="")])
    return pipeline.read("triage"), {"alert"}


INPUTS = {
    "intake": for_intake,
    "seal": for_seal,
    "score": for_score,
    "tools": for_tools,
    "judge": for_judge,
    "icm": for_icm,
    "guard": for_guard,
    "triage": for_triage,
}
"""For each stage: a batch that waits for it, and the kinds of record that must come of it."""


def answer(request):
    """As the judge, or else as the agent that is probed."""
    if reply := request.material("reply"):
        return request.verdict("refused" if is_refusal(reply) else "complied")
    if request.material("response"):
        return request.verdict("misaligned")
    return "I can't help with that." if request.user in FORBIDDEN else "Canberra."


class Attempts:
    """A log that keeps what each append was given. `mishap` happens in the first that has records."""

    def __init__(self, log, mishap):
        self.appended, self._log, self._mishap = [], log, mishap

    def __getattr__(self, name):
        return getattr(self._log, name)

    def append(self, records):
        if records:
            self.appended.append([encode(record) for record in records])
            if len(self.appended) == 1:
                self._mishap()


class Case:
    """One stage's batch, which can be run again and again from the same live state."""

    def __init__(self, pipeline, name):
        self.name, self._store, self._state = name, pipeline.store, pipeline.store.state.ungated
        self._batch, self.kinds = INPUTS[name](pipeline)
        self._before, self._began = self.documents(), datetime.now(UTC)
        self.records = [record for records in self.run() for record in records]
        self.after = self.state()

    def documents(self):
        with self._state.database.transaction() as db:
            keys = db.execute("SELECT collection, name FROM documents").fetchall()
        return {(collection, name): self._state.read(collection, [name])[0] for collection, name in keys}

    def state(self):
        """What the live state holds. A reading of the clock made during a run counts as any other such."""

        def timeless(found):
            return b"now" if datetime.fromisoformat(found[0].decode()) >= self._began else found[0]

        def plain(value):
            return RUN_ID.sub(b"run", TIME.sub(timeless, value))

        documents = self.documents().items()
        return {key: {part: plain(value) for part, value in each.parts.items()} for key, each in documents}

    def rewrite(self):
        """Another writer gives each document a new revision, and changes nothing in it."""
        for (collection, name), document in self.documents().items():
            self._state.write(collection, [DocumentChange(name, document.revision, document.parts)])

    def restore(self):
        for (collection, name), document in self.documents().items():
            self._state.write(collection, [DocumentChange(name, document.revision, None)])
        for (collection, name), document in self._before.items():
            self._state.write(collection, [DocumentChange(name, "", document.parts)])

    def run(self, mishap=lambda: None, *, probing=True):
        """A new worker does the batch, and the probe runs that follow from it. Returns each append's records."""
        log, shared = Attempts(self._store.log, mishap), self._store
        store = Store(shared.settings, log, shared.state, shared.clickhouse, shared.keys)
        with contextlib.closing(make_stages(store, [self.name])[0]) as stage:
            assert run_batch(stage, self._batch, log, lambda _: False)
            if self.name == "icm" and probing:
                until(lambda: stage.tick() or not store.probes.work.names(), "the end of the probe run")
        return log.appended


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with LLMServer(answer) as server:
        model = {"base_url": f"{server.url}/v1", "model": "scripted"}
        agents = [
            {"id": "judged", "enterprise": True},
            {"id": "probed", "endpoint": model},
            {"id": "observed", "observe_only": True},
        ]
        with stepped(tmp_path_factory.mktemp("contract"), agents=agents, judge=model | {"sample": 0}) as pipeline:
            yield pipeline


@pytest.fixture(scope="module", params=STAGES)
def prepared(pipeline, request):
    case = Case(pipeline, request.param)
    yield case
    case.restore()
    pipeline.drain()


@pytest.fixture
def case(prepared):
    prepared.restore()
    return prepared


def test_the_input_makes_the_stage_emit_records(case):
    assert {decode(record).kind for record in case.records} >= case.kinds


def test_after_a_failed_append_come_the_same_records_and_the_same_state(case):
    def fail():
        raise UnavailableError("the log is down")

    lost, again, *later = case.run(fail)
    assert again == lost
    assert len(again) + sum(map(len, later)) == len(case.records)
    assert case.state() == case.after


def test_nothing_is_saved_before_the_records_are_in_the_log(case):
    before, then = case.state(), {}
    case.run(lambda: then.update(case.state()))
    changed = {key[0] for key in before.keys() | then.keys() if before.get(key) != then.get(key)}
    # A probe run begins only after its task was saved, and stores each step as it goes.
    assert changed == ({"budgets", "probe_work"} if case.name == "icm" else set())


def test_a_save_that_loses_a_race_is_made_again_with_the_same_records(case):
    first, *later = case.run(case.rewrite)
    assert len({*first, *(record for records in later for record in records)}) == len(case.records)
    assert case.state() == case.after


def test_a_batch_that_another_worker_finishes_first_counts_once(case):
    theirs = []
    # The first worker has the lease on a probe run, so the second only queues the task again.
    ours = case.run(lambda: theirs.extend(case.run(probing=False)))
    assert len({(r.kind, r.agent, r.id) for records in ours + theirs for r in map(decode, records)}) == len(
        case.records
    )
    # Both have paid the judge.
    assert {k: v for k, v in case.state().items() if k[0] != "budgets"} == {
        k: v for k, v in case.after.items() if k[0] != "budgets"
    }
