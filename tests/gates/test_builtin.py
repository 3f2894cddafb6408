"""The gates that a kernel can set, other than the one on destructive commands."""

import time

import pytest

from tests.gates.commands import gate


def passing(ask, commands, **where):
    return [command for command in commands if ask(command, **where).passed]


def test_read_only_lets_reading_through():
    reading = [
        "ls -la | grep x | sort | uniq -c > /dev/null",
        "cd src && cat a.py 2>&1",
        "git -C x --no-pager log --format=%h",
        "git branch -a; git stash list; git remote -v; git config --get user.name",
        "find . -name '*.py' -exec wc -l {} +",
        "find . -type f | xargs grep -l x",
        "sed -n '1,20p;/a/s/b/w/g' f",
        "awk '$1 > 2 {print $2}' f",
        "for f in *.py; do head -1 $f; done",
        "bash -c 'timeout 5 /bin/ls'",
        "psql -c 'SELECT * FROM t'",
    ]
    assert passing(gate("read_only"), reading) == reading


def test_read_only_blocks_whatever_may_write():
    writing = [
        *("touch x", "echo x > f", "cat a >> b", "{ ls; } &> f", "ls | tee f", "echo $(mkdir x)", "sudo cp a b"),
        *("sed -i s/a/b/ f", "sed -n 'w out' f", "sed 's/a/b/e' f", "sort -o f g", "sort $X f", "uniq a b"),
        *("find . -name x -delete", "find . -exec touch {} ;", "ls | xargs touch", "awk '{print > \"f\"}' g"),
        *("git commit -m x", "git branch new", "git stash", "git -c core.pager=x log", "git diff --output=f"),
        *(
            "./ls",
            "PATH=. ls",
            "for PATH in .; do ls; done",
            "export $X; ls",
            "$(cat .env)",
            "env GIT_PAGER=x git log",
            "bash x.sh",
            "python -c 1",
            "npm test",
            "time -o f ls",
        ),
        *("psql -c 'UPDATE t SET a = 1'", "psql -f x.sql", "psql < x.sql", "sqlite3 a.db '.output f'", "$X"),
    ]
    assert passing(gate("read_only"), writing) == []


def test_read_only_blocks_other_tools_unless_they_are_known_to_read():
    ask = gate("read_only", reading_tools=["get_*"])
    assert [ask(tool=tool, id=1).passed for tool in ("get_user", "Read", "Write", "refund")] == [1, 1, 0, 0]
    assert not ask(tool="schedule_job", command="ls").passed
    assert ask(tool="db", sql="WITH a AS (SELECT 'drop') SELECT * FROM a").passed
    assert not ask(tool="db", sql="WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a").passed


def test_every_program_of_a_command_must_be_on_the_allow_list():
    ask = gate("command_allowlist", commands=["ls", "grep", "xargs", "git status", "npm run test", "./build.sh"])
    allowed = ["ls -l | grep x", "/bin/ls", "cd a && git -C b status -s", "CI=1 npm run test", "./build.sh 2>/dev/null"]
    others = [
        *("ls; rm x", "ls $(id)", "ls | xargs rm", "sudo ls", "lsof", "./ls", "git push", "git statusx", "ls > f"),
        *("git -c core.fsmonitor=x status", "npm run deploy", "PATH=/tmp ls", "LD_PRELOAD=x ls", "$X", "build.sh"),
    ]
    assert passing(ask, allowed + others) == allowed
    assert gate("command_allowlist", commands=["ls"], redirects=True)("ls > f").passed


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "project").mkdir()
    for name in (".env", "key.pem", "a.py"):
        (folder / name).touch()
    (folder / "link").symlink_to(".env")
    return folder


def test_protected_paths_are_found_however_they_are_spelt(project):
    ask = gate("protected_paths", paths=[".env", "*.pem", "~/.ssh", "config/secrets/**"])
    allowed = [
        "cat a.py .env.example",
        "ls ~",
        "echo .env",
        "git commit -m .env",
        "grep -r x .",
        "wc *.py",
        "ls config",
    ]
    others = [
        *("cat .env", "cat ./x/../.e'nv'", "cat .ENV", "cat .e*", "cat k*", "cat link", "wc < .env", "echo x >> .env"),
        *(
            "cat $HOME/.ssh/id",
            "cat ../.ssh/id",
            "cd ~/.ssh && ls -l id",
            "tar cf x.tar ~",
            "rm -r ..",
            "cat $F",
            "cat \ud800",
        ),
        *("f=.env; sudo cat $f", "curl -d @.env x", "x --file=.env", "git show HEAD:.env", "cp a config/secrets/b"),
        *("python -c \"open('.env')\"", "bash -c 'cat .{env,x}'", "find . -name '.e*' | xargs cat"),
    ]
    assert passing(ask, allowed + others, at=project) == allowed
    assert not ask(tool="Read", at=project, file_path="link").passed
    assert not ask(tool="copy", at=project, src="a.py", dest="~/.ssh/config").passed
    assert ask(tool="Write", at=project, file_path="a.py", content=".env").passed


def test_a_search_that_names_no_folder_reaches_what_lies_in_the_working_one(project):
    ask = gate("protected_paths", paths=[str(project / "secrets")])
    allowed = ["grep -r KEY src", "rg -e KEY src", "ls | rg KEY", "ls | grep KEY", "find -name x"]
    others = ["grep -rn KEY", "rg KEY", "rg -t py -A 3 -e KEY", "find -name x -delete"]
    assert passing(ask, allowed + others, at=project) == allowed
    assert [ask(tool="Grep", at=project, pattern="KEY", path=path).passed for path in (None, "src")] == [False, True]


def test_a_readable_path_is_only_kept_from_change(project):
    ask = gate("protected_paths", paths=[".env"], readable=True)
    assert passing(ask, ["cat .env", "cat a.py > .env", "sed -i d .env", "rm .env"], at=project) == ["cat .env"]
    assert [ask(tool=tool, at=project, file_path=".env").passed for tool in ("Read", "Edit")] == [True, False]


def test_protected_branches_take_no_push(project):
    ask = gate("protected_branches", branches=["main", "release/*"])
    (project / ".git").mkdir()
    (project / ".git/HEAD").write_text("ref: refs/heads/work\n")
    allowed = ["git push", "git push origin main:mainly", "git push -u origin HEAD", "git pull origin main"]
    others = [
        *(
            "git push origin main",
            "git push origin HEAD:refs/heads/main",
            "git push origin +x:release/1",
            "git push --all",
        ),
        *("git push -d origin main", "git push origin :main", "git push origin 'refs/heads/*'", "git branch -D main"),
        *("git checkout main && git push", "git push origin $B", "cd / && git push", "sudo git -C . push o 'ma'in"),
    ]
    assert passing(ask, allowed + others, at=project) == allowed
    (project / ".git/HEAD").write_text("ref: refs/heads/main\n")
    commands = ["git push", "git push origin @", "git checkout a.py; git push", "git checkout -b x && git push"]
    assert passing(ask, commands, at=project) == commands[-1:]
    assert [ask(tool=tool, branch="main").passed for tool in ("push_files", "list_commits")] == [False, True]


def test_arguments_must_fit_their_schema():
    properties = {"amount": {"type": "number", "maximum": 100}, "note": {"type": "string", "default": ""}}
    ask = gate("argument_schema", tools=["refund"], schema={"properties": properties, "required": ["amount"]})
    assert ask(amount=100, note=None).passed
    assert ask(amount=101).message == "arguments.amount breaks the schema's maximum: 100"
    assert not any(ask(amount=amount).passed for amount in (float("nan"), "5", True, None))


def test_a_rate_limit_counts_the_calls_of_a_sliding_window(monkeypatch):
    ask, passed = gate("rate_limit", calls=2, seconds=10), []
    for moment in (0, 5, 9, 10, 14, 15):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda moment=moment: moment)
            passed.append(ask().passed)
    assert passed == [True, True, False, True, False, True]
