"""Whether a WHERE spares no row, as far as its text tells."""

import operator
import re
from collections.abc import Iterator

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.tokens import (
    MAX_DEPTH,
    NAME,
    NUMBER,
    STRING,
    VARIABLE,
    Statement,
    UnreadableSqlError,
    content_of,
    is_word,
)

_COMPARISONS = {
    **dict.fromkeys(("=", "==", "<=>", "IS", "LIKE"), operator.eq),
    **dict.fromkeys(("<>", "!="), operator.ne),
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_OPPOSITES = {"=": ("<>", "!="), "<": (">=",), ">": ("<=",)}
_ANY_KEY = re.compile(r"(?:\S+ \. )?(?:ID|ROWID|CTID) (?:IS NOT NULL|(?:>=?|<>|!=) (?:0|- \d+)|>= 1)")
"""The usual ways around a server that demands a WHERE on the key."""
_NO_COLUMN = names(
    "TRUE FALSE NULL NOT AND OR IS IN LIKE BETWEEN EXISTS SELECT AS CASE WHEN THEN ELSE END CURRENT_DATE "
    "CURRENT_TIMESTAMP"
)


def covers_all(condition: Statement, table: str) -> bool:
    return _truth(condition, table, 0) is True


def outermost(tokens: Statement) -> Iterator[tuple[int, str]]:
    """The keys outside parentheses and CASE, with their places, up to a parenthesis that closes something else."""
    depth = 0
    for index, token in enumerate(tokens):
        if not depth:
            yield index, token.key
        depth += (token.key in ("(", "CASE")) - (token.key == ")" or (token.key == "END" and depth > 0))
        if depth < 0:
            return


def _truth(tokens: Statement, table: str, depth: int) -> bool | None:
    """None if it depends on the row."""
    if depth > MAX_DEPTH:
        raise UnreadableSqlError(f"is nested more than {MAX_DEPTH} levels deep")
    if not tokens:
        return None
    for joiner, decisive in (("OR", True), ("AND", False)):
        if len(parts := _split(tokens, joiner)) > 1:
            truths = {_truth(part, table, depth + 1) for part in parts}
            if decisive in truths or (decisive and _has_opposites(parts)):
                return decisive
            return None if None in truths else not decisive
    if tokens[0].key in ("NOT", "!"):
        return None if (truth := _truth(tokens[1:], table, depth + 1)) is None else not truth
    if tokens[0].key == "(" and tokens[-1].key == ")" and len(list(outermost(tokens))) == 1:
        return _truth(tokens[1:-1], table, depth + 1)
    return _comparison(tokens, table)


def _split(tokens: Statement, joiner: str) -> list[Statement]:
    parts, start, in_between = [], 0, False
    for index, key in outermost(tokens):
        if key == joiner and not (key == "AND" and in_between):
            parts.append(tokens[start:index])
            start = index + 1
        in_between = key == "BETWEEN" or (in_between and key != "AND")
    return [*parts, tokens[start:]]


def _spelling(tokens: Statement) -> tuple[str, ...]:
    return tuple(token.text if token.key == STRING else content_of(token).upper() for token in tokens)


def _has_opposites(parts: list[Statement]) -> bool:
    spellings = {tuple(word for word in _spelling(part) if word not in ("(", ")")) for part in parts}
    for words in spellings:
        at = next((n for n, word in enumerate(words) if word == "NOT" or word in _OPPOSITES), None)
        if at is not None and not {"?", "%", "AND", "OR"} & set(words):
            others = [()] if words[at] == "NOT" else [(sign,) for sign in _OPPOSITES[words[at]]]
            if any((*words[:at], *other, *words[at + 1 :]) in spellings for other in others):
                return True
    return False


def _comparison(tokens: Statement, table: str) -> bool | None:
    keys, words = [token.key for token in tokens], _spelling(tokens)
    # Two placeholders, like two random numbers, may differ.
    if {VARIABLE, ":", "{", "RAND", "RANDOM"} & set(keys):
        return None
    if len(words) < 8 and _ANY_KEY.fullmatch(" ".join(words)):
        return True
    is_like = len(keys) > 2 and keys[-2] in ("LIKE", "ILIKE") and keys[-3] != "NOT"
    if is_like and keys[-1] == STRING and set(content_of(tokens[-1])) == {"%"}:
        return True
    if words[1:] == ("IN", "(", "SELECT", words[0], "FROM", table, ")"):
        return True
    at = next((index for index, key in outermost(tokens) if key in _COMPARISONS), None)
    if at is not None:
        compare = _COMPARISONS[keys[at]]
        if words[:at] == words[at + 1 :] and "%" not in keys:
            return bool(compare(0, 0))
        left, right = _value(tokens[:at]), _value(tokens[at + 1 :])
        if left is not None and type(left) is type(right) and keys[at] != "LIKE":
            return bool(compare(left, right))
    if keys == ["NULL"] or (value := _value(tokens)) == 0:
        return False
    names_column = any(
        (key == NAME or (is_word(key) and key not in _NO_COLUMN and after != "(" and (key, after) != ("N", STRING)))
        and before not in ("::", "AS")
        for before, key, after in zip(["", *keys], keys, [*keys[1:], ""], strict=False)
    )
    # With no column in it, it takes every row or none.
    return True if value is not None or not names_column else None


def _value(tokens: Statement) -> float | str | None:
    if len(tokens) != 1:
        return None
    key, text = tokens[0].key, content_of(tokens[0])
    if key == NUMBER and text.replace(".", "", 1).isdecimal():
        return float(text)
    return text if key == STRING else {"TRUE": 1.0, "FALSE": 0.0}.get(key)
