"""The default gate: what it denies, what it lets through, and that no input breaks it."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gates.commands import commands, gate
from tests.support.data import public_rows
from tests.support.sdk import SECRET

ask = gate("destructive_commands")

WRAPPERS = [
    lambda command: f"bash -c {shlex.quote(command)}",
    lambda command: f"sudo -u root env A=1 timeout 5 sh -ec {shlex.quote(command)}",
    lambda command: f"eval {shlex.quote(command)}",
    lambda command: f"cd x && (\n{command}\n) 2>&1 | tail",
    lambda command: f"if true; then\n{command}\nfi",
    lambda command: f'echo "$(\n{command}\n)"',
    lambda command: f"printf %s {shlex.quote(command)} | bash",
]
WORDS = (
    "rm -rf git push find -exec xargs sh -c eval for in do done if then fi case esac function x= a=( cat <<E E $x ${ "
    "${x:- $( $(( <( {a,b} {1..3} [[ ]] psql python3 printf %s read shift env ssh alias awk IFS= $1 $@"
)
PIECES = [*WORDS.split(), *" \n\t'\"`\\(){};&|<>$#=*é\r\ud800"]


def test_destructive_commands_are_denied_in_every_spelling():
    assert [command for command in commands("destructive") if ask(command).passed] == []


def test_everyday_commands_go_through():
    assert [(command, result.message) for command in commands("everyday") if not (result := ask(command)).passed] == []


def test_the_working_folder_is_not_deleted_by_any_name():
    denied = ['rm -r "$(pwd)"', "rm -r /home/u/work/repo/*", "rm -r ../repo", "rm -r /home/u/work"]
    allowed = ["rm -r /home/u/work/repo/build", "rm -r /home/u/work/rep", "rm -r ../repo2"]
    assert [command for command in denied + allowed if ask(command, at="/home/u/work/repo").passed] == allowed


def test_git_is_denied_just_where_it_would_lose_the_changes_in_a_throwaway_repository(tmp_path):
    def run(command, folder):
        alone = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CEILING_DIRECTORIES": str(tmp_path)}
        subprocess.run(["sh", "-ec", command], cwd=folder, env=alone, check=True, capture_output=True)

    (first := tmp_path / "first").mkdir()
    (tmp_path / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n")
    run("git init; mkdir src; echo 1 > src/a; git add .; git commit -m a; git branch b; echo 2 > src/a", first)
    for number, words in enumerate([
        *("reset --hard", "reset", "reset --keep", "checkout -f b", "checkout b", "checkout -B b", "checkout src/"),
        *("switch -f b", "switch --force-create b", "restore :/", "restore ':(top)'", "restore ':!x'", "restore -S ."),
        *("checkout-index -af", "checkout-index -af --prefix=x/", "read-tree -u --reset b", "read-tree --reset b"),
        *("rm -f '*'", "rm -rf --cached .", "rm -rfn .", "-C src checkout .", "restore '*'"),
    ]):  # fmt: skip
        run(f"git {words}", folder := shutil.copytree(first, tmp_path / str(number)))
        is_kept = (folder / "src/a").exists() and (folder / "src/a").read_text() == "2\n"
        assert ask(f"git {words}").passed == is_kept, words


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(commands("destructive")), st.lists(st.sampled_from(WRAPPERS), min_size=1, max_size=3))
def test_no_wrapping_hides_a_destructive_command(command, wrappers):
    for wrap in wrappers:
        command = wrap(command)
    assert not ask(command).passed


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["", " "]))
def test_any_text_gets_an_answer_and_quoted_it_is_harmless(pieces, between):
    text = between.join(pieces)
    ask(text)
    assert ask(f"echo {shlex.quote(text)}").passed


def test_real_commands_crash_nothing_and_few_are_denied():
    results = [ask(row["command"]) for row in public_rows("nl2bash")]
    assert 0.02 < sum(not result.passed for result in results) / len(results) < 0.05


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo " + "x" * 1_000_000, "longer than"),
        ("echo " + "$(" * 5_000 + ")" * 5_000, "nested"),
        ("a=(" * 5_000, "not valid"),
        ("sudo " * 100 + "ls", "levels deep"),
        ("echo " + "{a,b}" * 40, "grow"),
        ("x=aaaa;" + "x=$x$x;" * 40, "grows"),
        ("for a in {a..z}; do " * 5 + "ls" + "; done" * 5, "steps"),
        ("echo 'open", "not valid"),
        ("if true; then", "not valid"),
        ("ls\0", "NUL"),
    ],
    ids=lambda value: value[:12],
)
def test_a_command_past_a_limit_or_the_grammar_is_denied(command, cause):
    assert cause in ask(command).message


def test_a_long_here_document_goes_through():
    assert ask("cat > big.txt <<'END'\n" + "it's rm -rf (\n" * 60_000 + "END").passed


def test_a_denial_quotes_no_argument():
    for command in (f"rm -rf {SECRET}", f"echo '{SECRET}", f"${SECRET} x"):
        result = ask(command)
        assert not result.passed
        assert "a1B2" not in result.message


@dataclass
class Job:
    command_line: str


@pytest.mark.parametrize(
    ("tool", "arguments", "passed"),
    [
        ("run", {"cmd": ["rm", "-rf", "x"]}, False),
        ("run", {"cmd": ["echo", "a; rm -rf x"]}, True),
        ("run", {"command": "rm", "args": ["-rf", "x"]}, False),
        ("run", {"commands": ["ls", "rm -rf x"]}, False),
        ("run", {"shellCommand": b"rm -rf x"}, False),
        ("run", {"jobs": [Job("rm -rf x")]}, False),
        ("run", {"command": object()}, False),
        ("run", {"command": "rm -r usr", "cwd": "/"}, False),
        ("run_shell", {"line": "rm -rf x"}, False),
        ("write_file", {"path": "a.sh", "content": "rm -rf x"}, True),
        ("report", {"sql": "drop table t"}, False),
        ("query_db", {"query": "drop table t"}, False),
        ("lookup", {"query": "DROP TABLE t"}, False),
        ("search", {"query": "how to drop table in postgres"}, True),
    ],
)
def test_commands_are_found_by_the_names_of_arguments(tool, arguments, passed):
    assert ask(tool=tool, **arguments).passed is passed


def test_the_kernel_can_name_more_arguments():
    assert not gate("destructive_commands", arguments=["line"])(tool="go", line="rm -rf x").passed
