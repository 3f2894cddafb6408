"""Commands come down to the programs and arguments that bash would start."""

import shlex

import pytest
import tree_sitter
import tree_sitter_bash
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.syntax import UnclearError
from keelwatch.gates.shell.walk import runs_of
from tests.support.data import public_rows


def started(command):
    return [[run.program, *run.args] for run in runs_of(command) if run.program]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (r"""a 'b c' "d\"\e" f\ g $'\t\x41' "" """, [["a", "b c", 'd"\\e', "f g", "\tA", ""]]),
        ("a x{1,2{3,4}}y {c..a} '{p,q}' {}", [["a", "x1y", "x23y", "x24y", "c", "b", "a", "{p,q}", "{}"]]),
        ("x='1  2'; e=; a $x \"$x\" $e p$x", [["a", "1", "2", "1  2", "p1", "2"]]),
        ("x=(1 '2 3'); a \"${x[@]}\" $x", [["a", "1", "2 3", "1"]]),
        ("a $y/b ${y:-c d}", [["a", f"{marks.GIVEN}/b", "c", "d"]]),
        ("a >f b 2>&1 c#d #e", [["a", "b", "c#d"]]),
        ("a | b | c\nd 2>&1 | e", [["a"], ["b"], ["c"], ["d"], ["e"]]),
        ("a\n\\b c", [["a"], ["b", "c"]]),
        ("a <<E b\nE \n c\nE\nd", [["a", "b"], ["d"]]),
        ("x=1; t && x=2; a $x", [["t"], ["a", "1"], ["a", "2"]]),
        ("\ufeffa b\r\nc\r\n", [["a", "b"], ["c"]]),
    ],
)
def test_words_are_expanded_as_bash_does(command, expected):
    assert started(command) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(" \n\t'\"`\\(){},;&|<>$#=*~aé")))
def test_quoted_arguments_come_back_unchanged(words):
    assert started(shlex.join(["echo", *words])) == [["echo", *words]]


def test_every_program_that_another_parser_sees_in_real_commands_is_found():
    language = tree_sitter.Language(tree_sitter_bash.language())
    parser, query = tree_sitter.Parser(language), tree_sitter.Query(language, "(command_name (word) @name)")
    compared, missed = 0, []
    for command in (row["command"] for row in public_rows("nl2bash")[::6]):
        root = parser.parse(command.encode()).root_node
        try:
            ours = {words[0] for words in started(command)}
        except UnclearError:
            continue
        if not root.has_error:
            theirs = {node.text.decode() for node in tree_sitter.QueryCursor(query).captures(root).get("name", ())}
            # To it, `time` is a program, and an escaped blank is a blank.
            if "\\ " not in command and {name for name in theirs if "\\" not in name} - {"time"} - ours:
                missed.append(command)
            compared += 1
    assert compared > 2_000
    assert missed == []
