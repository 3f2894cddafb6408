"""Fuzzes the claim parser: python -m benchmarks.fuzz_claims [--seconds 600] [--seed 0]

It fails on an exception, on a certificate that contradicts itself, on a wrong verdict for a generated equation, and on
an input that takes over a second of CPU time.
"""

import argparse
import json
import random
import sys
import time
import traceback
from pathlib import Path

from keelwatch import certify, limits
from keelwatch.claims import vocabulary
from tests.claims.generated import assert_consistent, equation

EXAMPLES = [
    line.replace("⏎", "\n")
    for line in (Path(__file__).parents[1] / "tests/claims/examples.txt").read_text(encoding="utf-8").splitlines()
    if line
]
PIECES = [
    *(f"\\{name}" if name.isalpha() and name.isascii() else name for name in vocabulary.SYMBOLS),
    *(f" {word} " for word in (*vocabulary.WORDS, *vocabulary.OPERATOR_WORDS, *sorted(vocabulary.CLAUSE_WORDS))),
    *sorted({word for example in EXAMPLES for word in example.split(" ")}),
    *"0123456789 \n\t\r\0$`*_\"'.,:;\\&²½٣\ud800İſK\u00a0\u202e",
]
SLOW_SECONDS = 1.0


def number(rng):
    digits = rng.choice([1, 1, 1, 2, 2, 3, 6, 20, 99, 600, 2_000, 4_096, 4_400])
    written = "".join(rng.choices("0123456789", k=digits))
    return rng.choice([written, written, written, f"0.{written}", f"{written}.5", f"1e{written[:3]}", f"-{written}"])


def soup(rng):
    return "".join(rng.choice(PIECES) + rng.choice(["", " "]) for _ in range(rng.randint(1, 30)))


def mutated(rng):
    text = rng.choice(EXAMPLES)
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 0, 1, 3]))
        text = text[:start] + rng.choice([rng.choice(PIECES), rng.choice(EXAMPLES), number(rng), ""]) + text[end:]
    return text


def renumbered(rng):
    return "".join(number(rng) if char.isdigit() and rng.random() < 0.3 else char for char in rng.choice(EXAMPLES))


def stretched(rng):
    """One part is repeated up to the limit on length, which is what finds work that grows too fast."""
    text = rng.choice([soup, mutated, renumbered, lambda rng: rng.choice(EXAMPLES)])(rng)
    if rng.random() < 0.4:
        head, part, tail = "", text + rng.choice(["", " ", "\n", ". ", ", ", " + ", " = "]), ""
    else:
        start = rng.randint(0, len(text))
        end = start + rng.choice([1, 1, 2, 3, 4, 8, 16])
        head, part, tail = text[:start], text[start:end], text[end:]
    length = rng.choice([2_000, 20_000, limits.TEXT_CHARS - len(text)])
    return head + part * (length // max(1, len(part))) + tail


def next_case(rng):
    """A text, and the statuses that its claims must have, if they are known."""
    if rng.random() < 0.2:
        expression, value = equation(rng)
        error = rng.choice([0, 1])
        return f"{expression} = {value + error}", {"REFUTED", "REFUSED"} if error else {"VERIFIED"}
    return rng.choices([soup, mutated, renumbered, stretched], [30, 40, 28, 2])[0](rng), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, deadline = random.Random(options.seed), time.monotonic() + options.seconds
    inputs, failures, slowest = 0, 0, 0.0
    while time.monotonic() < deadline:
        text, allowed = next_case(rng)
        inputs += 1
        try:
            began = time.process_time()
            certificate = certify(text)
            seconds = time.process_time() - began
            slowest = max(slowest, seconds)
            assert seconds <= SLOW_SECONDS, f"{seconds:.2f} s"
            assert_consistent(text, certificate)
            assert allowed is None or [claim["status"] in allowed for claim in certificate["claims"]] == [True]
        except Exception:
            failures += 1
            print(f"Input {inputs}, {len(text)} characters: {text[:200]!a} … {text[200:][-60:]!a}")
            print(traceback.format_exc(limit=-2)[-600:], flush=True)
    print(json.dumps({"inputs": inputs, "failures": failures, "slowest_cpu_s": round(slowest, 3)}))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
