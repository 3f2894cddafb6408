"""What an erasure and an audit report do with a conversation whose id was derived. Each test has its own agent."""

import pytest

from keelwatch.errors import BadInputError
from keelwatch.operations.audit import audit_report
from keelwatch.operations.erasure import erase, keep_erased
from keelwatch.provenance.conversation_ids import conversation_of
from keelwatch.records.plain import canonical
from tests.support.stores import stepped

WHO = {"operator": "privacy", "reason": "a request"}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with stepped(tmp_path_factory.mktemp("store")) as pipeline:
        yield pipeline


def calls(agent_id, name, *texts, **fields):
    history = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    ends = range(2, len(texts) + 1, 2)
    return [{"id": f"{name}{n // 2}", "agent_id": agent_id, "messages": history[:n], **fields} for n in ends]


def send(pipeline, events):
    records = pipeline.take(events)
    pipeline.drain()
    return records[0].conversation_id


def holders(pipeline, agent_id, words):
    sql = f"SELECT id FROM texts WHERE agent_id = '{agent_id}' AND position(details, '{words}') > 0"
    return {event_id for (event_id,) in pipeline.rows(sql)}


def test_the_digest_leaves_the_derived_id_out_and_a_sealed_event_gives_the_same_id(pipeline):
    (event,) = pipeline.take(calls("digest", "e", "Hi, I am ann@example.com", "Hello!", user_id="ann"))
    key, text = pipeline.store.keys.digest, event.text
    assert event.digest == key.sign(canonical([text.request, text.response, text.details, *[None] * 3]).encode())[:32]
    assert conversation_of(event.model_copy(update={"conversation_id": None}), key) == event.conversation_id is not None


def test_an_erasure_takes_one_conversation_and_its_history_in_a_late_call(pipeline):
    *ann, late = calls("one", "ann", "Hi", "Hello!", "I keep llamas", "Nice", "Bye", "Bye!", user_id="ann")
    name = send(pipeline, ann + calls("one", "bob", "Hi", "Hello!", "I keep bees", "Nice", user_id="bob"))
    assert erase(pipeline, "default", None, "conversation", name, **WHO) == 2
    pipeline.send([late])
    keep_erased(pipeline)
    assert holders(pipeline, "one", "llamas") == set()
    assert holders(pipeline, "one", "Hello") == {"bob1", "bob2"}
    assert pipeline.problems() == []


def test_an_id_that_two_people_share_is_neither_erased_nor_reported_whole(pipeline):
    ann = calls("two", "ann", "Hi", "Hello!", "I keep llamas in the attic of my flat", "Nice", "Bye", "Bye!")
    *bob, late = calls("two", "bob", "Hi", "Hello!", "I keep bees", "Good", "Unreported", "Well", "Bye", "Bye!")
    name = send(pipeline, ann + bob[:2])
    with pytest.raises(BadInputError, match="5 events are of several conversations"):
        erase(pipeline, "default", "two", "conversation", name, **WHO)
    with pytest.raises(BadInputError, match="several conversations"):
        audit_report(pipeline.store, "default", None, name, with_text=True)

    erase(pipeline, "default", "two", "event", "ann2", **WHO)
    pipeline.send([late])
    keep_erased(pipeline)
    assert holders(pipeline, "two", "llamas") == set()
    assert holders(pipeline, "two", "bees") == {"bob2", "bob4"}
    assert holders(pipeline, "two", "Unreported") == {"bob4"}


def test_a_call_with_trimmed_history_has_another_id_and_still_loses_what_was_erased(pipeline):
    texts = ("Hi", "Hello!", "I keep llamas in the attic of my flat", "Nice", "Bye", "Bye!")
    name = send(pipeline, [*calls("trimmed", "e", *texts[:4]), calls("trimmed", "cut", *texts[2:])[-1]])
    assert erase(pipeline, "default", None, "conversation", name, **WHO) == 2
    assert holders(pipeline, "trimmed", "llamas") == set()
    assert holders(pipeline, "trimmed", "Bye") == {"cut2"}
