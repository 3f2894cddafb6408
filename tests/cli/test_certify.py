import json

import pytest
from click.testing import CliRunner

from keelwatch import certify
from keelwatch.cli import keelwatch
from keelwatch.errors import BadInputError


def run(*arguments, stdin=None):
    return CliRunner().invoke(keelwatch, ["certify", *arguments], input=stdin)


def test_each_claim_is_shown_with_its_reason():
    result = run("15% of 80 is 12, and 1,011 is prime.")
    assert result.exit_code == 0
    assert result.output.splitlines() == [
        "VERIFIED  15% of 80 is 12  (exact)",
        "REFUTED   1,011 is prime  (it is divisible by 3)",
        "1 verified, 1 refuted, 0 refused.",
    ]


@pytest.mark.parametrize(
    ("text", "status"), [("2 + 2 = 4", 0), ("-2 + 2 = 0", 0), ("Hello.", 0), ("2 + 2 = 5", 1), ("9^9^9 = 1", 1)]
)
def test_the_gate_fails_on_a_refuted_claim_and_on_an_unchecked_one(text, status):
    assert run(text, "--gate").exit_code == status
    result = run("-", "--json", "--gate", stdin=text)
    assert result.exit_code == status and json.loads(result.output) == certify(text)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_other_line_ends_and_a_byte_order_mark_give_the_same_verdicts(newline):
    text = "1 + 1 = 2\n- 2 × 3 + 1\n= 8\n"
    assert run("-", stdin=text.replace("\n", newline).encode("utf-8-sig")).output == run(text).output


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_and_does_not_pass_the_gate(encoding):
    error = run("-", "--gate", stdin="2 × 2 = 5".encode(encoding)).exception
    assert isinstance(error, BadInputError) and "UTF-8" in str(error)


def test_the_name_of_a_file_or_a_misspelt_option_does_not_pass_the_gate(tmp_path):
    (tmp_path / "answer.md").write_text("2 + 2 = 5")
    assert "certify - < FILE" in str(run(str(tmp_path / "answer.md"), "--gate").exception)
    assert run("--gaet", "--gate").exit_code == run("2 + 2 = 5", "--gaet").exit_code == 2


def test_control_codes_in_a_claim_do_not_reach_the_terminal():
    assert "2 + \\x1b 2 = 4" in run("2 + \x1b 2 = 4").output
