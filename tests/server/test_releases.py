"""What the API and the commands show of releases and incidents that the test seals itself."""

import pytest
from click.testing import CliRunner

from keelwatch.cli import keelwatch
from keelwatch.client.api import Api
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.queries.releases import ReleaseHistory
from keelwatch.records.findings import Alert
from keelwatch.server import diffs
from keelwatch.server.hosting import host
from keelwatch.settings import Settings
from keelwatch.stream_agents.state.agents import AgentStatus
from tests.support.releases import BOT, release

RELEASES, CHANGES = 53, 5
ESCAPE = "\x1b]0;title\x07\x1b[2J[bold]"


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with host(Settings(data=tmp_path_factory.mktemp("releases")), calls_out=False, shared=True) as hosted:
        records = [
            release(n, template=f"t{n}", text={"template": f"Be brief. Rule {n} {ESCAPE}."}, changes=(ESCAPE,))
            for n in range(1, RELEASES)
        ]
        records.append(release(RELEASES, environment="staging", predecessor=None))
        opened = {"alert": "unapproved_change", "state": "opened", "summary": "the system prompt changed"}
        records += [Alert.now(BOT, incident=f"c{n}", release=f"r{n + 2}", **opened) for n in range(CHANGES)]
        hosted.services.store.log.append(records)
        # So that the live state knows the agent.
        hosted.services.store.registry.statuses.update(BOT.key, lambda _: AgentStatus())
        assert hosted.services.pipeline.settle(60)
        yield hosted


@pytest.fixture
def api(hosted):
    return Api(hosted.url, hosted.key)


def test_releases_come_a_page_at_a_time_and_one_by_its_id_or_number(api):
    def numbers(**query):
        return [each["number"] for each in api.get("/v1/releases", agent_id="bot", text=False, **query)]

    assert numbers() == list(range(4, RELEASES + 1))
    assert numbers(before=4) == [1, 2, 3]
    assert (numbers(environment="Staging"), numbers(environment="prod", last=1)) == ([RELEASES], [RELEASES - 1])
    first, second = api.get("/v1/releases", agent_id="bot", before=3)
    assert first["diff"] is None and first["template"].startswith("Be brief. Rule 1")
    assert "\n- Rule 1 " in second["diff"] and "\n+ Rule 2 " in second["diff"]
    assert second == api.get("/v1/releases/2", agent_id="bot") == api.get("/v1/releases/r2", agent_id="bot")
    with pytest.raises(BadInputError, match="no such release"):
        api.get("/v1/releases/99", agent_id="bot")
    with pytest.raises(BadInputError, match="no agent named 'typo'"):
        api.get("/v1/releases", agent_id="typo")


def test_a_list_of_incidents_reads_only_so_many_diffs_and_any_other_is_had_by_its_id(api, monkeypatch):
    monkeypatch.setattr(diffs, "MOST_DIFFS", 2)
    listed = api.get("/v1/incidents")
    assert [bool(each["diff"]) for each in listed] == [True, True, False, False, False]
    assert "\n+ Rule " in api.get(f"/v1/incidents/{listed[-1]['id']}")["diff"]
    assert not any(each["diff"] for each in api.get("/v1/incidents", diffs=False))


def test_incidents_are_listed_without_diffs_when_the_ledger_fails(api, monkeypatch):
    def down(*_):
        raise UnavailableError("down")

    monkeypatch.setattr(ReleaseHistory, "diff", down)
    assert [each["diff"] for each in api.get("/v1/incidents")] == [None] * CHANGES


@pytest.mark.parametrize(
    "command", ["releases bot", "releases bot 1", "releases bot 2", "incidents show c0", "report bot"]
)
def test_a_prompt_cannot_control_the_terminal(hosted, command):
    result = CliRunner().invoke(
        keelwatch, [*command.split(), "--url", hosted.url], env={"KEELWATCH_API_KEY": hosted.key}
    )
    assert result.exit_code == 0, result.exception
    assert r"\x1b]0;title\x07\x1b[2J[bold]" in result.stdout and "\x1b" not in result.stdout
