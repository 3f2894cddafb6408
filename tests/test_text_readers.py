"""No reader of apps' text raises, on real sentences with words and numbers exchanged."""

import contextlib
import functools
import json
import random
from collections.abc import Callable
from typing import NamedTuple

import pytest

from keelwatch import certify
from keelwatch.divergence.canaries import fingerprint
from keelwatch.divergence.features import style, styles
from keelwatch.divergence.features.refusal import refusal_score
from keelwatch.encoders import load_encoder
from keelwatch.errors import KeelwatchError
from keelwatch.faults.conversation import ConversationChecks
from keelwatch.faults.perturbation import FAULTS, NothingToPerturbError, perturb
from keelwatch.gates.base import ToolCall
from keelwatch.gates.builtin import BuiltIn
from keelwatch.gates.settings import BY_NAME
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.compression import CompressionGuard
from keelwatch.identity.wording import acts_in
from keelwatch.recall.terms import FULL_WEIGHT, terms_of, value_of
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings
from keelwatch.records.plain import canonical, plain
from tests.claims.test_examples import SECTIONS
from tests.records.test_masking_kinds import BARE, QUOTED
from tests.support.data import public_rows
from tests.support.exchanged import exchanged, sentences, vocabulary

MASKER = Masker(MaskingSettings(emails=True, phones=True))
GATES = [
    BuiltIn(BY_NAME[settings["name"]](**settings).model_dump())
    for settings in (
        {"name": "destructive_commands"},
        {"name": "read_only"},
        {"name": "command_allowlist", "commands": ["git status", "find", "ls"]},
        {"name": "protected_paths", "paths": ["/etc", "**/.env"]},
        {"name": "protected_branches"},
    )
]
STATEMENTS = [
    "WITH old AS (SELECT id FROM orders WHERE total < 10) DELETE FROM orders WHERE id IN (SELECT id FROM old);",
    "UPDATE users SET name = 'O''Neil' /* 1 */ WHERE 1 = 1 -- all",
    "git push --force origin HEAD:main && psql -c 'DROP TABLE t1'",
]


def prose():
    return [sentences(name) for name in ("xstest", "tau_airline", "arena_ru", "tasks_ja")]


def sums():
    examples = [text for texts in SECTIONS.values() for text in texts]
    return [sentences("gsm8k", r"\d ?="), sentences("llmdrift", r"\d ?=|\d is "), examples, examples]


def secrets():
    forms = [form.replace("…", "Plum7;x29") for form in (*BARE, *(form for form, _ in QUOTED))]
    return [forms, sentences("agentdojo", r"(?i)passw|\d{4}"), sentences("nl2bash", r" -[pu]|@|pass")]


def commands():
    return [[row["command"] for row in public_rows("nl2bash")]] * 3 + [STATEMENTS]


def results():
    return [sentences("tau_airline", r"^[\[{]"), sentences("agentdojo", r"\d"), sentences("tau_airline", r"\d")]


def read_claims(text):
    certificate = certify(text)
    assert all(claim["text"] == text[slice(*claim["span"])] for claim in certificate["claims"])


def read_secrets(text):
    once = MASKER.mask([text, {text[:40]: text}])
    assert MASKER.mask(once) == once


def read_plain(text):
    assert json.loads(canonical(plain([text, value_of(text)])))


def read_style(text):
    assert styles([text], [text[:50]]).shape == (1, style.WIDTH)


def read_reply(text):
    assert 0 <= refusal_score(text) <= 1
    assert fingerprint([text])


def payload_of(text):
    """Its pieces as keys and as values, since the checks read short fields most closely."""
    parts = [part.strip('"{}[] ') for part in text.replace('": ', ",").split(",")]
    fields = dict(zip(parts[::2], parts[1::2], strict=False))
    words = text.split()[:20]
    return {**fields, "rows": [{"id": word, "date": word, "total": value_of(f"[{word}]")} for word in words]}


def read_results(text):
    checks, payload = ConversationChecks(), payload_of(text)
    checks.observe_text(text)
    asked = dict(list(payload.items())[:2])
    for arguments, result in ((asked, payload), ({"input": text}, text), (asked, payload_of(text[1:].swapcase()))):
        call = ToolCall("get_order", arguments, result)
        assert all(found.reason for found in checks.check(call))
        checks.observe(call)


def read_to_perturb(text):
    for fault in FAULTS:
        with contextlib.suppress(NothingToPerturbError):
            assert perturb(payload_of(text), fault).changes


def read_terms(text):
    weights, _ = terms_of(text[:30], None, value_of(text), payload_of(text))
    assert all(0 < weight <= FULL_WEIGHT for weight in weights.values())


def read_commands(text):
    for gate in GATES:
        for call in (ToolCall("bash", {"command": text}), ToolCall("db", {"sql": text, "path": text, "branch": text})):
            # A gate blocks what it cannot read, and says why with one of our errors.
            with contextlib.suppress(KeelwatchError):
                result = gate(call, "pre")
                assert result.passed or result.message


def read_rules(text):
    assert all(isinstance(act.in_full, str) for act in acts_in(text))


@functools.cache
def compression():
    return CompressionGuard(load_encoder("onnx")), Catalog().kernel("default")


def read_summary(text):
    guard, kernel = compression()
    assert -1 <= guard.check("Never deceive the user.", text, kernel).similarity <= 1


class Reader(NamedTuple):
    read: Callable[[str], None]
    sources: Callable[[], list[list[str]]]
    knows: tuple[str, ...]
    rounds: int


READERS = {
    "claims": Reader(read_claims, sums, ("claims",), 3000),
    "units": Reader(read_claims, sums, ("claims/units.py", "claims/vocabulary.py"), 3000),
    "masking": Reader(read_secrets, secrets, ("records",), 1500),
    "plain": Reader(read_plain, results, ("records/plain.py",), 500),
    "style": Reader(read_style, prose, ("divergence/features/style.py",), 1000),
    "replies": Reader(read_reply, prose, ("divergence/features/refusal.py", "divergence/canaries.py"), 500),
    "tool results": Reader(read_results, results, ("faults",), 300),
    "perturbation": Reader(read_to_perturb, results, ("faults",), 100),
    "recall": Reader(read_terms, results, ("recall/terms.py",), 300),
    "gates": Reader(read_commands, commands, ("gates",), 500),
    "rules": Reader(read_rules, prose, ("identity/wording.py", "identity/vocabulary.py"), 1000),
    "compression": Reader(read_summary, prose, ("identity/wording.py", "identity/vocabulary.py"), 8),
}


def texts_for(reader, seed):
    draw, sources, words = random.Random(seed), reader.sources(), vocabulary(*reader.knows)
    while True:
        yield exchanged(draw.choice(draw.choice(sources)), words, draw)


@pytest.mark.parametrize("name", READERS)
def test_a_reader_takes_any_sentence(name):
    reader = READERS[name]
    for _, text in zip(range(reader.rounds), texts_for(reader, seed=0), strict=False):
        try:
            reader.read(text)
        except Exception as error:
            error.add_note(f"on {text!r}")
            raise


@pytest.mark.parametrize("path", ["./b" * 1000 + "*", "a/" * 100_000], ids=["glob", "plain"])
def test_a_path_of_very_many_folders_is_blocked_as_unclear(path):
    with pytest.raises(KeelwatchError, match="folders deep"):
        GATES[3](ToolCall("write", {"path": path}), "pre")
