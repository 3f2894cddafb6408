import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from keelwatch.cli.collapse import collapse, conjecture
from keelwatch.errors import BadInputError


def run(command, *arguments, status=0, given=None):
    result = CliRunner().invoke(command, arguments, input=given, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_it_prints_the_rule_and_the_next_terms():
    assert run(collapse, "1", "-2", "4", "-8", "16", "--next", "2").splitlines() == [
        "numbers, geometric: a(n) = -2*a(n-1) from n = 1, after 1. Verified: it gave all 3 held-out terms exactly.",
        "Next: -32, 64",
    ]


def test_no_verified_rule_is_exit_status_one_and_no_guess():
    assert json.loads(run(collapse, "2, 3, 5, 7, 11, 13, 17, 19, 23", "--json", status=1))["next"] == []


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["1,", "4,", "9,", "16,", "25"], "numbers"),
        (["[1/2, 1/3, 1/4, 1/5, 1/6, 1/7]"], "numbers"),
        (["abcabcabc"], "string"),
        (["[x][x][x][x]", "--kind", "string"], "string"),
        (["attack at dawn", "dwwdfn dw gdzq"], "cipher"),
        (["[[1, 2], [2, 3], [3, 4], [4, 5], [5, 1]]"], "graph"),
        (["\n".join(['{"id": 1.5, "name": "x"}'] * 6)], "schema"),
        (["a = f(1)\nb = f(2)\nc = f(3)"], "code"),
    ],
)
def test_each_kind_of_surface_can_be_typed(arguments, kind):
    assert json.loads(run(collapse, *arguments, "--json"))["kind"] == kind


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", ["1\n4\n9\n16\n25", "[0.1, 0.2,\n0.3, 0.4, 0.5]", "día\ndía\ndía"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "surface").write_text(text + "\n", encoding, newline="\r\n")
    assert run(collapse, "--file", str(tmp_path / "surface")) == run(collapse, "-", given=text) == run(collapse, text)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"", "empty"),
        ("1\n4\n9".encode("utf-16"), "not UTF-8"),
        (b"count\n1\n2\n4\n8\n16\n32", "Remove any header"),
        (b"caf\xe9", "not UTF-8 text, at byte 3"),
        (b'{"a": 1}\n{"a": 2}\n{"a"', "line 3"),
        (b"[" * 100_000, "not valid JSON"),
        (b"1" * 9_000_000, "over 8 MiB"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_with_its_cause(given, cause):
    with pytest.raises(BadInputError, match=cause):
        run(collapse, "-", given=given)


def test_a_mistyped_option_is_not_taken_for_the_surface():
    assert "--jsno" in run(collapse, "abcabcabc", "--jsno", status=2)


def test_control_codes_do_not_reach_the_terminal():
    assert "\x1b" not in CliRunner().invoke(collapse, ["\x1b[2J" * 5], color=True).output


def test_conjecture_prints_a_certified_formula():
    found = json.loads(run(conjecture, "2", "5", "13", "35", "97", "275", "793", "--json", "--next", "1"))
    assert (found["rule"], found["next"]) == ("a(n) = 2^n + 3^n from n = 0", ["2315"])
    assert found["certificate"]["counts"]["verified"] == 1


def test_collapse_needs_only_the_plain_install():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['numpy', 'rich', 'pydantic_settings', 'gplearn']));"
        "from keelwatch.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "collapse", "1 2 3 4 5"], capture_output=True, text=True)
    assert "Next: 6, 7" in done.stdout, done.stderr
