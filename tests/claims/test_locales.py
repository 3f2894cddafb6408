"""Generated sums, written as each locale writes numbers and signs."""

import random
from decimal import Decimal

from keelwatch import certify

THOUSANDS = [*"’'‘′ \xa0\u202f\u2009\u200a.,٬_˙，．", "\\,", "&nbsp;", ""]
SIGNS = {"+": "+＋➕", "-": "-−–—－‒ー", "*": "*×x·хХ✕⨯＊•", "/": "/÷:／∶"}
SENTENCES = [
    "Das macht {} Franken.",
    "Итого: {} руб.",
    "合計は{}円です。",
    "The total is {}.",
    "**{}**",
    "- {}",
    "\\( {} \\)",
]


def true_sum(draw):
    thousands = draw.choice(THOUSANDS)
    marks = str.maketrans({",": thousands, ".": draw.choice([mark for mark in ".,٫·" if mark != thousands])})
    unit, sign = Decimal(10) ** -draw.choice([0, 0, 1, 2, 3]), draw.choice("+-*/")
    a = draw.randrange(1, 10 ** draw.randint(2, 8)) * unit
    b = draw.randrange(1, 10 ** draw.randint(1, 6)) * unit if sign in "+-" else draw.randint(2, 50)
    values = {"+": (a, b, a + b), "-": (a + b, b, a), "*": (a, b, a * b), "/": (a * b, b, a)}[sign]
    first, second, result = (f"{value:,}".translate(marks) for value in values)
    currency, space = draw.choice(["", "", "", "CHF ", "€", "R$ ", "Rs. ", "₽"]), draw.choice(["", " ", " "])
    left = space.join([currency + first, draw.choice(SIGNS[sign]), second]) + draw.choice(["", " + 0"])
    sides = draw.choice([(left, currency + result), (left, currency + result), (currency + result, left)])
    return draw.choice(SENTENCES).format(" = ".join(sides))


def test_no_true_sum_is_refuted():
    draw = random.Random(0)
    assert [text for text in (true_sum(draw) for _ in range(3000)) if certify(text)["counts"]["refuted"]] == []
