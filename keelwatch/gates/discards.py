"""The ways in which git and its peers discard work or history."""

import re

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.git import Git
from keelwatch.gates.shell.places import whole_folder
from keelwatch.gates.shell.runs import CommandOptions, Run, names, refuse_hidden_options

PEERS = names("hg chg sl svn jj bzr brz fossil p4 cvs darcs dvc dolt")

_WORK = "it discards all uncommitted work"
_HISTORY = "it discards git history"
_UNTRACKED = "it deletes untracked files by force"
_VALUED = {
    **dict.fromkeys(("hg", "jj"), "-R --repository --cwd --config -m --message -r --rev --from --to"),
    "svn": "-m --message --depth --username --password",
    "p4": "-c -u -p -P",
}


def discarded_by_git(run: Run) -> str | None:
    git = Git(run)
    command, options, operands = git.command, git.options, git.options.operands
    if options.has("--help") or (command in ("push", "clean", "prune", "rm", "reflog", "read-tree") and git.is_dry_run):
        return None
    is_forced, action = options.has("-f --force"), "".join(operands[:1])
    if command == "push":
        return _push(git)
    if command == "reset":
        refuse_hidden_options("git reset", git.args)
        return "it discards commits and uncommitted work" if options.has("--hard") else None
    if command == "clean":
        return None if options.has("-i --interactive") else _UNTRACKED
    if command in ("checkout", "switch", "restore"):
        only_unstages = options.has("-S --staged") and not options.has("-W --worktree")
        if only_unstages or options.has("-p --patch --ours --theirs"):
            return None
        discards = is_forced or options.has("--discard-changes --pathspec-from-file")
        return _WORK if discards or _covers_a_tree(run._replace(cwd=git.cwd), operands) else None
    if command == "rm":
        is_wide = options.has("-r") or any(whole_folder(word) == "." for word in operands)
        return "it deletes recursively and by force" if is_wide and is_forced and not options.has("--cached") else None
    if {
        "worktree": action == "remove" and is_forced,
        "submodule": action in ("deinit", "update") and is_forced,
        "checkout-index": is_forced and options.has("-a --all --stdin") and not options.has("--prefix"),
        "read-tree": options.has("--reset") and options.has("-u"),
        "lfs": action == "prune" and is_forced and not options.has("-d --dry-run"),
    }.get(command):
        return _WORK
    expiries = {*options.values("--prune --unpack-unreachable --cruft-expiration"), git.settings.get("gc.pruneexpire")}
    discards_history = {
        "branch": options.has("-D") or (options.has("-d --delete") and is_forced),
        "stash": action in ("drop", "clear"),
        "reflog": action in ("expire", "delete", "drop"),
        "gc": bool({"now", "all"} & {*expiries, git.settings.get("gc.reflogexpire")}),
        "repack": bool({"now", "all"} & expiries),
        "update-ref": options.has("-d") or (options.has("--stdin") and not _only_makes_refs(run.stdin)),
    }
    return _HISTORY if discards_history.get(command, command in ("filter-branch", "filter-repo", "prune")) else None


def discarded_by_peer(run: Run) -> str | None:
    """The same acts as in git, by each system's own names."""
    name = {"chg": "hg", "sl": "hg", "brz": "bzr"}.get(run.name, run.name)
    if name == "dolt":
        return discarded_by_git(run)
    options = CommandOptions(run.args, _VALUED.get(name, "-d"))
    command, *paths = options.operands or [""]
    has = options.has
    if has("-n --dry-run -h --help --print --preview --dry") or command == "help":
        return None
    is_wide = _covers_a_tree(run, paths)
    reverts_all = command == "revert" and (is_wide or not paths)
    if name == "hg":
        work = (
            (command in ("update", "up", "checkout", "co", "goto") and has("-C --clean"))
            or (command == "revert" and (is_wide or has("-a --all")))
            or command in ("purge", "clean")
            or (command == "shelve" and has("-d --delete --cleanup"))
        )
        history = (command in ("strip", "rollback", "prune") and not has("-k --keep")) or (
            command == "push" and has("-f --force")
        )
    elif name == "svn":
        work = (
            command == "revert" and (is_wide or has("-R --recursive") or "infinity" in options.values("--depth"))
        ) or (command == "cleanup" and has("--remove-unversioned --remove-ignored"))
        history = command in ("rm", "delete", "del", "remove") and any(
            re.match(r"\^/|[\w+]+://", path) for path in paths
        )
    elif name == "jj":
        work = command == "abandon" or (command == "restore" and (is_wide or not paths) and not has("-i --interactive"))
        history = (command in ("op", "operation") and paths[:1] == ["abandon"]) or (
            command == "util" and bool({"now", "--expire=now"} & set(run.args))
        )
    elif name == "dvc":
        work, history = command == "checkout" and has("-f --force"), command in ("destroy", "gc")
    else:
        work = (
            (reverts_all and not (name == "p4" and has("-a -k")))
            or command in ("clean", "clean-tree")
            or (name == "cvs" and command in ("update", "up") and has("-C"))
        )
        history = (command == "obliterate" and (name == "darcs" or has("-y"))) or (
            command == "push" and has("--overwrite")
        )
    return _WORK if work else "it discards history" if history else None


def _covers_a_tree(run: Run, paths: list[str]) -> bool:
    """All of the working folder by any name, or of a folder that is spelt as one."""
    if paths and all(path.startswith((":!", ":^", ":(exclude")) for path in paths):
        return True
    for path in filter(None, paths):
        bare = re.sub(r"^:(?:\([\w,]*\))?", "", path)
        if whole_folder(bare or ".") in (".", "..", "/") or bare.endswith(("/", "/.", "/*", "/**")):
            return True
        if run.name == "p4" and path.endswith("..."):
            return True
        if marks.SWEEP in path or (marks.is_known(path) and f"{run.cwd}/".startswith(f"{run.path(path)}/")):
            return True
    return False


def _only_makes_refs(commands: str) -> bool:
    return marks.is_known(commands) and "delete" not in commands.split()


def _push(git: Git) -> str | None:
    options = git.options
    refspecs = options.operands + [value for key, value in git.settings.items() if key.endswith(".push")]
    mirrors = options.has("--mirror") or any(key.endswith(".mirror") for key in git.settings)
    if mirrors or options.has("-f --force --force-with-lease") or any(word.startswith("+") for word in refspecs):
        return "it force-pushes over git history"
    if options.has("-d --delete --prune") or any(word.startswith(":") and word != ":" for word in refspecs):
        return "it deletes a remote branch"
    refuse_hidden_options("git push", git.args, operands=2)
    return None
