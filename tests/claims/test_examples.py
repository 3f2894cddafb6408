from pathlib import Path

import pytest

from keelwatch import certify

ALLOWED = {
    "verified": [{"VERIFIED"}],
    "refuted": [{"REFUTED"}],
    "undecided": [set(), {"REFUSED"}],
    "not refuted": [set(), {"REFUSED"}, {"VERIFIED"}, {"VERIFIED", "REFUSED"}],
}


def sections():
    found = {}
    for block in (Path(__file__).parent / "examples.txt").read_text(encoding="utf-8").strip().split("\n\n")[1:]:
        heading, *lines = block.split("\n")
        found[heading] = [line.replace("⏎", "\n") for line in lines]
    return found


SECTIONS = sections()
FORMS = {
    "alone": lambda text: text,
    "in an answer": lambda text: f"Here is the working for all 3 parts.\n\n{text}\n\nLet me know if you need more.",
    "saved on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("heading", SECTIONS)
def test_each_example_gets_its_status(heading, form):
    allowed = ALLOWED[heading[1 : heading.index("]")]]
    found = {text: certify(FORMS[form](text))["claims"] for text in SECTIONS[heading]}
    assert {text: claims for text, claims in found.items() if {c["status"] for c in claims} not in allowed} == {}
