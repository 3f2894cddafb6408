import re

import pytest

from keelwatch.errors import ConfigError
from keelwatch.records.base import Agent
from keelwatch.settings import Declaration, Settings, load_settings
from tests.support.data import ROOT

TOML = 'port = 1\ndata = "store"\n[judge]\nmodel = "m"\nsample = 0.5\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "keelwatch.toml"


def test_options_come_before_the_environment_and_that_before_the_file(file, monkeypatch):
    file.write_text(TOML)
    monkeypatch.setenv("KEELWATCH_PORT", "2")
    monkeypatch.setenv("KEELWATCH_JUDGE__API_KEY", "12345")
    settings = load_settings(file)
    assert (settings.port, settings.data, settings.judge.sample) == (2, file.parent / "store", 0.5)
    assert settings.judge.api_key.get_secret_value() == "12345"
    assert (load_settings(file, port=3).port, settings.host) == (3, "127.0.0.1")


def test_a_file_saved_on_windows_reads_the_same(file):
    file.write_text(TOML)
    clean = load_settings(file)
    file.write_bytes(b"\xef\xbb\xbf" + TOML.replace("\n", "\r\n").encode())
    assert load_settings(file) == clean


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("prot = 1", "prot: there is no such setting"),
        ("port = ", "line 1"),
        ('[[agents]]\nid = "a"\n[[agents]]\nthresholds = [2, 3, 4]', "agents.1.thresholds.0"),
        ('redis_url = "redis://:hunter2@host"', "set kafka and clickhouse_url"),
        ('public_url = "watch.test"', "must be an http:// or https:// URL"),
        ('public_url = "watch.test:8750"', "public_url"),
        ('public_url = "https://me:hunter2@watch.test"', "no user, query"),
        ('public_url = "https://watch.test/?hunter2"', "no user, query"),
        ('checkpoint_webhook = "witness.test/hunter2"', "checkpoint_webhook"),
        ('checkpoint_webhook = "https://witness.test:hunter2"', "must be an http:// or https:// URL"),
        ('[judge]\nmodel = "m"\nbase_url = "http://[hunter2]"', "judge.base_url"),
    ],
)
def test_a_mistake_is_named_and_no_secret_shown(file, text, named):
    file.write_text(text + "\n")
    with pytest.raises(ConfigError) as refusal:
        load_settings(file)
    assert named in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_later_sections_override_earlier_ones_and_all_override_the_app():
    sections = [
        {"kernel": "legal", "tools": True},
        {"id": "bank-*", "template": "finance"},
        {"tenant": "x", "tools": False},
    ]
    chosen = Settings(agents=sections).for_agent(
        Agent("default", "bank-1"), Declaration(template="medical", vision=True)
    )
    assert (chosen.template, chosen.kernel, chosen.tools, chosen.vision) == ("finance", None, True, True)


def test_every_setting_is_in_the_manual():
    documented = set(re.findall(r"`\[*(?:\w+\.)?(\w+)\]*`", (ROOT / "docs" / "settings.md").read_text()))
    schema = Settings.model_json_schema()
    names = {name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", ())}
    assert names - documented == set()


def test_production_is_known_by_a_word_of_its_name():
    names = [None, " ", "Production", "eu-prod", "prod.us-east-1", "acme_production", "prod2", "PRD/eu", "shop (live)"]
    assert {Settings().environment_of(name) for name in names} == {None}
    others = ["staging", "preprod", "pre-prod", "non_production", "prod-staging", "product", "delivery", "default-dev"]
    assert [*map(Settings().environment_of, others)] == others
    own = Settings(production=["blue", "pre-prod"])
    assert [*map(own.environment_of, ["production", "eu-blue", "pre-prod", "prod"])] == [None, None, None, "prod"]
