"""Which branches a command would push to, delete or move."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.git import Git
from keelwatch.gates.shell.runs import Run
from keelwatch.gates.shell.syntax import UnclearError


def branches_changed_by(runs: Iterable[Run]) -> Iterator[str]:
    """Names or globs. Raises UnclearError."""
    switched: list[str] = []
    for git in (Git(run) for run in runs if run.name == "git"):
        options, operands = git.options, git.options.operands
        named: list[str] = []
        if git.command == "push" and not git.is_dry_run:
            named = _pushed(git, switched)
        elif git.command == "branch" and options.has("-d -D --delete -m -M --move -C"):
            named = operands
        elif git.command == "update-ref" or (git.command == "branch" and options.has("-f --force")):
            named = operands[:1]
        elif git.command in ("checkout", "switch") and not options.after_dashes:
            named = options.values("-B -C --force-create")
            made = named or options.values("-b -c --create --orphan")
            # A checkout of an existing name may be of a file, or fail, so the branch before it still counts.
            switched = made or [*(switched or ["HEAD"]), *(marks.GIVEN if o == "-" else o for o in operands[:1])]
        for name in named:
            if not marks.is_known(name):
                raise UnclearError("a branch's name comes from a variable or another program's output")
            yield (_current(git.cwd) if name == "HEAD" else name).removeprefix("refs/").removeprefix("heads/")


def _pushed(git: Git, switched: list[str]) -> list[str]:
    options = git.options
    refspecs = options.operands[1:] + [value for key, value in git.settings.items() if key.endswith(".push")]
    if options.has("--all --branches --mirror") or ":" in refspecs or "push.default" in git.settings:
        return ["*"]
    targets = [refspec.removeprefix("+").rpartition(":")[2] for refspec in refspecs]
    targets = targets or ([] if options.has("--tags") else ["HEAD"])
    return [name for target in targets for name in ((switched or ["HEAD"]) if target in ("HEAD", "@") else [target])]


def _current(cwd: str) -> str:
    start = Path(cwd).expanduser().absolute()
    for folder in (start, *start.parents) if marks.is_known(cwd) else ():
        home = folder / ".git"
        if home.is_file():
            home = folder / home.read_text().removeprefix("gitdir:").strip()
        if (home / "HEAD").is_file():
            return (home / "HEAD").read_text().removeprefix("ref:").strip()
    raise UnclearError("it pushes the current branch, which is not known. Name the branch")
