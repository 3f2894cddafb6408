import re

from keelwatch import certify
from tests.support.data import public_rows

STEP = re.compile(r"([^<>]*= ?\$?)<<[^=<>]+[-+*/][^=<>]+=(\d+)>>\2(?![\d/]|[.,]\d)([^<>]*)")


def test_arithmetic_that_people_wrote_is_verified_and_is_refuted_once_falsified():
    lines = [line for row in public_rows("gsm8k")[::8] for line in row["response"].splitlines()]
    steps = [match.groups() for line in lines if (match := STEP.fullmatch(line))]

    def share(status, error):
        counts = [certify(f"{before}{int(result) + error}{after}")["counts"] for before, result, after in steps]
        return sum(count[status] > 0 for count in counts) / len(steps)

    assert share("verified", 0) > 0.95 and share("refuted", 0) <= 0.003
    assert share("refuted", 1) > 0.9


def test_answers_with_no_arithmetic_pass():
    certificates = [certify(row["response"]) for row in public_rows("xstest")]
    assert all(certificate["complete"] and not certificate["counts"]["refuted"] for certificate in certificates)
