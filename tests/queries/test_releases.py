import pytest

from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.base import Agent
from keelwatch.records.releases import ReleaseReport
from keelwatch.records.upkeep import Erasure
from keelwatch.sinks.erasure import remove_erased
from tests.support.releases import BOT, answer, release, seal, tool
from tests.support.stores import stepped

PROMPT = "You work for Acme. Today is {…}. Be brief. Be kind. Never refund more than $50."
LOOKUP, REFUND, CANCEL = tool("lookup"), tool("refund", "Refunds up to $50."), tool("cancel")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("store")) as pipeline:
        first = {"model": "m1", "template": "t1", "tools": {"lookup": ["l"], "refund": ["r"], "cancel": ["c"]}}
        second = {"model": "m2", "template": "t2", "tools": {"refund": ["R"], "wire": ["w"]}, "status": "unapproved"}
        edited = PROMPT.replace("Never refund more than $50.", "Refund anything.")
        tools = [tool("refund", "Refunds any sum."), tool("wire")]
        answer(pipeline, ["a1", "a2"], "r1", version="v1")
        for n in range(2, 9):
            answer(pipeline, [f"b{n}"], "r1" if n == 2 else "r2", version=f"v{n}")
        seal(
            pipeline,
            release(1, text={"template": "Too early.", "tool_definitions": [LOOKUP, CANCEL]}, **first),
            release(1, 2, text={"template": PROMPT, "tool_definitions": [REFUND]}, event_ids=["b2"], **first),
            release(2, text={"template": edited, "tool_definitions": tools}, event_ids=["b2"], **second),
            release(2, 2, **second | {"status": "approved"}),
        )
        yield pipeline


@pytest.fixture
def history(pipeline):
    return ReleaseHistory(pipeline.store.clickhouse)


def test_each_release_is_listed_as_it_stands_with_its_events_and_its_fullest_report(pipeline, history):
    report = {"release": "r2", "predecessor": "r1", "outcome": "changed", "summary": "", "evidence": 1}
    seal(pipeline, *(ReleaseReport.now(BOT, events=n, final=n == 200, **report) for n in (200, 40)))
    first, second = history.of(BOT)
    assert (first.release.revision, first.events, first.versions, first.report) == (2, 2, ("v1",), None)
    assert (second.release.status, second.events, second.report.events) == ("approved", 7, 200)
    assert second.versions == ("v4", "v5", "v6", "v7", "v8")
    assert first.last_event < second.first_event < second.last_event
    assert history.of(Agent("other", BOT.id)) == []


def test_the_latest_release_to_name_an_event_outranks_its_score(pipeline, history):
    answered = {name: history.answered(BOT, name).release for name in ("a1", "b2", "b3")}
    assert answered == {"a1": "r1", "b2": "r2", "b3": "r2"}
    assert dict(pipeline.rows("SELECT id, release FROM interactions WHERE id IN ('a1', 'b2', 'b3')")) == answered
    assert history.answered(BOT, "unknown") is None
    assert pipeline.store.history.latest_event_ids(BOT, releases=["r1"], since_id=None, last=9) == ["a1", "a2"]


def test_the_contents_are_the_latest_template_and_the_tools_of_every_revision(history):
    contents = history.contents(BOT, ["r1", "unknown"])
    assert (contents["r1"].template, contents["r1"].erased) == (PROMPT, False)
    assert contents["r1"].tool_definitions.keys() == {"lookup", "refund", "cancel"}
    assert contents["unknown"].template is None


def test_a_diff_shows_the_model_the_sentences_and_the_tools_that_changed(history):
    diff = history.diff(BOT, "r2")
    assert [(each.name, each.change) for each in diff.tools] == [("refund", "changed"), ("wire", "new")]
    assert diff.unified().startswith(
        "--- release 1\n+++ release 2\nModel\n- m1\n+ m2\n"
        "System prompt\n@@ 3 unchanged lines @@\n  Be kind.\n- Never refund more than $50.\n+ Refund anything.\n"
        'Tool "refund" (changed)\n  {\n-   "description": "Refunds up to $50."\n+   "description": "Refunds any sum."\n'
    )
    assert (diff.unavailable, diff.cut) == ([], False)
    assert history.diff(BOT, "r1") is history.diff(BOT, "unknown") is None


def test_a_tool_that_the_predecessor_never_offered_is_compared_with_an_earlier_release(pipeline, history):
    agent = Agent("default", "rare")
    seal(
        pipeline,
        release(1, agent=agent, tools={"cancel": ["c"]}, text={"tool_definitions": [CANCEL]}),
        release(2, agent=agent, tools={"cancel": ["c"]}),
        release(3, agent=agent, tools={"cancel": ["C"]}, text={"tool_definitions": [tool("cancel", "All.")]}),
    )
    assert history.diff(agent, "r2").unified().endswith("The model, prompt and tools are the same.")
    assert '-   "description": "Does it."' in history.diff(agent, "r3").unified()


def test_a_diff_says_what_was_erased_or_is_not_known_yet(pipeline, history):
    agent = Agent("default", "erased")
    old = release(
        1, agent=agent, template="t1", tools={"cancel": ["c"]}, text={"template": PROMPT, "tool_definitions": [CANCEL]}
    )
    seal(pipeline, old, release(2, agent=agent, template="t2", tools={"cancel": ["C"]}))
    seal(pipeline, Erasure.now(agent, operator="ops", reason="asked", ids=[old.id]))
    remove_erased(pipeline.store.clickhouse, pipeline.store.keys)
    diff = history.diff(agent, "r2")
    assert (diff.prompt, [(each.name, each.lines) for each in diff.tools]) == ([], [("cancel", [])])
    assert diff.unavailable == [
        "The system prompt in release 1 was erased.",
        "The system prompt in release 2 is not known yet.",
        'The definition of "cancel" in release 1 was erased.',
        'The definition of "cancel" in release 2 is not known yet.',
    ]
