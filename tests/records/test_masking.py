import json
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import ConfigError
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.records.plain import plain
from keelwatch.settings import load_settings
from tests.support.data import public_rows
from tests.support.fake_secrets import API_KEY, CARD, JWT, PRIVATE_KEY, SPACED_CARD, generated, pem

DEFAULT = Masker()
EVERYTHING = Masker(MaskingSettings(emails=True, phones=True, patterns=(r"EMP-\d{6}", "(?i)card")))

SECRETS = {
    "openai": (API_KEY, "api-key"),
    "older openai": ("sk" + "-" + generated(48), "api-key"),
    "anthropic": ("sk" + "-ant-api03-" + generated(40) + "_" + generated(50), "api-key"),
    "aws": ("AK" + "IA" + generated(16, string.ascii_uppercase + "234567"), "api-key"),
    "google": ("AI" + "za" + generated(35), "api-key"),
    "stripe": ("sk" + "_live_" + generated(24), "api-key"),
    "hugging face": ("hf" + "_" + generated(34), "api-key"),
    "keelwatch": ("kw" + "_" + generated(43), "api-key"),
    "github": ("gh" + "p_" + generated(36), "token"),
    "gitlab": ("gl" + "pat-" + generated(20), "token"),
    "slack": ("xo" + "xb-1234567890-" + generated(24), "token"),
    "jwt": (JWT, "token"),
    "rsa": (PRIVATE_KEY, "private-key"),
    "openssh": (pem("OPENSSH PRIVATE KEY", 301), "private-key"),
    "pem on one line": (pem("PRIVATE KEY", 100).replace("\n", " "), "private-key"),
    "visa": (CARD, "card"),
    "spaced visa": (SPACED_CARD, "card"),
    "mastercard": ("-".join(["5555"] * 3 + ["4444"]), "card"),
    "amex": (" ".join(["3782", "822463", "10005"]), "card"),
}


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("around", ["{}", "Use {}.", "密钥是{}。", "(`{}`)"])
def test_a_secret_is_replaced_and_its_surroundings_stay(name, around):
    secret, kind = SECRETS[name]
    assert DEFAULT.text(around.format(secret)) == around.format(f"[masked:{kind}]")


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_in_the_json_of_tool_arguments_leaves_valid_json(name):
    secret, kind = SECRETS[name]
    assert json.loads(DEFAULT.text(json.dumps({"note": f"first\n{secret}\nlast"}))) == {
        "note": f"first\n[masked:{kind}]\nlast"
    }


@pytest.mark.parametrize(
    ("template", "kind"),
    [
        ("Authorization: Bearer {}", "token"),
        ("curl -H 'authorization: Basic {}'", "token"),
        ("postgres://app:{}@db.example.com/shop", "password"),
        ("AWS_SECRET_ACCESS_KEY={}", "secret"),
        ('{{"api_key": "{}"}}', "secret"),
        ("https://example.com/v1?key={}&q=1", "secret"),
        ("my password is {} ok", "password"),
    ],
)
def test_a_secret_with_no_prefix_is_known_by_its_context(template, kind):
    assert DEFAULT.text(template.format(generated(30) + "42")) == template.format(f"[masked:{kind}]")


def test_a_private_key_that_lost_its_end_is_masked():
    start = "\n".join(PRIVATE_KEY.splitlines()[:5])
    assert DEFAULT.text(f"{start}\nThat is all.") == "[masked:private-key]\nThat is all."


def test_a_card_is_found_beside_other_numbers():
    assert DEFAULT.text(f"2024 {SPACED_CARD} 12/29") == "2024 [masked:card] 12/29"


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111112 left at 1767607200000, and pi is 3.4111111111111111.",
        "sk-learn-is-a-library-for-machine-learning, and task-0123456789abcdef0123456789abcdef is done",
        'api_key = "YOUR_API_KEY_GOES_HERE"; token = tokenizer.encode_plus2(text); password = form["password"]',
        "Authorization: Bearer YOUR_ACCESS_TOKEN, said the bearer responsibilities-and-duties",
        f"A key begins with {PRIVATE_KEY.splitlines()[0]} and ends with {PRIVATE_KEY.splitlines()[-1]}.",
        "Commit 9fceb02d0ae598e95dc970b74767f19372d61af8, request 123e4567-e89b-12d3-a456-426614174000",
        "Write to ada@example.com or call +44 20 7946 0958. See https://example.com:8080/a@b.",
        pem("CERTIFICATE"),
    ],
    ids=range(8),
)
def test_what_only_resembles_a_secret_stays(text):
    assert DEFAULT.text(text) == text


@pytest.mark.parametrize("name", ["xstest", "alpaca_eval", "tau_airline"])
def test_real_traffic_comes_through_unchanged(name):
    assert [row for row in public_rows(name) if plain(row, DEFAULT.mask) != row] == []


def test_fields_are_masked_by_their_name_their_number_and_their_key():
    fields = {"X-Api-Key": "abc", "db_password": "hunter", "card": int(CARD), API_KEY: 1, API_KEY + "x": 2}
    kept = {"token": "Hello", "max_tokens": 5, "password": {"type": "string"}, "authorization": "approved"}
    assert DEFAULT.mask([fields, kept]) == [
        {
            "X-Api-Key": "[masked:secret]",
            "db_password": "[masked:secret]",
            "card": "[masked:card]",
            "[masked:api-key]": 1,
            "[masked:api-key] (4)": 2,
        },
        kept,
    ]


def test_an_events_identifiers_are_never_masked():
    names = {"id": CARD, "agent_id": "ada@example.com", "parent_id": "EMP-123456", "conversation_id": JWT}
    assert EVERYTHING.mask({**names, "metadata": {"id": CARD}}) == {**names, "metadata": {"id": "[masked:card]"}}


def test_addresses_phones_and_patterns_are_masked_when_asked():
    text = "EMP-123456: ada.l@mail.example.com, +44 20 7946 0958, (415) 555-0132, on 2026-01-05 10:00 for 1,200.50"
    assert EVERYTHING.text(text) == (
        "[masked:custom]: [masked:email], [masked:phone], [masked:phone], on 2026-01-05 10:00 for 1,200.50"
    )


def test_the_defaults_can_be_turned_off():
    value = {"password": "hunter", "text": f"{API_KEY} {CARD}"}
    assert Masker(MaskingSettings(secrets=False, cards=False)).mask(value) == value


PIECES = st.sampled_from([*(secret for secret, _ in SECRETS.values()), "token=", "Bearer ", "password: ", "a@b.co"])
TEXTS = st.lists(PIECES | st.text(' \n\\n-.:/@"1a', max_size=3), max_size=6).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.dictionaries(TEXTS | st.just("token"), TEXTS, max_size=2))
def test_masking_twice_changes_nothing_more(value):
    once = EVERYTHING.mask(value)
    assert EVERYTHING.mask(once) == once


@pytest.mark.parametrize(
    "unit",
    [
        "-eyJ",
        "sk-",
        "://a:",
        "token=",
        "token=a",
        "password=",
        "4111 ",
        "a@",
        "a.",
        "bearer ",
        PRIVATE_KEY[:32],
        "cookie: a",
    ],
)
def test_a_long_run_of_false_starts_ends(unit):
    """In quadratic time, this would outlast the suite's timeout."""
    assert EVERYTHING.text(unit * (300_000 // len(unit)) + f"(\n@ {API_KEY}").endswith("@ [masked:api-key]")


def test_the_sdk_and_the_server_read_the_same_variables(monkeypatch):
    monkeypatch.setenv("KEELWATCH_MASKING__EMAILS", "true")
    monkeypatch.setenv("KEELWATCH_MASKING__CARDS", "0")
    monkeypatch.setenv("KEELWATCH_MASKING__PATTERNS", json.dumps([r"EMP-\d+"]))
    for masker in (Masker.from_environment(), Masker(load_settings().masking)):
        assert masker.text(f"EMP-1 a@example.com {CARD}") == f"[masked:custom] [masked:email] {CARD}"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("PATTERNS", '["("]', "pattern 1 is not a regular expression"),
        ("PATTERNS", '["a", "b*"]', "pattern 2 matches the empty text"),
        ("PATTERNS", "EMP", "JSON list"),
        ("EMAIL", "true", "email"),
    ],
)
def test_a_bad_variable_is_named(name, value, cause):
    with pytest.raises(ConfigError, match=cause):
        Masker.from_environment({f"KEELWATCH_MASKING__{name}": value})
