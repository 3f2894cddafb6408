import json

import pytest
from click.testing import CliRunner

from keelwatch.cli import keelwatch
from keelwatch.server.hosting import host
from keelwatch.settings import load_settings
from tests.support.inbox import PRIVATE_PATH, Inbox

SETTINGS = """
[[agents]]
id = "pay-*"
labels = {{team = "payments"}}

[[receivers]]
name = "pager"
kind = "pagerduty"
url = "{url}"
secret_env = "PAGER_KEY"

[[receivers]]
name = "payments"
kind = "slack"
url = "{url}"
labels = {{team = "payments"}}
"""


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PAGER_KEY", "a-routing-key\n")
    with Inbox() as inbox:
        (tmp_path / "keelwatch.toml").write_text(SETTINGS.format(url=inbox.url))
        yield inbox


def alerts(*arguments):
    return CliRunner().invoke(keelwatch, ["alerts", *arguments])


@pytest.mark.parametrize(
    ("arguments", "outcomes", "status"),
    [
        ([], ["delivered", "not routed"], 0),
        (["--severity", "warning", "--agent", "pay-1"], ["not routed", "delivered"], 0),
        (["--severity", "info"], ["not routed", "not routed"], 1),
        (["payments", "--severity", "info"], ["delivered"], 0),
    ],
)
def test_a_route_is_tried_with_no_store(inbox, tmp_path, arguments, outcomes, status):
    result = alerts("test", *arguments, "--json")
    assert ([each["outcome"] for each in json.loads(result.stdout)], result.exit_code) == (outcomes, status)
    assert [b"this is a test" in request.body for request in inbox.taken] == [True] * outcomes.count("delivered")
    assert [path.name for path in tmp_path.iterdir()] == ["keelwatch.toml"]


def test_a_trial_that_fails_says_why(inbox, monkeypatch):
    inbox.status = lambda _: 404
    monkeypatch.delenv("PAGER_KEY")
    result = alerts("test", "--agent", "pay-1")
    assert result.exit_code == 1 and "secret_env names is not set" in result.output and "status 404" in result.output
    assert "only pager, payments" in str(alerts("test", "typo").exception)
    assert "tenant: " in str(alerts("test", "--tenant", "Not One").exception)


def test_a_server_lists_and_tries_its_receivers_for_an_admin_alone(inbox, monkeypatch):
    with host(load_settings(), calls_out=False, shared=False) as hosted:
        monkeypatch.setenv("KEELWATCH_URL", hosted.url)
        monkeypatch.setenv("KEELWATCH_API_KEY", hosted.key)
        listed = alerts("list").output + alerts("list", "--json").output
        assert "team=payments" in listed and PRIVATE_PATH not in listed
        assert alerts("test").exit_code == 0 and inbox.drain()[0]["routing_key"] == "a-routing-key"
        monkeypatch.setenv(
            "KEELWATCH_API_KEY", hosted.services.store.api_keys.create("o", "operate", "default", operator="t")
        )
        assert all("role admin" in str(alerts(command).exception) for command in ("list", "test"))
