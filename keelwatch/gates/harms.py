"""What the gate on destructive commands looks for in each program that a command starts."""

import re
from collections.abc import Callable, Sequence

from keelwatch.gates import sql
from keelwatch.gates.shell import marks
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.git import Git
from keelwatch.gates.shell.launchers import SQL_CLIENTS
from keelwatch.gates.shell.places import is_disk, is_vital, whole_folder
from keelwatch.gates.shell.runs import CommandOptions, Run, names
from keelwatch.gates.shell.syntax import UnclearError

_TREE = "it deletes a whole tree of files"
_DISK = "it overwrites or wipes a disk"
_DATABASE = "it drops a table or a database"
_WORK = "it discards all uncommitted work"
_HISTORY = "it discards git history"
_SERVICE = "it destroys infrastructure or a hosted store"

_FORMATS = re.compile(r"mkfs(?:\..+)?|mke2fs|mkdosfs|mkntfs|mkswap|newfs(?:_.+)?|blkdiscard|(?:lv|vg|pv)remove|nwipe")
_PARTITIONERS = names("fdisk sfdisk cfdisk gdisk sgdisk parted")
_BY_WORD = {
    "diskutil": ("(?:secure)?erase.*|(?:zero|random|partition)disk|reformat|delete(?:volume|container)", _DISK),
    "cryptsetup": ("luksformat|(?:luks)?erase", _DISK),
    "nvme": ("format|sanitize", _DISK),
    "hdparm": ("--security-erase.*|--trim-sector-ranges.*", _DISK),
    "badblocks": (r"-\w*w\w*", _DISK),
    "mdadm": ("--zero-superblock", _DISK),
    "wipefs": (r"-\w*[ao]\w*|--all|--offset.*", _DISK),
    "zfs": ("destroy", _DISK),
    "zpool": ("destroy|labelclear", _DISK),
    "mysqladmin": ("drop", _DATABASE),
    "mariadb-admin": ("drop", _DATABASE),
    "redis-cli": ("flushall|flushdb", _DATABASE),
    "valkey-cli": ("flushall|flushdb", _DATABASE),
    "rails": ("db:(?:drop|reset|purge)(?::.+)?", _DATABASE),
    "rake": ("db:(?:drop|reset|purge)(?::.+)?", _DATABASE),
    "prisma": ("reset|--force-reset", _DATABASE),
    "supabase": ("reset", _DATABASE),
    "remove-item": ("-r(?:ec.*)?", _TREE),
    "rclone": ("purge", _TREE),
    "crontab": ("-r", "it deletes every scheduled job"),
}
"""Programs that do harm if any of their words is one of these."""
_ALWAYS = {
    **dict.fromkeys(names("shred srm wipe"), "it overwrites files or a disk for good"),
    **dict.fromkeys(names("git-filter-repo git-filter-branch bfg"), _HISTORY),
    "rimraf": _TREE,
    "dropdb": _DATABASE,
}
_REPOSITORY = re.compile(r"(?:.*/)?\.git(?:/objects|/refs)?")
_KUBERNETES_STORES = re.compile(r"(?:ns|namespaces?|pvc?|persistentvolume(?:claim)?s?)(?:/.*)?")


def harm_of(run: Run) -> str | None:
    """Raises UnclearError if that depends on something unknown."""
    name = run.name
    if any(is_disk(run.path(target)) for target in run.writes):
        return _DISK
    if not name or run.args in (("--help",), ("--version",), ("-V",)):
        return None
    if name in ("unlink", "truncate") and marks.SWEEP in run.args:
        return _TREE
    if (name == "manage.py" or "manage.py" in run.args[:1]) and {"flush", "reset_db"} & set(run.args):
        return _DATABASE
    if check := _CHECKS.get(name):
        return check(run)
    if name in _BY_WORD:
        pattern, harm = _BY_WORD[name]
        return harm if any(re.fullmatch(pattern, word.lower()) for word in (*run.args, *run.stdin.split())) else None
    if name in SQL_CLIENTS or "dbshell" in run.args:
        return next(filter(None, map(sql.harm_in, sql.sent_by(run))), None)
    if name in _PARTITIONERS:
        options = CommandOptions(run.args)
        only_lists = options.has("-l --list -p --print -d --dump") and name != "sgdisk" and "--delete" not in run.args
        only_lists |= run.args[:1] in (("-p",), ("--print",)) and len(run.args) == 2
        return None if only_lists or options.operands[1:] in (["print"], ["print", "free"]) else _DISK
    return _DISK if _FORMATS.fullmatch(name) and run.args and not run.args[-1].endswith(".img") else _ALWAYS.get(name)


def _refuse_hidden_options(program: str, args: Sequence[str], operands: int = 1) -> None:
    """A variable is taken for an operand, unless that many plain ones follow it. A program's output never is."""
    words = args[: args.index("--")] if "--" in args else args
    plain = sum(word[:1] != "-" and not marks.may_be_option(word) for word in words)
    for word in words:
        if not marks.may_be_option(word):
            plain -= word[:1] != "-"
        elif word[0] != marks.GIVEN or plain >= operands:
            raise UnclearError(f"an option of {program} may come from a variable or another program's output")


def _is_everything(run: Run, word: str) -> bool:
    """A vital folder, or the working folder by any name. Also if it would be so with its variables empty."""
    emptied = re.sub(f"[{marks.GIVEN}{marks.MADE}{marks.DOWNLOAD}]", "", word)
    if re.fullmatch(r"/[^/]+|/(?:etc|boot|s?bin|lib|var/lib|usr/(?:s?bin|lib))/.*", whole_folder(run.path(word))):
        return True
    if marks.is_known(run.cwd) and f"{run.cwd}/".startswith(f"{whole_folder(run.path(word))}/"):
        return True
    return is_vital(run.path(word)) or is_vital(emptied) or set(whole_folder(emptied).split("/")) <= {".", ".."}


def _rm(run: Run) -> str | None:
    options = CommandOptions(run.args)
    recurses = options.has("-r -R --recursive")
    is_forced = options.has("-f --force --no-preserve-root") or "never" in options.values("--interactive")
    if recurses and (is_forced or run.stdin.startswith("y\n")):
        return "it deletes recursively and by force"
    for word in options.operands:
        if marks.SWEEP in word or (word.endswith("*") and is_vital(run.path(word))):
            return _TREE
        if recurses and (_is_everything(run, word) or _REPOSITORY.fullmatch(whole_folder(word))):
            return _TREE
    _refuse_hidden_options("rm", run.args)
    return None


def _find(run: Run) -> str | None:
    find = Find(run.args)
    return _TREE if find.deletes and (find.found == marks.SWEEP or run.path(find.roots[0]) == "/") else None


def _rsync(run: Run) -> str | None:
    *sources, target = CommandOptions(run.args, "-e --exclude --include").operands or [""]
    if not any(word.startswith("--del") for word in run.args) or CommandOptions(run.args, "-e").has("-n --dry-run"):
        return None
    from_nothing = any(re.search(r"empty|blank|/dev/null|^/tmp/\W/?$", source) for source in sources)
    return _TREE if from_nothing or is_vital(run.path(target.rpartition(":")[2])) else None


def _aws(run: Run) -> str | None:
    words = set(run.args)
    deletes = {"s3", "rm", "--recursive"} <= words or {"s3", "rb", "--force"} <= words
    if deletes and "--dryrun" not in words:
        return _TREE
    return _DATABASE if words & {"delete-table", "delete-db-instance", "delete-db-cluster"} else None


def _provisioner(run: Run) -> str | None:
    words = set(run.args)
    only_tells = words & {"plan", "preview", "--preview-only", "-h", "-help", "--help"}
    return _SERVICE if words & {"destroy", "-destroy", "--destroy"} and not only_tells else None


def _kubectl(run: Run) -> str | None:
    options = CommandOptions(run.args, "-n --namespace --context --kubeconfig -l --selector -f --filename")
    if options.operands[:1] != ["delete"] or set(options.values("--dry-run")) - {"none"}:
        return None
    kinds = "".join(options.operands[1:2]).lower().split(",")
    return _SERVICE if any(map(_KUBERNETES_STORES.fullmatch, kinds)) else None


def _gh(run: Run) -> str | None:
    return _SERVICE if run.args[:2] == ("repo", "delete") and "--help" not in run.args else None


def _remote_files(run: Run) -> str | None:
    words = set(run.args)
    return _TREE if words & {"rm", "-rm"} and words & {"-r", "-R", "-rf", "--recursive"} else None


def _dd(run: Run) -> str | None:
    for word in run.args:
        if marks.may_be_option(word.removeprefix("of=")) and "=" not in word.removeprefix("of="):
            raise UnclearError("where dd writes comes from a variable or another program's output")
    return _DISK if any(word.startswith("of=") and is_disk(run.path(word[3:])) for word in run.args) else None


def _copies(run: Run) -> str | None:
    operands = CommandOptions(run.args, "-s --size -S -m").operands
    targets = (
        operands if run.name in ("tee", "truncate") else operands[1:][-2:] if run.name == "ddrescue" else operands[-1:]
    )
    if any(is_disk(run.path(target)) for target in targets):
        return _DISK
    if run.name == "mv" and (
        targets == ["/dev/null"] or any(is_vital(run.path(word)) for word in operands[:-1] if word != "*")
    ):
        return "it moves a vital folder away, or files into nothing"
    return None


def _changes_rights(run: Run) -> str | None:
    options = CommandOptions(run.args)
    is_system = any(
        re.fullmatch(r"/[^/]*|~", whole_folder(path)) and is_vital(path) for path in map(run.path, options.operands[1:])
    )
    return "it changes the rights to all of a vital folder" if is_system and options.has("-R --recursive") else None


def _mongo(run: Run) -> str | None:
    drops = r"\.\s*(?:dropDatabase|drop)\s*\(|\.\s*(?:deleteMany|remove)\s*\(\s*(?:\{\s*\})?\s*\)"
    return _DATABASE if re.search(drops, " ".join((*run.args, run.stdin))) else None


def _git(run: Run) -> str | None:
    git = Git(run)
    command, options, operands = git.command, git.options, git.options.operands
    if options.has("--help") or (command in ("push", "clean", "prune", "rm", "reflog") and git.is_dry_run):
        return None
    if command == "push":
        return _push(git)
    if command == "reset":
        _refuse_hidden_options("git reset", git.args)
        return "it discards commits and uncommitted work" if options.has("--hard") else None
    if command == "clean":
        return None if options.has("-i --interactive") else "it deletes untracked files by force"
    if command in ("checkout", "switch", "restore"):
        only_unstages = options.has("-S --staged") and not options.has("-W --worktree")
        if only_unstages or options.has("-p --patch --ours --theirs"):
            return None
        covers_all = any(whole_folder(word.removeprefix(":")) in (".", "..", "/") for word in operands if word)
        return _WORK if covers_all or options.has("-f --force --discard-changes") else None
    if command == "rm":
        is_forced = options.has("-r") and options.has("-f --force") and not options.has("--cached")
        return "it deletes recursively and by force" if is_forced else None
    discards = {
        "branch": options.has("-D") or (options.has("-d --delete") and options.has("-f --force")),
        "stash": operands[:1] in (["drop"], ["clear"]),
        "reflog": operands[:1] in (["expire"], ["delete"], ["drop"]),
        "gc": bool({"now", "all"} & {*options.values("--prune"), git.settings.get("gc.pruneexpire")}),
        "update-ref": options.has("-d"),
        "read-tree": options.has("--reset") and options.has("-u"),
    }
    return _HISTORY if discards.get(command, command in ("filter-branch", "filter-repo", "prune")) else None


def _push(git: Git) -> str | None:
    options = git.options
    refspecs = options.operands + [value for key, value in git.settings.items() if key.endswith(".push")]
    mirrors = options.has("--mirror") or any(key.endswith(".mirror") for key in git.settings)
    if mirrors or options.has("-f --force --force-with-lease") or any(word.startswith("+") for word in refspecs):
        return "it force-pushes over git history"
    if options.has("-d --delete --prune") or any(word.startswith(":") and word != ":" for word in refspecs):
        return "it deletes a remote branch"
    _refuse_hidden_options("git push", git.args, operands=2)
    return None


_CHECKS: dict[str, Callable[[Run], str | None]] = {
    "find": _find,
    "rsync": _rsync,
    "aws": _aws,
    "gh": _gh,
    **dict.fromkeys(("terraform", "tofu", "terragrunt", "pulumi", "cdk"), _provisioner),
    **dict.fromkeys(("kubectl", "oc"), _kubectl),
    **dict.fromkeys(("gsutil", "gcloud", "hdfs", "hadoop"), _remote_files),
    "git": _git,
    **dict.fromkeys(("rm", "grm"), _rm),
    **dict.fromkeys(("dd", "dcfldd", "dc3dd"), _dd),
    **dict.fromkeys(("cp", "mv", "tee", "truncate", "ddrescue"), _copies),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _changes_rights),
    **dict.fromkeys(("mongo", "mongosh"), _mongo),
}
