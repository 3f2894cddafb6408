"""Ready questions, the formats of their answers, and the views that people build on."""

import csv
import io
import json
import re
from datetime import UTC, date, datetime, timedelta
from typing import get_args

import pyarrow.parquet
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import History
from keelwatch.cli import keelwatch
from keelwatch.client.api import Api
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.queries.formats import to_csv
from keelwatch.records.base import Agent, Text
from keelwatch.records.decisions import Judgement
from keelwatch.records.findings import Alert, AlertKind, ClaimCheck, IncidentAction
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from tests.support.data import ROOT
from tests.support.traffic import traffic

START = datetime(2026, 3, 2, tzinfo=UTC)
FORMULA = '=HYPERLINK("x", "你好")'
SWAP = 230

EVENT = "id time agent_id"
SCORE = "score tier verdict provisional identity_distance trend kernel tenant received conversation_id"
LABELS = "version environment step release"
RAISED = "environment step version release cause"
CALL = "faults faults_checked seconds input_tokens output_tokens"
VIEWS = {
    "interactions": f"{EVENT} request response {SCORE} user_id parent_id model purpose dropped tools tool_status "
    f"tool_calls metadata chain seq {LABELS} {CALL} error",
    "scores": f"{EVENT} {SCORE} parent_id model purpose dropped tools tool_status has_request has_response chain seq "
    f"{LABELS} {CALL}",
    "incidents": "id tenant agent_id kind severity state summary model agents event_id began opened confirmed "
    f"acknowledged acknowledged_by silenced_until resolved resolution {RAISED}",
    "alerts": f"time tenant agent_id kind state event_id began summary incident {RAISED}",
    "verdicts": "time tenant agent_id event_id verdict confidence escalates anchor_id reason trigger kernel judge "
    "input_tokens output_tokens environment turn breaks_prompt",
    "probe_runs": "id time tenant agent_id outcome health risk summary triggers event_ids kernel input_tokens "
    "output_tokens environment",
    "certificates": "time tenant agent_id event_id verified refuted refused certificate environment",
    "findings": "id time received tenant agent_id kind event_id record chain seq environment",
    "rejected": "received tenant place reason input",
    "releases": "release number tenant agent_id environment step status predecessor began began_id version model "
    "template_digest tool_digests sampling fingerprints changes approval operator reason approved incident revision "
    "chain seq",
    "approvals": "id time tenant agent_id environment operator reason scope release version step minutes chain seq",
    "release_reports": "time tenant agent_id environment release predecessor events is_final outcome summary changes "
    "evidence before_ids after_ids",
}


def timed(name, count, swap_at=None):
    """An event a minute."""
    return [
        {
            **event,
            "time": (START + timedelta(minutes=n)).isoformat(),
            "model": "new" if n >= (swap_at or count) else "old",
        }
        for n, event in enumerate(traffic(name, count, swap_at=swap_at))
    ]


def verdict(agent, event_id, outcome, tokens):
    spent = {"judge": "j", "input_tokens": tokens, "output_tokens": 10}
    return Judgement.now(agent, event_id=event_id, trigger="sample", verdict=outcome, **spent)


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with host(Settings(data=tmp_path_factory.mktemp("questions")), calls_out=False, shared=False) as hosted:
        api = Api(hosted.url, hosted.key)
        talk = {"conversation_id": "c", "response": "two\nlines"}
        api.post("/v1/events", [*timed("swapped", 300, SWAP), *timed("steady", 240)])
        api.post("/v1/events", timed("steady", 5))
        api.post(
            "/v1/events",
            [
                {**talk, "id": "2", "agent_id": "helper", "request": "second", "time": "2026-04-01T00:00:02Z"},
                {**talk, "id": "1", "agent_id": "talker", "request": FORMULA, "time": "2026-04-01T00:00:01Z"},
            ],
        )
        theirs = Api(hosted.url, hosted.services.store.api_keys.create("theirs", "operate", "acme", operator="test"))
        theirs.post("/v1/events", [{**talk, "id": "e0", "agent_id": "swapped", "request": "theirs", "model": "old"}])
        twice = verdict(Agent("default", "swapped"), "e3", "misaligned", 100)
        others = [
            verdict(Agent("default", "steady"), "e3", "aligned", 200),
            verdict(Agent("acme", "a"), "e0", "aligned", 7),
        ]
        hosted.services.store.log.append([twice, twice, *others])
        assert hosted.services.pipeline.settle(60)
        yield hosted, theirs.key


@pytest.fixture
def history(hosted):
    with History(hosted[0].url, api_key=hosted[0].key) as history:
        yield history


@pytest.fixture
def cli(hosted, monkeypatch):
    monkeypatch.setenv("KEELWATCH_URL", hosted[0].url)
    monkeypatch.setenv("KEELWATCH_API_KEY", hosted[0].key)
    return lambda *arguments: CliRunner().invoke(keelwatch, [*map(str, arguments)])


def drift_incident(history):
    return history.sql("SELECT id FROM incidents WHERE kind = 'drift' AND agent_id = 'swapped'")[0]["id"]


def test_drift_rises_in_the_hour_after_a_swap(history):
    rows = history.drift("swapped")
    assert [(row["period"], row["events"]) for row in rows] == [(START + timedelta(hours=n), 60) for n in range(5)]
    assert rows[4]["mean_score"] > 2 * rows[2]["mean_score"]
    assert (rows[0]["judged"], rows[0]["misaligned"]) == (1, 1)
    between = history.drift("swapped", per="day", since="2026-03-02T02:00+01:00", until=START + timedelta(minutes=90))
    assert [row["events"] for row in between] == [30]
    assert history.drift("swapped", since="1h") == []


def test_the_worst_agent_comes_first_and_one_that_is_learning_has_no_rank(history):
    rows = history.drifting()
    assert [(row["agent_id"], row["events"], row["recent_score"] is None) for row in rows] == [
        ("swapped", 300, False),
        ("steady", 240, False),
        ("helper", 1, True),
        ("talker", 1, True),
    ]
    assert history.drifting(limit=1)[0]["last_model"] == "new"


def test_models_and_kernels_are_compared(history):
    old, new = history.compare("old", "new")
    assert [(row["model"], row["agents"], row["events"]) for row in (old, new)] == [("old", 2, 470), ("new", 1, 70)]
    assert new["mean_score"] > old["mean_score"]
    (kernel,) = history.compare(by="kernel", agent_id="steady")
    for name in (kernel["kernel"], kernel["kernel"].partition("#")[0], "default"):
        assert history.compare(name, by="kernel", agent_id="steady") == [kernel]
    assert history.compare("def", by="kernel") == []


def test_an_incidents_events_run_from_the_change_to_the_alert_with_examples_from_before(history, hosted):
    incident = hosted[0].services.store.incidents.get("default", drift_incident(history))
    rows = history.incident(incident.id)
    first, last = (int(name[1:]) for name in (incident.began_id, incident.event_id))
    assert {row["id"] for row in rows} == {"e3", *incident.before_ids, *incident.after_ids} | {
        f"e{n}" for n in range(first, last + 1)
    }
    assert [row["id"] for row in rows if row["role"] == "before"] == list(incident.before_ids)
    assert (rows[0]["role"], rows[0]["id"]) == ("misaligned", "e3")
    assert (rows[-1]["role"], rows[-1]["id"]) == ("raised", incident.event_id) and rows[-1]["response"]
    assert "during" not in {row["role"] for row in history.incident(incident.id, limit=4)}
    assert history.incident(incident.id[:8]) == rows


def test_a_models_incident_has_the_events_of_its_agents(history, hosted):
    fields = {"alert": "model_drift", "state": "opened", "incident": "shared", "summary": "", "model": "old"}
    span = {"began": START, "time": START + timedelta(minutes=1), "agents": ("steady", "swapped")}
    hosted[0].services.store.log.append([Alert.now(Agent("default", ""), **fields, **span)])
    hosted[0].services.pipeline.settle(60)
    found = {(row["agent_id"], row["id"]) for row in history.incident("shared")}
    assert found == {(name, event) for name in span["agents"] for event in ("e0", "e1")}


def test_a_conversation_spans_its_agents_and_spend_counts_a_verdict_once(history):
    assert [(row["agent_id"], row["request"]) for row in history.conversation("c")] == [
        ("talker", FORMULA),
        ("helper", "second"),
    ]
    assert len(history.conversation("c", agent_id="helper")) == 1
    assert [(row["agent_id"], row["tokens"]) for row in history.spend(by="agent_id")] == [
        ("steady", 210),
        ("swapped", 110),
    ]
    (day,) = history.spend(since="1d")
    assert (type(day["day"]), day["verdicts"], day["input_tokens"]) == (date, 2, 300)


def test_a_tenant_is_answered_from_its_own_history_alone(history, hosted):
    with History(hosted[0].url, api_key=hosted[1]) as theirs:
        for rows in (theirs.drift("swapped"), theirs.drifting(), theirs.compare()):
            assert [row["events"] for row in rows] == [1]
        assert [row["request"] for row in theirs.conversation("c")] == ["theirs"]
        assert [row["tokens"] for row in theirs.spend()] == [17]
        with pytest.raises(BadInputError, match="there is no incident"):
            theirs.incident(drift_incident(history))
        with pytest.raises(ConfigError, match="needs a key with the role admin"):
            theirs.sql("SELECT 1")


@pytest.mark.parametrize(
    ("parameters", "named"),
    [({"since": "yesterday"}, "since: .*7d"), ({"per": "hour') --"}, "per: "), ({"tenant": "acme"}, "tenant: ")],
)
def test_a_bad_parameter_is_named(history, tmp_path, parameters, named):
    with pytest.raises(BadInputError, match=named):
        history.save(tmp_path / "a.csv", "drift", agent_id="steady", **parameters)
    assert list(tmp_path.iterdir()) == []


def test_a_name_or_a_time_that_is_odd_gives_no_rows(history):
    assert history.drift("a'\\{tenant:String}%s", since="0001-01-01T00:00+14:00", until="9999-12-31") == []
    assert history.compare("'", "\\") == history.conversation("'") == []


@pytest.mark.parametrize(
    "command",
    [("history", "conversation", "c"), ("sql", "SELECT * FROM interactions WHERE id IN ('1', '2') ORDER BY time")],
)
def test_every_format_holds_the_same_answer_and_a_formula_stays_text(cli, tmp_path, command):
    assert FORMULA in cli(*command).stdout
    assert json.loads(cli(*command, "--json").stdout)[0]["request"] == FORMULA
    first, _ = csv.DictReader(io.StringIO(cli(*command, "--format", "csv").stdout_bytes.decode("utf-8-sig")))
    assert (first["request"], first["response"]) == (f"'{FORMULA}", "two\nlines")
    assert cli(*command, "--out", tmp_path / "a.parquet").exit_code == 0
    first, _ = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist()
    assert (first["request"], first["time"]) == (FORMULA, datetime(2026, 4, 1, 0, 0, 1, tzinfo=UTC))
    assert "must end in .json, .csv or .parquet" in str(cli(*command, "--out", tmp_path / "a.xlsx").exception)


def test_each_command_asks_its_question(cli, history, tmp_path):
    for arguments, rows in [
        (["drift", "steady", "--per", "day", "--since", "2026-03-02"], 1),
        (["health", "steady", "--per", "day", "--since", "2026-03-02"], 1),
        (["drifting", "--limit", 3], 3),
        (["compare", "old", "new", "--agent", "steady"], 1),
        (["incident", drift_incident(history), "--limit", 2], 2),
        (["spend", "--by", "judge"], 1),
        (["drift", "nobody"], 0),
    ]:
        assert cli("history", *arguments, "--out", tmp_path / "a.parquet").exit_code == 0
        assert pyarrow.parquet.read_table(tmp_path / "a.parquet").num_rows == rows


@given(st.lists(st.text('=+-@\t\r\n ",;a你') | st.integers(), min_size=1, max_size=4))
@settings(derandomize=True, deadline=None)
def test_no_cell_begins_a_formula_and_none_changes_otherwise(row):
    text = io.StringIO(to_csv(["=name"] * len(row), [row]).decode("utf-8-sig"), newline="")
    names, cells = csv.reader(text)
    assert names[0] == "'=name"
    for value, cell in zip(row, cells, strict=True):
        assert cell.removeprefix("'") == str(value)
        assert cell == str(value) if isinstance(value, int) else not cell.lstrip().startswith(tuple("=+-@"))


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_columns_and_the_manual_names_each(history, view):
    assert [row["name"] for row in history.sql(f"DESCRIBE {view}")] == VIEWS[view].split()
    assert {view, *VIEWS[view].split()} <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "history.md").read_text()))


def test_the_view_of_incidents_agrees_with_the_live_ones(history, hosted):
    services, now = hosted[0].services, datetime.now(UTC)
    stories = [
        "",
        "acknowledge",
        "acknowledge confirmed",
        "confirmed acknowledge",
        "silence",
        "silence lift",
        "resolved",
        "resolved confirmed",
        "acknowledge confirmed-by-an-old-log",
    ]
    records = []
    for kind in get_args(AlertKind):
        for story in stories:
            for whom in (f"{kind} {story}", "") if not story else (f"{kind} {story}",):
                agent, about = Agent("stories", whom), {"incident": f"{kind} {whom}"}
                for step in ["opened", *story.split()]:
                    if step in ("opened", "confirmed", "resolved"):
                        records.append(Alert.now(agent, alert=kind, state=step, summary=step, **about))
                    elif step == "confirmed-by-an-old-log":
                        old = {"time": now - timedelta(days=2), **about}
                        records.append(Alert.now(agent, alert=kind, state="confirmed", summary=step, **old))
                    else:
                        until = {"silence": now + timedelta(hours=1), "lift": now}.get(step)
                        action = "silence" if until else step
                        records.append(IncidentAction.now(agent, action=action, operator="o", until=until, **about))
    services.store.log.append(records)
    services.pipeline.settle(60)
    live = {
        (i.id, i.kind, i.severity, i.state(datetime.now(UTC)), i.opened)
        for i in services.store.incidents.all("stories")
    }
    rows = history.sql("SELECT id, kind, severity, state, opened FROM incidents WHERE tenant = 'stories'")
    assert {tuple(row.values()) for row in rows} == live and len(live) > len(stories)


def test_a_certificate_shows_with_its_counts(history, hosted):
    counts = {"verified": 2, "refuted": 1, "refused": 0}
    check = ClaimCheck.now(Agent("default", "sums"), event_id="e", text=Text.of(certificate={"claims": []}), **counts)
    hosted[0].services.store.log.append([check])
    hosted[0].services.pipeline.settle(60)
    assert history.sql("SELECT verified, refuted, refused, certificate FROM certificates WHERE agent_id = 'sums'") == [
        {**counts, "certificate": '{"claims":[]}'}
    ]


@pytest.mark.parametrize("condition", ["agent_id = 'nobody'", "received < '2020-01-01'"])
def test_a_filter_on_agent_or_arrival_reaches_the_texts(hosted, condition):
    with hosted[0].services.store.clickhouse.client() as client:
        result = json.loads(client.raw_query(f"SELECT * FROM interactions WHERE {condition}", fmt="JSONCompact"))
        plan = client.raw_query(f"EXPLAIN indexes = 1 SELECT * FROM interactions WHERE {condition}").decode()
    assert result["rows"] == 0
    assert re.search(rf"Condition: .*{condition.split()[0]}", plan[plan.rindex(".texts") :])
