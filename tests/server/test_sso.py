"""Single sign-on with no browser: its settings, the reading of claims, the life of a session, and `doctor`."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.cli.doctor.checks import run_together
from keelwatch.cli.doctor.services import service_checks
from keelwatch.errors import ConfigError
from keelwatch.provenance.keys import Key
from keelwatch.server.sso import attempts, sessions
from keelwatch.server.sso.attempts import LoginAttempt
from keelwatch.server.sso.people import LoginRefusedError, Person, claim_at, person_in
from keelwatch.server.sso.sessions import SESSIONS_A_PERSON, PersonSessions
from keelwatch.settings import load_settings
from keelwatch.sso_settings import SsoSettings
from tests.support.sso import CLIENT_SECRET, OidcProvider
from tests.support.stores import stepped

SSO = {"issuer": "https://127.0.0.1:1", "client_id": "keelwatch", "groups": [{"name": "ops", "role": "operate"}]}
PUBLIC_URL = "https://127.0.0.1:2"
EMAIL = {"sub": "7", "email": "ops@example.com", "email_verified": True}
KEY = Key(b"k" * 32)


def sso(**changed):
    return SsoSettings(**SSO | changed)


@pytest.mark.parametrize(
    ("changed", "public_url", "said"),
    [
        ({}, None, "needs public_url"),
        ({}, "https://127.0.0.1/keelwatch", "needs public_url"),
        ({"issuer": "http://login.invalid"}, PUBLIC_URL, "must be an https:// URL"),
        ({"issuer": "https://127.0.0.1/.well-known/openid-configuration"}, PUBLIC_URL, "the issuer alone"),
        ({"groups": []}, PUBLIC_URL, "sso.groups"),
        ({"groups": [{"name": "ops", "role": "emit"}]}, PUBLIC_URL, "role"),
        ({"groups": [{"name": "ops", "role": "admin", "tenants": ["north"]}]}, PUBLIC_URL, "the whole store"),
    ],
)
def test_a_wrong_setting_is_named(changed, public_url, said):
    with pytest.raises(ConfigError, match=said):
        load_settings(sso=SSO | changed, public_url=public_url)


@pytest.mark.parametrize(
    ("claim", "claims", "groups"),
    [
        ("groups", {"groups": ["a", 1, None, "/b/c"]}, {"a", "/b/c"}),
        ("groups", {"groups": "one, group"}, {"one, group"}),
        ("groups", {}, set()),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, {"a"}),
        ("resource_access.my.app.roles", {"resource_access": {"my": 1, "my.app": {"roles": ["a"]}}}, {"a"}),
        ("https://example.com/roles", {"https://example.com/roles": {"a": {}}}, {"a"}),
    ],
)
def test_groups_are_read_as_providers_write_them(claim, claims, groups):
    assert person_in([EMAIL | claims], sso(groups_claim=claim)).groups == groups
    assert person_in([EMAIL, claims], sso(groups_claim=claim)).groups == groups


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text("ab./:", min_size=1, max_size=4), min_size=1, max_size=4))
def test_a_claim_is_found_whatever_dots_its_names_hold(names):
    claims = ["found"]
    for name in reversed(names):
        claims = {name: claims}
    assert claim_at(claims, ".".join(names)) == ["found"]


def test_a_name_that_its_owner_may_have_chosen_never_stands_alone():
    claims = [EMAIL | {"preferred_username": "boss@example.com"}]
    names = [person_in(claims, sso(name_claim=claim)).name for claim in ("email", "sub", "preferred_username")]
    assert names == ["sso:ops@example.com", "sso:7", "sso:boss@example.com (7)"]


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        ([EMAIL | {"email_verified": "false"}], "no verified email"),
        ([{"sub": "7", "email": "boss@example.com"}, {"email_verified": True}], "no verified email"),
        ([EMAIL | {"email": "a\u202eb@example.com"}], "cannot be sealed"),
        ([EMAIL | {"email": "a" * 300}], "cannot be sealed"),
        ([EMAIL | {"_claim_names": {"groups": "src1"}}], "more groups than"),
    ],
)
def test_claims_that_cannot_be_relied_on_are_refused(sources, said):
    with pytest.raises(LoginRefusedError, match=said):
        person_in(sources, sso())


def test_an_attempt_cannot_be_edited_and_expires(monkeypatch):
    attempt = LoginAttempt.begin("/agent?id=a.b;c", KEY)
    assert LoginAttempt.resume(attempt.cookie, attempt.state, KEY).back == "/agent?id=a.b;c"
    assert LoginAttempt.resume(attempt.cookie + "x", attempt.state, KEY) is None
    assert LoginAttempt.begin("/" + "x" * 5_000, KEY).back == "/"
    monkeypatch.setattr(attempts, "ATTEMPT_SECONDS", 0)
    late = LoginAttempt.begin("/", KEY)
    assert LoginAttempt.resume(late.cookie, late.state, KEY) is None


def test_sessions_are_bounded_in_number_and_life_and_belong_to_their_provider(tmp_path, monkeypatch):
    def after(hours):
        monkeypatch.setattr(sessions, "datetime", SimpleNamespace(now=lambda _: began + timedelta(hours=hours)))

    began = datetime.now(UTC)
    with stepped(tmp_path) as pipeline:
        store, person = pipeline.store, Person("7", "sso:7", frozenset({"ops"}))
        people = PersonSessions(store, sso())
        oldest, *_, token = [people.open(person, "default") for _ in range(SESSIONS_A_PERSON + 1)]
        after(7)
        assert people.find(token).caller.name == "sso:7"
        assert people.find(oldest) is None
        for changed in ({"session_hours": 6}, {"issuer": "https://127.0.0.1:3"}, {"groups_claim": "roles"}):
            assert PersonSessions(store, sso(**changed)).find(token) is None
        after(9)
        restarted = PersonSessions(store, sso(session_hours=24))
        assert restarted.find(token) is None
        restarted.close(restarted.open(Person("8", "sso:8", person.groups), "default"))
        assert store.state.names("sso_sessions") == []


def test_doctor_tries_the_provider_and_the_clients_secret(tmp_path):
    def check(public_url=PUBLIC_URL, **changed):
        given = SSO | {"issuer": provider.issuer, "client_secret": CLIENT_SECRET} | changed
        status, detail, _ = dict(run_together(service_checks(load_settings(sso=given, public_url=public_url)), 60))[
            "sso"
        ]
        return f"{status}: {detail}"

    provider = OidcProvider(tmp_path, PUBLIC_URL)
    try:
        assert check() == f"ok: the provider has keys and takes the client, which must allow {PUBLIC_URL}/sso/callback"
        assert check(client_secret="wrong").startswith("failed: the provider refused Keelwatch (invalid_client)")
        assert check(issuer=f"{provider.issuer}/").startswith("failed: the provider calls itself by another issuer")
        assert check(issuer=f"{provider.issuer}/realm").startswith("failed: the provider answered with status 404")
        assert check(scopes=["email", "teams"]) == "warning: the provider does not list these scopes: teams"
        assert check("http://keelwatch.invalid").startswith("warning: sessions would cross the network unencrypted")
    finally:
        provider.kill()
    assert check().startswith("failed: the provider does not answer")
