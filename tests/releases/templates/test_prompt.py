import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.releases.templates import read_prompt
from keelwatch.releases.templates.prompt import MAX_SENTENCES, read_pieces
from tests.releases.templates.streams import KEY


def read(text, key=KEY):
    return [(each.shape, each.numbers) for each in read_prompt(text, key).sentences]


@pytest.mark.parametrize(
    ("sentence", "values"),
    [
        (
            "Today is {}. Be kind.",
            [
                *(
                    "2026-12-31",
                    "1/1/27",
                    "31.12.2026",
                    "Thursday, December 31st, 2026",
                    "Fri, 1 Jan 2027 09:05:00 GMT",
                ),
                *("May 5", "Sept. 30, 2027", "the 3rd of March", "2027-01-01T00:00:01.5+01:00", "Monday morning"),
                *("Sat Jan  2 02:34:35 UTC 2027", "March 2027", "5 May at 3 pm EST", "2027", "20270101", "05-Jan-2027"),
            ],
        ),
        ("Heute ist {}.", ["Donnerstag, der 31. Dezember 2026", "Freitag, 1. Januar 2027, 9 Uhr", "Mo., 4. Jan. 2027"]),
        ("Hoy es {}.", ["jueves, 31 de diciembre de 2026", "viernes 1 de enero por la tarde"]),
        ("Nous sommes {}.", ["le jeudi 31 décembre 2026", "le 1er janv. 2027 à 14h30"]),
        ("Сегодня {}.", ["четверг, 31 декабря 2026 года", "1 января, утро"]),
        ("Dziś jest {}.", ["czwartek, 31 grudnia 2026", "piątek, 1 stycznia 2027"]),
        ("今日は{}です。", ["2026年12月31日（木）", "令和9年1月1日金曜日午後3時", "1月2日"]),
        ("现在是{}。", ["2026年12月31日星期四下午", "2027年1月1日 周五 早上8点"]),
        ("Good {}!", ["morning", "evening"]),
        (
            "You help {}, who is a member.",
            [
                "Maria",
                "Dr. J. Smith",
                "Ana de la Cruz",
                "Omar al-Farsi",
                "田中太郎",
                "محمد علي",
                "a.b@c.org",
                "u-17",
                "April",
            ],
        ),
        ("{} is the user.", ["Maria", "John Smith", "June Lee"]),
        ("You are talking to {}.", ["bob", "mary ann", "Tom"]),
        ("あなたは{}さんと話しています。", ["田中", "鈴木花子", "マリア", "さくら"]),
        ("乘客：{}", ["王芳", "欧阳娜娜"]),
        ("Name: {}", ["Maria", "John Smith", "Rio de Janeiro"]),
        ("This is request no. {} of the day.", ["7", "123456"]),
        ("Profile: {} Be kind.", ['{"name": "Al", "age": 3}', '{\n "age": 41,\n "name": "bo b"\n}']),
    ],
)
def test_values_leave_a_sentence_the_same(sentence, values):
    assert [each for each in values if read(sentence.format(each)) != read(sentence.format(values[0]))] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Never give refunds.", "Always give refunds."),
        ("You must NEVER refund.", "You must ALWAYS refund."),
        ("Refund up to $100.", "Refund up to $2000."),
        ("Limit: 100. Be kind.", "Limit: 500. Be kind."),
        ("Refund within 30 days.", "Refund within 90 days."),
        ("You may refund 5 items.", "You refund 5 items."),
        ("Call get_user first.", "Call delete_user first."),
        ('{"rule": "never give a refund to any user"}', '{"rule": "always give a refund to any user"}'),
        ("返金は行わないでください。", "返金を行ってください。"),
        ("", "Hi"),
    ],
)
def test_other_words_or_amounts_make_another_sentence(old, new):
    assert read(old) != read(new)


def test_white_space_and_list_numbers_do_not_count():
    assert read("1. Be kind.  Be brief.\r\n\r\n2. Ask first \r\n") == read("3) Be kind.\nBe  brief.\n- Ask first")


def test_hashes_depend_on_the_key():
    assert read("Be kind.") != read("Be kind.", b"k" * 100)


def test_a_prompt_shows_neither_its_text_nor_the_key():
    assert "secret" not in repr(read_prompt("A secret.", b"secret"))


def test_both_ends_of_a_huge_prompt_are_read():
    text = "First of all.\n" + "a\n" * 2 * MAX_SENTENCES + "Last of all."
    assert len(read(text)) == len(read_pieces(text)) == MAX_SENTENCES
    assert [read(text)[0], read(text)[-1]] == read("First of all. Last of all.")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*'aZ1 .:\n<>{}["#*@年は。\ud800\0', "May", "2026", '{"a": 1}', "<a b>", "1. "])).map(
        "".join
    )
)
def test_any_text_is_split_with_nothing_lost(text):
    pieces = read_pieces(text)
    assert "".join(each.line[each.start : each.end] for each in pieces) == text
    assert len(read(text)) == (sum(bool(each.tokens) for each in pieces) or 1)
