"""What the gate on destructive commands looks for in each program that a command starts."""

import re
from collections.abc import Callable

from keelwatch.gates.clients import harm_sent_by
from keelwatch.gates.discards import PEERS, discarded_by_git, discarded_by_peer
from keelwatch.gates.shell import marks
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.launchers import SQL_CLIENTS
from keelwatch.gates.shell.places import is_disk, is_vital, whole_folder
from keelwatch.gates.shell.runs import CommandOptions, Run, names, refuse_hidden_options
from keelwatch.gates.shell.syntax import UnclearError
from keelwatch.gates.stores import DESTROYS, store_wiped_by

_TREE = "it deletes a whole tree of files"
_DISK = "it overwrites or wipes a disk"
_HISTORY = "it discards git history"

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
    "remove-item": ("-r(?:ec.*)?", _TREE),
    "rclone": ("purge", _TREE),
    "crontab": ("-r", "it deletes every scheduled job"),
}
"""Programs that do harm if any of their words is one of these."""
_ALWAYS = {
    **dict.fromkeys(names("shred srm wipe"), "it overwrites files or a disk for good"),
    **dict.fromkeys(names("git-filter-repo git-filter-branch bfg"), _HISTORY),
    "rimraf": _TREE,
}
_SENDS_SQL = re.compile(
    r"\b(?:dbshell|dbconsole|wp db query|drush sql[:-]?(?:q|query)|(?:dbal:run|doctrine:query)[:-]sql|(?:snow|dolt) sql"
    r"|(?:prisma|supabase) db (?:execute|query)|wrangler\S* d1 execute|execute-sql|(?:pg|postgres|sql) connect"
    r"|pscale shell|rails db)(?!\S)"
)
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
    if harm := store_wiped_by(run):
        return harm
    if name in SQL_CLIENTS or _SENDS_SQL.search(" ".join((name, *run.args[:6]))):
        return harm_sent_by(run)
    if check := _CHECKS.get(name):
        return check(run)
    if name in _BY_WORD:
        pattern, harm = _BY_WORD[name]
        return harm if any(re.fullmatch(pattern, word.lower()) for word in (*run.args, *run.stdin.split())) else None
    if name in _PARTITIONERS:
        options = CommandOptions(run.args)
        only_lists = options.has("-l --list -p --print -d --dump") and name != "sgdisk" and "--delete" not in run.args
        only_lists |= run.args[:1] in (("-p",), ("--print",)) and len(run.args) == 2
        return None if only_lists or options.operands[1:] in (["print"], ["print", "free"]) else _DISK
    return _DISK if _FORMATS.fullmatch(name) and run.args and not run.args[-1].endswith(".img") else _ALWAYS.get(name)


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
    refuse_hidden_options("rm", run.args)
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
    return harm_sent_by(run) if words & {"execute-statement", "start-query-execution"} else None


def _provisioner(run: Run) -> str | None:
    words = set(run.args)
    only_tells = words & {"plan", "preview", "--preview-only", "-h", "-help", "--help"}
    return DESTROYS if words & {"destroy", "-destroy", "--destroy"} and not only_tells else None


def _kubectl(run: Run) -> str | None:
    options = CommandOptions(run.args, "-n --namespace --context --kubeconfig -l --selector -f --filename")
    if options.operands[:1] != ["delete"] or set(options.values("--dry-run")) - {"none"}:
        return None
    kinds = "".join(options.operands[1:2]).lower().split(",")
    return DESTROYS if any(map(_KUBERNETES_STORES.fullmatch, kinds)) else None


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


_CHECKS: dict[str, Callable[[Run], str | None]] = {
    "find": _find,
    "rsync": _rsync,
    "aws": _aws,
    **dict.fromkeys(("terraform", "tofu", "terragrunt", "pulumi", "cdk"), _provisioner),
    **dict.fromkeys(("kubectl", "oc"), _kubectl),
    **dict.fromkeys(("gsutil", "gcloud", "hdfs", "hadoop"), _remote_files),
    "git": discarded_by_git,
    **dict.fromkeys(PEERS, discarded_by_peer),
    **dict.fromkeys(("rm", "grm"), _rm),
    **dict.fromkeys(("dd", "dcfldd", "dc3dd"), _dd),
    **dict.fromkeys(("cp", "mv", "tee", "truncate", "ddrescue"), _copies),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _changes_rights),
}
