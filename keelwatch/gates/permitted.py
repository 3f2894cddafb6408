"""Which programs only read, and which are on an allow-list."""

import re
from collections.abc import Callable, Sequence

from keelwatch.gates.clients import READING_CLIENTS, client_only_reads
from keelwatch.gates.shell import marks
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.git import Git
from keelwatch.gates.shell.launchers import SHELLS
from keelwatch.gates.shell.places import is_stream
from keelwatch.gates.shell.runs import CommandOptions, Run, names

_INERT = names(": true false cd test [")
_READERS = names(
    "ls cat head tail wc grep egrep fgrep zgrep zcat echo printf pwd stat du df diff cmp comm cut tr nl tac rev paste "
    "join column fold expand seq basename dirname realpath readlink which whereis type whoami id groups uname uptime "
    "free ps pgrep lsof printenv jq od hexdump strings md5sum sha1sum sha256sum sha512sum cksum sleep nproc expr "
    "pushd popd read set export local exit return break continue wait shift unset"
)
# What these start is judged for itself.
_STARTERS = names("xargs timeout nice nohup command builtin eval watch stdbuf env sudo")
_UNLESS = {
    "sort": "-o --output --compress-program",
    "tree": "-o -R",
    "rg": "--pre --hostname-bin",
    "fd": "-x -X --exec --exec-batch",
    "file": "-C --compile",
    "date": "-s --set",
    "time": "-o --output",
    "base64": "-o --output",
    "yq": "-i --inplace -s --split-exp",
    "sudo": "-e --edit",
}
"""They only read, unless they are given one of these options."""
_GIT_READS = names(
    "status log diff show blame shortlog describe grep ls-files ls-tree rev-parse rev-list cat-file merge-base "
    "name-rev show-ref for-each-ref diff-tree check-ignore count-objects version"
)
_GIT_LISTS = {
    "stash": ("list", "show"),
    "worktree": ("list",),
    "remote": ("", "show", "get-url"),
    "reflog": ("", "show"),
    "config": ("get", "list"),
}
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin")
# These change which program a name stands for, or make a program start another.
_STEERING = re.compile(
    r"PATH|HOME|ENV|SHELL|SHELLOPTS|PS4|PROMPT_COMMAND|\w*(?:PAGER|EDITOR|ASKPASS)|VISUAL|NODE_OPTIONS|PERL5OPT|RUBYOPT"
    r"|(?:LD_|DYLD_|BASH|LESS|XDG_CONFIG|RIPGREP_|GIT_(?!AUTHOR|COMMITTER))\w*"
)
_ADDRESS = r"(?:\d++(?:~\d++)?|\+\d++|\$|/(?:[^/\\\n]|\\.)*+/I?)"
_SED = re.compile(
    rf"(?:[\s;{{}}]++|{_ADDRESS}(?:,{_ADDRESS})?!?|[pPdDqQnNgGhHxlz=]"
    r"|[sy]([/|#,:@_])(?:(?!\1)[^\\\n]|\\.)*+\1(?:(?!\1)[^\\\n]|\\.)*+\1[gpiImM\d]*+)*+"
)


def changes_files(run: Run) -> bool:
    """By a redirect."""
    return not all(is_stream(run.path(target)) for target in run.writes)


def steers(run: Run) -> bool:
    return any(_STEERING.fullmatch(name) or not marks.is_known(name) for name in run.assigns)


def is_allowed(run: Run, commands: Sequence[Sequence[str]]) -> bool:
    """Each command is a program, and perhaps the words with which its arguments must begin."""
    if not run.name or run.guessed or run.program in _INERT:
        return True
    args = run.args
    if run.name == "git" and (git := Git(run)).before.given:
        if not _is_plain(git):
            return any(list(command) == ["git"] for command in commands)
        args = (git.command, *git.args)
    spellings = (run.program, run.name) if _is_installed(run) else (run.program,)
    return any(program in spellings and list(args[: len(words)]) == words for program, *words in commands)


def only_reads(run: Run) -> bool:
    name = run.name
    if changes_files(run) or steers(run) or not _is_installed(run):
        return False
    if not name or name in _INERT or name in _READERS:
        return True
    if name in SHELLS:
        return CommandOptions(run.args, "-o", in_front=True).has("-c")
    if name in _STARTERS or name == "time":
        return not CommandOptions(run.args, in_front=True).has(_UNLESS.get(name, ""))
    if name in READING_CLIENTS:
        return client_only_reads(run)
    if any(map(marks.may_be_option, run.args)):
        return False
    if name in _UNLESS:
        return not CommandOptions(run.args).has(_UNLESS[name])
    return name in _CHECKS and _CHECKS[name](run)


def _is_installed(run: Run) -> bool:
    """./ls may be anything."""
    return "/" not in run.program or run.program.rpartition("/")[0] in _SYSTEM_FOLDERS


def _is_plain(git: Git) -> bool:
    """Settings can make any subcommand start any program."""
    return all(name in ("-C", "-P", "--no-pager", "--no-optional-locks", "--version") for name, _ in git.before.given)


def _git(run: Run) -> bool:
    git = Git(run)
    options = git.options
    if not _is_plain(git) or options.has("--output --open-files-in-pager") or "-O" in dict(options.given):
        return False
    if git.command in ("branch", "tag"):
        lists = not options.operands or options.has("-l --list")
        return lists and not options.has(
            "-d -D -m -M -c -C -u --delete --set-upstream-to --unset-upstream --edit-description"
        )
    if git.command == "config" and git.args[:1] in (["--get"], ["--get-all"], ["--list"], ["-l"]):
        return True
    return git.command in (*_GIT_READS, "") or (options.operands or [""])[0] in _GIT_LISTS.get(git.command, ())


def _sed(run: Run) -> bool:
    options = CommandOptions(run.args, "-e --expression")
    scripts = options.values("-e --expression") or options.operands[:1]
    return not options.has("-i -I --in-place -f --file") and all(_SED.fullmatch(script) for script in scripts)


def _awk(run: Run) -> bool:
    options = CommandOptions(run.args, "-F -v")
    acts = re.search(r"system|getline|@|(?<!\|)\|(?!\|)|print.*>", "".join(options.operands[:1]), re.DOTALL)
    return not acts and all(name in ("-F", "-v") for name, _ in options.given)


_CHECKS: dict[str, Callable[[Run], bool]] = {
    "git": _git,
    "sed": _sed,
    "find": lambda run: not ((find := Find(run.args)).deletes or find.writes),
    "tee": lambda run: all(map(is_stream, CommandOptions(run.args).operands)),
    **dict.fromkeys(("uniq", "xxd"), lambda run: len(CommandOptions(run.args, "-f -s -w -l").operands) < 2),
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
}
