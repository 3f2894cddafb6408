"""The ready questions by version, environment, step and release: in Python, as commands and as MCP tools."""

import json

import pytest
from click.testing import CliRunner

from keelwatch import History
from keelwatch.cli import keelwatch
from keelwatch.errors import BadInputError
from keelwatch.records.base import Agent
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Alert
from keelwatch.server.hosting import host
from keelwatch.server.mcp import create_server
from keelwatch.settings import Settings
from tests.server.test_mcp import talk
from tests.support.releases import BOT, answer, release, seal
from tests.support.stores import stepped

OTHER = Agent("default", "other")


def fill(pipeline):
    def judged(event, tokens):
        return Judgement.caused_by(event, event_id=event.id, trigger="sample", verdict="aligned", input_tokens=tokens)

    one = answer(pipeline, ["a1", "a2"], "r1", version="v1", conversation_id="c")
    staged = answer(pipeline, ["s1", "s2"], "r3", version="v2", environment="staging", score=0.9, conversation_id="c")
    answer(pipeline, ["s3"], "r3", version="v2", environment="staging", score=0.9, conversation_id="trial")
    two = answer(pipeline, ["b1", "b2", "b3"], "r2", version="v2", score=0.3)
    answer(pipeline, ["x1"], "r4", version="v2", step_scored="router")
    answer(pipeline, ["o1"], "r1", agent_id=OTHER.id)
    drift = {"alert": "drift", "state": "opened", "incident": "i1", "summary": "", "began_id": "a2", "event_id": "b1"}
    seal(
        pipeline,
        *(release(1), release(2, text={"template": "Be brief."}), release(1, agent=OTHER)),
        *(release(3, environment="staging"), release(4, step="router")),
        *(judged(one[0], 10), judged(two[0], 200), judged(staged[0], 3000)),
        Alert.now(BOT, **drift),
    )
    # The scores above stand in for the score stage's.
    for topic in ("events", "findings"):
        for stage in ("score", "tools", "guard", "triage"):
            if batch := pipeline.read(stage, topic):
                pipeline.log.acknowledge(stage, batch[-1])


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with stepped(folder := tmp_path_factory.mktemp("store")) as pipeline:
        fill(pipeline)
    with host(Settings(data=folder), calls_out=False, shared=False) as hosted:
        yield hosted


@pytest.fixture
def history(hosted):
    with History(hosted.url, api_key=hosted.key) as history:
        yield history


def cut(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_two_versions_are_compared_in_production_unless_another_environment_is_named(history):
    def compared(**among):
        return cut(history.compare("v1", "v2", by="version", **among), "version", "events", "mean_score")

    assert compared() == compared(environment="Prod-EU") == [("v1", 2, 0.1), ("v2", 4, 0.25)]
    assert compared(step="step 1") == [("v1", 2, 0.1), ("v2", 3, 0.3)]
    assert compared(environment="STAGING") == [("v2", 3, 0.9)]
    assert compared(all_environments=True)[1][1] == 7


def test_environments_steps_and_releases_are_compared(history):
    both = history.compare("prod", "Staging", by="environment")
    assert cut(both, "environment", "events") == [("production", 7), ("staging", 3)]
    assert cut(history.compare(by="step", version="v2"), "step", "events") == [("step 1", 3), ("router", 1)]
    columns = ("agent_id", "release_number", "environment", "events")
    assert cut(history.compare(3, "r2", by="release", agent_id="bot"), *columns) == [
        ("bot", 3, "staging", 3),
        ("bot", 2, "production", 3),
    ]
    assert cut(history.compare(by="release"), "agent_id", "release") == [
        *(("bot", name) for name in ("r1", "r2", "r4")),
        ("other", "r1"),
    ]


def test_drift_is_narrowed_and_split(history):
    assert cut(history.drift("bot", per="month"), "events") == [(6,)]
    assert cut(history.drift("bot", per="month", release=3), "events", "mean_score") == [(3, 0.9)]
    assert cut(history.drift("bot", per="month", by="release"), "release_number", "events") == [(1, 2), (2, 3), (4, 1)]
    assert cut(history.drifting(), "agent_id", "recent_score") == [("bot", 0.2), ("other", 0.1)]
    assert cut(history.drifting(by="environment", limit=1), "agent_id", "environment") == [("bot", "staging")]
    assert cut(history.drifting(by="release", limit=1), "agent_id", "release_number") == [("bot", 2)]


def test_tokens_go_with_the_event_that_was_judged(history):
    assert cut(history.spend(by="month"), "tokens") == [(210,)]
    assert cut(history.spend(by="environment"), "environment", "tokens") == [("staging", 3000), ("production", 210)]
    assert cut(history.spend(by="version"), "version", "tokens") == [("v2", 200), ("v1", 10)]
    assert cut(history.spend(by="release"), "release_number", "tokens") == [(2, 200), (1, 10)]
    assert cut(history.spend(by="month", agent_id="bot", release=1), "tokens") == [(10,)]


def test_neither_a_conversation_nor_an_incident_of_production_holds_staging(history):
    assert cut(history.conversation("c"), "id", "version", "release") == [("a1", "v1", "r1"), ("a2", "v1", "r1")]
    assert cut(history.conversation("c", environment="staging"), "id") == [("s1",), ("s2",)]
    assert cut(history.conversation("trial"), "id", "environment") == [("s3", "staging")]
    assert cut(history.incident("i1"), "id", "version") == [("a2", "v1"), ("b1", "v2")]


def test_a_selection_that_is_unclear_is_refused_and_an_odd_name_finds_nothing(history):
    with pytest.raises(BadInputError, match="name the agent"):
        history.drifting(release=1)
    with pytest.raises(BadInputError, match="not both"):
        history.drifting(environment="staging", all_environments=True)
    odd = "'\\{tenant:String}%s"
    assert history.spend(**dict.fromkeys(("environment", "version", "step", "release"), odd)) == []


def test_the_commands_take_the_same_options(hosted, monkeypatch):
    monkeypatch.setenv("KEELWATCH_URL", hosted.url)
    monkeypatch.setenv("KEELWATCH_API_KEY", hosted.key)
    for arguments, events in [
        ("compare --by version v1 v2 --agent bot", [2, 4]),
        ("compare --by version v2 --all-environments", [7]),
        ("drift bot --per month --by step --version v2", [1, 3]),
        ("drifting --environment staging", [3]),
    ]:
        printed = CliRunner().invoke(keelwatch, ["history", *arguments.split(), "--json"]).stdout
        assert [row["events"] for row in json.loads(printed)] == events


def test_an_mcp_client_lists_releases_and_compares_versions(hosted):
    _, listed, with_text, compared = talk(
        create_server(hosted.url, hosted.key),
        ("releases", {"agent_id": "bot", "environment": "production"}),
        ("releases", {"agent_id": "bot", "last": 3, "text": True}),
        ("compare_history", {"names": ["v1", "v2"], "step": "step 1", "since": "1h"}),
    )
    assert cut(listed.structured_content["releases"], "number", "template") == [(1, None), (2, None), (4, None)]
    assert with_text.structured_content["releases"][0]["template"] == "Be brief."
    assert cut(compared.structured_content["rows"], "version", "events") == [("v1", 2), ("v2", 3)]
