import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch import limits
from keelwatch.errors import UnavailableError
from keelwatch.records.event import Event
from keelwatch.records.masking import Masker
from keelwatch.records.wire import decode, encode
from keelwatch.stream_agents.ports.log import SLOTS, Message
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.state.probe_traffic import ProbeTraffic
from tests.support.fake_secrets import API_KEY, CARD, JWT, PRIVATE_KEY
from tests.support.intake import bare_intake

LEAST = {"agent_id": "a", "request": "q", "response": "r"}
INTAKE = bare_intake()
ARRIVED = datetime(2026, 1, 5, tzinfo=UTC)


def take(content, origin=None, intake=INTAKE):
    (record,) = intake.take([Submission("here", content, origin)], tenant="acme", source="http")
    return record


def test_secrets_are_masked_wherever_an_event_holds_them():
    record = take(
        {
            "agent_id": "a",
            "messages": [{"role": "system", "content": PRIVATE_KEY}, {"role": "user", "content": f"Charge {CARD}"}],
            "response": f"Use {API_KEY}",
            "tool_calls": [{"name": "pay", "arguments": json.dumps({"card": CARD})}],
            "metadata": {"headers": [{"Authorization": f"Bearer {JWT}"}]},
            "unknown": API_KEY,
        }
    )
    assert (record.text.request, record.text.response) == ("Charge [masked:card]", "Use [masked:api-key]")
    assert not any(secret.encode() in encode(record) for secret in (API_KEY, CARD, JWT, PRIVATE_KEY[40:80]))


@pytest.mark.parametrize(
    "content",
    [
        {"request": API_KEY, "password": "hunter"},
        json.dumps({"request": API_KEY, "password": "hunter"}).encode(),
        LEAST | {"id": API_KEY * 5},
        f'{{"request": "{API_KEY}'.encode(),
        f'{{"request": "{API_KEY}'.encode("utf-16"),
        f"{'.' * (limits.KEPT_CHARS - 25)} {API_KEY} and more",
    ],
    ids=range(6),
)
def test_what_is_kept_of_a_rejected_input_is_masked(content):
    kept = take(content).text.detail("input")
    assert "[masked:api-key]" in kept
    assert API_KEY[:12] not in kept
    assert "hunter" not in kept


def test_an_operators_pattern_is_masked_across_the_cut_and_merges_no_agents():
    intake = bare_intake(masking={"emails": True, "patterns": ["Project \\w+ of \\w+"]})
    text = "." * (limits.TEXT_CHARS - 120) + " Project Heron of Spring" + "." * 500
    record = take(LEAST | {"agent_id": "ada@example.com", "request": "ada@example.com", "response": text}, None, intake)
    assert (record.agent_id, record.text.request) == ("ada@example.com", "[masked:email]")
    assert "Heron" not in record.text.response


def test_rows_that_differ_only_in_a_secret_are_different_events():
    first, second = (take(LEAST | {"request": API_KEY + end}, origin="0") for end in "ab")
    assert first.text.request == second.text.request
    assert first.id != second.id


def test_an_id_follows_from_content_and_origin_and_is_random_without_one():
    assert take(LEAST, "0").id == take(dict(reversed(LEAST.items())), "0").id != take(LEAST, "1").id
    assert take(LEAST).id != take(LEAST).id


def test_the_tenant_never_comes_from_the_payload():
    assert take(LEAST | {"tenant": "other"}).tenant == "acme"


def test_an_event_too_large_even_when_cut_is_set_aside_with_only_its_start():
    record = take(LEAST | {"metadata": {"pages": ["a page " * 30_000] * 32}})
    assert record.reason == "larger than 6 MiB, even with long texts cut"
    assert len(record.text.detail("input")) == limits.KEPT_CHARS


def test_an_unexpected_error_costs_only_its_event_and_quotes_nothing(monkeypatch):
    def mask(_, value):
        if "odd" in str(value):
            raise KeyError("a prompt")
        return value

    monkeypatch.setattr(Masker, "mask", mask)
    odd, good = INTAKE.process([message(0, 1, request="odd"), message(0, 2)]).records
    assert (odd.reason, odd.text.detail("input")) == ("it could not be read (KeyError)", "")
    assert good.text.request == "q"


def test_an_outage_of_the_store_sets_nothing_aside(monkeypatch):
    def includes(*_):
        raise UnavailableError("Redis is down")

    monkeypatch.setattr(ProbeTraffic, "includes", includes)
    with pytest.raises(UnavailableError):
        take(LEAST)


def message(partition, offset, **fields):
    return Message("in.acme", f"in.acme/e/{partition}", offset * SLOTS, ARRIVED, json.dumps(LEAST | fields).encode())


def test_partitions_are_merged_by_time_and_each_keeps_its_own_order():
    times = {0: [1, 4, 3], 1: [2, 5]}
    batch = [message(p, n, id=f"t{time}", time=time) for p in times for n, time in enumerate(times[p])]
    assert [record.id for record in INTAKE.process(batch).records] == ["t1", "t2", "t4", "t3", "t5"]


def test_a_message_that_is_delivered_again_is_the_same_event():
    (first,), (again,) = (INTAKE.process([message(0, 7)]).records for _ in range(2))
    assert (first.id, first.digest, first.time, first.tenant) == (again.id, again.digest, ARRIVED, "acme")


@pytest.mark.parametrize(("minutes", "believed"), [(-5, True), (-90, False), (5, False)])
def test_an_event_was_received_at_its_messages_time_unless_a_senders_clock_may_have_set_that(minutes, believed):
    now = datetime.now(UTC)
    stamped = message(0, 7)._replace(time=now + timedelta(minutes=minutes))
    (record,) = INTAKE.process([stamped]).records
    assert record.received == stamped.time if believed else now <= record.received <= datetime.now(UTC)


TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
NAMES = st.sampled_from([*Event.model_fields, "role", "content", "function", "name", "type"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | TEXT | st.sampled_from(["user", "assistant"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.binary() | VALUES | st.dictionaries(NAMES, VALUES, max_size=2).map(lambda fields: LEAST | fields))
def test_any_input_gives_one_record_that_the_log_can_carry(content):
    record = take(content)
    assert decode(encode(record)) == record
    assert "could not be read" not in getattr(record, "reason", "")


def test_the_digest_is_of_the_canonical_json_that_stores_already_have():
    record = take(LEAST | {"request": "".join(map(chr, range(0x2100))) + "\ud800😀\uffff", "model": "m"})
    said = [record.text.request, "r", "{}", None, None, "m"]
    assert record.digest == INTAKE._digest(said)


def test_each_event_of_a_request_has_a_salt_of_its_own():
    records = INTAKE.take([Submission("here", LEAST)] * 3, tenant="acme", source="http")
    assert [len(salt) for salt in {bytes.fromhex(record.text.salt) for record in records}] == [16] * 3
