"""Random equations whose value is known without the parser, and what must hold of any certificate."""

import hashlib
import json
from fractions import Fraction

SUM, PRODUCT, ATOM = range(3)


def equation(rng):
    """A calculation, written with only the brackets that it needs, and its value."""
    text, value, _ = _operation(rng, rng.randint(0, 3))
    return text, value


def _operand(rng, depth):
    if depth and rng.random() < 0.7:
        return _operation(rng, depth - 1)
    n = rng.choice([rng.randint(2, 12), rng.randint(2, 99_999)])
    forms = [(str(n), n), (f"{n:,}", n), (f"(-{n})", -n), (f"{n}^2", n * n), (f"\\frac{{{n}}}{{7}}", Fraction(n, 7))]
    text, value = rng.choice(forms)
    return text, Fraction(value), ATOM


def _operation(rng, depth):
    (left, a, left_rank), (right, b, right_rank) = _operand(rng, depth), _operand(rng, depth)
    options = [(["+"], a + b, SUM), (["-", "−"], a - b, SUM), (["*", "×", "x", "\\times", "\\cdot"], a * b, PRODUCT)]
    signs, value, rank = rng.choice([*options, (["/", "÷", "\\div"], a / b, PRODUCT)] if b else options)
    left, right = f"({left})" if left_rank < rank else left, f"({right})" if right_rank <= rank else right
    return f"{left} {rng.choice(signs)} {right}", value, rank


def assert_consistent(text, certificate):
    fields = json.loads(json.dumps(certificate))
    attestation = fields.pop("attestation")
    attested = text + json.dumps(fields, sort_keys=True, separators=(",", ":"))
    assert attestation == hashlib.sha256(attested.encode("utf-8", "surrogatepass")).hexdigest()
    statuses = [claim["status"].lower() for claim in fields["claims"]]
    counted = {status: statuses.count(status) for status in ("verified", "refuted", "refused")}
    assert fields["counts"] == {"checkable": len(statuses), **counted}
    assert 0 <= fields["coverage"] <= 1
    for claim in fields["claims"]:
        assert claim["text"] == text[slice(*claim["span"])] != ""
        assert 0 < len(claim["reason"]) < 200
