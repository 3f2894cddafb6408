"""Reads the arguments of git."""

import shlex
from collections.abc import Iterator

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.runs import CommandOptions, Run, Script, Start
from keelwatch.gates.shell.syntax import UnclearError

_BEFORE = "-C -c --git-dir --work-tree --namespace --config-env"
_COMMAND_SETTINGS = ("core.pager", "core.editor", "core.sshcommand", "core.fsmonitor", "diff.external")
_VALUED = {
    "push": "-o --push-option --repo --receive-pack --exec",
    "clean": "-e --exclude",
    "checkout": "-b -B --orphan",
    "switch": "-c -C --create --force-create --orphan",
    "restore": "-s --source",
    "branch": "-u --contains --no-contains --points-at --sort --format",
    "rebase": "-x --exec -X -s --onto",
    "stash": "-m --message",
    "update-ref": "-m",
    "commit": "-m -F --message",
}


class Git:
    """A run of git: its subcommand, options, settings and working folder."""

    def __init__(self, run: Run) -> None:
        self.before = CommandOptions(run.args, _BEFORE, in_front=True)
        self.command, *self.args = self.before.operands or [""]
        if not marks.is_known(self.command):
            raise UnclearError("git's subcommand comes from a variable or another program's output")
        self.options = CommandOptions(self.args, _VALUED.get(self.command, ""))
        pairs = (setting.partition("=") for setting in self.before.values("-c"))
        self.settings = {key.lower(): value for key, _, value in pairs}
        for folder in self.before.values("-C"):
            run = run._replace(cwd=run.path(folder))
        self.cwd = run.cwd

    @property
    def is_dry_run(self) -> bool:
        return self.options.has("-n --dry-run") and "--no-dry-run" not in self.args


def launched_by(run: Run) -> Iterator[Start | Script]:
    git = Git(run)
    yield from (Script(text, stdin="") for key, text in git.settings.items() if key in _COMMAND_SETTINGS)
    if (alias := git.settings.get(f"alias.{git.command.lower()}")) is not None:
        yield Script(f"{_expanded(alias)} {shlex.join(git.args)}")
    elif git.command == "config" and (operands := git.options.operands)[1:] and operands[-2].startswith("alias."):
        yield Script(_expanded(operands[-1]))
    elif git.command == "rebase":
        yield from map(Script, git.options.values("-x --exec"))
    elif git.command == "submodule" and "foreach" in git.args:
        yield Script(" ".join(CommandOptions(git.args[git.args.index("foreach") + 1 :], in_front=True).operands))
    elif git.command == "bisect" and git.args[:1] == ["run"]:
        yield Start(git.args[1:])


def _expanded(alias: str) -> str:
    return alias[1:] if alias.startswith("!") else f"git {alias}"
