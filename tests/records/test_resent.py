"""A message that is sent again is not masked again, and comes out as it would have."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.errors import BadInputError
from keelwatch.records import resent
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.records.plain import plain, uncut
from keelwatch.records.resent import ResentItems
from keelwatch.text_caches import forget_texts

KEY = "sk-proj-" + "a1B2c3D4" * 5
HELLO, LEAK = {"role": "user", "content": "Hello there."}, {"role": "user", "content": f"My key is {KEY}"}


class Noting(Masker):
    def __init__(self):
        super().__init__()
        self.searched = []

    def text(self, text):
        self.searched.append(text)
        return super().text(text)


@pytest.fixture
def masker():
    forget_texts()
    return Noting()


def test_a_resent_message_or_tool_is_searched_once(masker):
    items, tool = ResentItems(masker.mask), {"name": "add", "description": "Adds numbers."}
    for turns in range(1, 4):
        answers = [{"role": "assistant", "content": f"Answer {n}"} for n in range(turns)]
        event = {"messages": [HELLO, *answers], "tool_definitions": [tool]}
        assert items.through(event) == [event]
    assert [masker.searched.count(text) for text in ("Hello there.", "Adds numbers.", "Answer 0")] == [1, 1, 1]


def test_a_secret_is_masked_each_time_that_it_is_sent(masker):
    items = ResentItems(uncut, masker.mask)
    for _ in range(3):
        whole, masked = items.through({"messages": [HELLO, LEAK]})
        assert whole["messages"] == [HELLO, LEAK]
        assert masked["messages"] == [HELLO, LEAK | {"content": "My key is [masked:api-key]"}]


def test_what_one_masker_let_through_another_still_masks():
    event, strict = {"messages": [{"role": "user", "content": "ann@example.com"}]}, MaskingSettings(emails=True)
    assert ResentItems(Masker(MaskingSettings(emails=False)).mask).through(event) == [event]
    assert ResentItems(Masker(strict).mask).through(event)[0]["messages"][0]["content"] == "[masked:email]"


def test_a_tenant_is_spared_no_work_by_another_and_nobody_after_an_erasure(masker):
    items = ResentItems(masker.mask)
    for tenant in ("one", "two", "one", "two"):
        items.through({"messages": [HELLO]}, tenant)
    assert masker.searched.count("Hello there.") == 2
    forget_texts()
    items.through({"messages": [HELLO]}, "one")
    assert masker.searched.count("Hello there.") == 3


def test_the_memory_is_bounded_and_keeps_what_is_in_use(masker, monkeypatch):
    monkeypatch.setattr(resent, "MOST_ITEMS", 20)
    items = ResentItems(masker.mask)
    for n in [*range(50), 0]:
        items.through({"messages": [HELLO, {"content": f"Number {n}"}]})
    assert [masker.searched.count(text) for text in ("Hello there.", "Number 0")] == [1, 2]


def test_a_message_that_is_nested_too_deeply_is_refused_as_ever():
    deep = {}
    for _ in range(3_000):
        deep = {"content": deep}
    with pytest.raises(BadInputError, match="nested"):
        ResentItems(uncut).through({"messages": [HELLO, deep]})


LEAVES = st.sampled_from(
    [
        "text",
        KEY,
        "--password",
        "hunter22",
        "\ud800",
        "4111111111111111",
        1,
        1.0,
        True,
        None,
        2**70,
        1e999,
        b"a",
        range(2),
    ]
)
NAMES = st.sampled_from(["content", "password", "name", "value", KEY, 1])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(NAMES, inner), max_leaves=4
)


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=2) | VALUES, max_size=5))
def test_a_growing_history_comes_out_as_if_nothing_were_remembered(messages):
    mask = Masker().mask
    items = ResentItems(uncut, lambda value: plain(value, mask))
    for event in [*({"messages": messages[:n]} for n in range(len(messages) + 1)), {"messages": messages}, messages]:
        assert repr(items.through(event)) == repr([uncut(event), plain(event, mask)])
