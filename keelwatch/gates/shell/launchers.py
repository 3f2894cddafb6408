"""Programs that start other programs, and what each of them starts."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from keelwatch.gates.shell import git, marks
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.inline import INTERPRETER, STANDARD_INPUT, launched_by_code
from keelwatch.gates.shell.runs import CommandOptions, Run, Script, Start, name_of, names
from keelwatch.gates.shell.syntax import UnclearError

Launches = Iterator[Start | Script]

SHELLS = names("sh bash zsh dash ash ksh mksh rbash fish csh tcsh")
SQL_CLIENTS = names(
    "psql pgcli mysql mariadb mycli sqlite sqlite3 litecli duckdb clickhouse clickhouse-client sqlcmd sqlplus cqlsh "
    "cockroach snowsql usql trino presto bq heroku turso wrangler mysqlsh mssql-cli osql isql sqlcl beeline hive "
    "spark-sql vsql db2 influx sqlite-utils"
)

PREFIXES: dict[str, tuple[str, int]] = {
    "sudo": ("-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir --chroot --role --type", 0),
    "doas": ("-u -C", 0),
    "pkexec": ("--user", 0),
    "env": ("-u -C -S -P -a --unset --chdir --split-string --argv0", 0),
    "exec": ("-a", 0),
    "time": ("-f -o --format --output", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "stdbuf": ("-i -o -e", 0),
    "chroot": ("--userspec --groups", 1),
    "flock": ("-w -E --timeout", 1),
    "sshpass": ("-p -f -d -P", 0),
    "strace": ("-o -e -p -s -u -E", 0),
    "caffeinate": ("-t -w", 0),
    **dict.fromkeys(names("taskset chrt gosu su-exec"), ("", 1)),
    **dict.fromkeys(names("command builtin nohup setsid busybox toybox unbuffer fakeroot noglob chronic"), ("", 0)),
}
"""Each with its options that take a value, and how many operands come before the command."""

_SCRIPT_OPTIONS = {
    **dict.fromkeys(names("su runuser sg script npx vagrant"), "-c --command"),
    **dict.fromkeys(names("nix-shell gcloud"), "--run --command"),
    "nodemon": "-x --exec",
    "tar": "--to-command --use-compress-program",
}
_TAKE_SCRIPTS = names("tmux screen concurrently hyperfine")
_SSH = "-b -B -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w"
_XARGS = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
_EXEC = "-e -u -w -c -n --env --env-file --user --workdir --index --container --namespace --context"
_FIND_PATTERN = re.compile(r"\{(?:\d*[./]{0,2})\}")

# A program that is not understood may start any of these, if its arguments name one.
_SUSPECT = re.compile(
    r"rm|rimraf|dd|mkfs(?:\..+)?|wipefs|shred|blkdiscard|find|xargs|git|rsync|sudo|env|dropdb|psql|mysql|mysqladmin"
    r"|mariadb|sqlite3|duckdb|clickhouse-client|sqlcmd|mongo|mongosh|redis-cli|rails|rake|prisma"
    r"|valkey-cli|pg_restore|mongorestore|clickhouse|cqlsh|hg|svn|php|aws|gcloud"
    r"|terraform|pulumi|cdk|kubectl|(?:ba|z|da|a|k)?sh|python[\d.]*|node"
)
_NAMING_VERBS = names("install add uninstall remove update upgrade view info why search completion")
_NAMING_OPTIONS = names("-l --lang --language --syntax --type --shell --name")
_START_NOTHING = names(
    "echo printf grep egrep fgrep rg ag ack man info help tldr which whereis type whatis apropos cat less more head "
    "tail ls cp mv ln rm mkdir rmdir touch chmod chown stat file wc diff sed test [ cd tee sort cut tr curl wget gh "
    "apt apt-get apk yum dnf brew pip pip3 pgrep pkill killall systemctl service pytest make cargo go read export "
    "unset unalias hash complete locate strings ldd du tar zip unzip jq rsync scp : local declare set"
)


def launched_by(run: Run, files: Mapping[str, str]) -> Launches:
    """`files` holds what the command has written so far, by path."""
    name = run.name
    if name in SHELLS or name in ("source", "."):
        yield from _shell(run, files)
    elif name in PREFIXES:
        yield from _prefixed(run)
    elif name in _OWN_WAY:
        yield from _OWN_WAY[name](run)
    elif INTERPRETER.fullmatch(name):
        yield from launched_by_code(run, files)
    elif name.startswith("git-"):
        yield Start(["git", name[4:], *run.args], guessed=True)
    elif name in SQL_CLIENTS:
        yield from _database(run, files)
    elif "/" in run.program and _is_script(run.program, text := files.get(run.path(run.program), "")):
        yield Script(text, (run.program, *run.args))
    else:
        if options := _SCRIPT_OPTIONS.get(name):
            scripts = CommandOptions(run.args, options).values(options)
            yield from map(Script, scripts or ([run.stdin] if name == "su" else []))
        if name in _TAKE_SCRIPTS:
            yield from (Script(word) for word in CommandOptions(run.args, "-s -t -n -S").operands if " " in word)
        if name not in _START_NOTHING:
            yield from _suspected(run.args)


def _suspected(args: Sequence[str]) -> Launches:
    for index, word in enumerate(args):
        if word in _NAMING_VERBS:
            return
        if index and args[index - 1] in _NAMING_OPTIONS:
            continue
        if _SUSPECT.fullmatch(name_of(word)) and not _SUSPECT.fullmatch("".join(args[index + 1 : index + 2])):
            yield Start(args[index:], guessed=True)
            # A container is often named after its database, and then the program is still to come.
            if name_of(word) not in ("mysql", "mariadb", "mongo", "clickhouse", "node", "php", "git", "env"):
                return


def _database(run: Run, files: Mapping[str, str]) -> Launches:
    for word in run.args:
        if (text := files.get(run.path(word.rpartition("=")[2]))) is not None:
            yield Start(["psql"], text, guessed=True)
    for text in (*run.args, run.stdin):
        yield from map(Script, re.findall(r"(?m)^[ \t]*+(?:\\!|\.shell |\.system )(.*)", text))


def _is_script(path: str, text: str) -> bool:
    if text.startswith("#!"):
        return any(name_of(word) in SHELLS for word in text.partition("\n")[0].split())
    return bool(text) and (marks.is_known(text[0]) or path.endswith(".sh"))


def _shell(run: Run, files: Mapping[str, str]) -> Launches:
    args = ["-o" if word in ("+o", "+O") else "-e" if re.fullmatch(r"\+\w+", word) else word for word in run.args]
    options = CommandOptions(args, "-o -O --rcfile --init-file", in_front=True)
    operands, sources = options.operands, run.name not in SHELLS
    if options.has("--version --help") or options.given == [("-n", "")]:
        return
    if options.has("-c --command"):
        yield Script(operands[0] if operands else marks.GIVEN, operands[1:])
    elif not operands or operands[0] in STANDARD_INPUT or options.has("-s"):
        yield Script(run.stdin, ("sh", *operands), "", sources)
    elif (text := files.get(run.path(operands[0]))) is not None:
        # A copy of a file is no less known than the file, which would have been let through.
        yield Script("" if text == marks.GIVEN else text, operands, None, sources)
    elif marks.may_be_option(operands[0]) and (operands[1:] or operands[0][0] != marks.GIVEN):
        raise UnclearError(f"what {run.name} is to run comes from a variable or another program's output")


def _prefixed(run: Run) -> Launches:
    valued, skipped = PREFIXES[run.name]
    options = CommandOptions(run.args, valued, in_front=True)
    words = options.operands[skipped:]
    if run.name == "command" and options.has("-v -V"):
        return
    if run.name == "flock" and words[:1] in (["-c"], ["--command"]):
        yield from map(Script, words[1:2])
        return
    if run.name == "env" and (split := options.values("-S --split-string")):
        yield Script(" ".join(["env", *split, shlex.join(words)]))
        return
    words = words[1:] if words[:1] in (["-"], ["--"]) else words
    count = next((n for n, word in enumerate(words) if not re.match(f"[^/=]+=|{marks.SETUP}", word)), len(words))
    if words[count:]:
        cwd = options.values({"env": "-C --chdir", "sudo": "-D --chdir"}.get(run.name, "")) or ["."]
        yield Start(words[count:], cwd=cwd[-1], variables=words[:count])
    elif run.name == "chroot" or (run.name in ("sudo", "doas") and options.has("-s -i --shell --login")):
        yield Script(run.stdin, stdin="")


def _items(stdin: str, separators: str = "\n\0") -> list[str]:
    if marks.is_known(stdin) and stdin:
        return [item for item in re.split(f"[{re.escape(separators)}]", stdin) if item]
    return [marks.worst(stdin, marks.GIVEN)]


def _xargs(run: Run) -> Launches:
    args = [re.sub(r"^-i(?=.)", "-I", "-I{}" if word in ("-i", "--replace") else word) for word in run.args]
    options = CommandOptions(args, _XARGS, in_front=True)
    words = list(run.args[len(run.args) - len(options.operands) :]) or ["echo"]
    items = _items(run.stdin, "\n\0" + "".join(options.values("-d --delimiter")))
    if replaced := options.values("-I -J --replace"):
        for item in items:
            yield Start([word.replace(replaced[-1] or "{}", item) for word in words], "")
    elif options.has("-0 --null -d --delimiter"):
        yield Start(words + items, "")
    else:
        try:
            yield Start(words + shlex.split(" ".join(items)), "")
        except ValueError:
            raise UnclearError("what xargs reads has a quote that is not closed") from None


def _parallel(run: Run) -> Launches:
    options = CommandOptions(run.args, "-j -n -N -P -S -a -I --jobs --colsep --joblog --halt --timeout", in_front=True)
    words = options.operands
    cut = next((n for n, word in enumerate(words) if word.startswith(":::")), len(words))
    template = " ".join(words[:cut])
    for item in [word for word in words[cut:] if not word.startswith(":::")] or _items(run.stdin):
        filled, count = _FIND_PATTERN.subn(shlex.quote(item).replace("\\", "\\\\"), template)
        yield Script(filled if count else f"{template} {shlex.quote(item)}" if template else item, stdin="")


def _find(run: Run) -> Launches:
    find = Find(run.args)
    for command in find.commands:
        yield Start([word.replace("{}", find.found) for word in command])


def _fd(run: Run) -> Launches:
    for index, word in enumerate(run.args):
        if word in ("-x", "-X", "--exec", "--exec-batch"):
            found = marks.NAME if set(run.args[:index]) - {".", "-H", "-I", "-u"} else marks.SWEEP
            yield Start([*run.args[index + 1 :], found])
            return


def _eval(run: Run) -> Launches:
    text = " ".join(run.args[1:] if run.args[:1] == ("--",) else run.args)
    if marks.worst(text, marks.NAME) in (marks.MADE, marks.GIVEN):
        raise UnclearError("eval is given a variable or another program's output")
    yield Script(text, in_this_shell=True)


def _ssh(run: Run) -> Launches:
    words = CommandOptions(CommandOptions(run.args, _SSH, in_front=True).operands[1:], _SSH, in_front=True).operands
    yield Script(" ".join(words)) if words else Script(run.stdin, stdin="")


def _container(run: Run) -> Launches:
    if "exec" not in run.args:
        if "run" in run.args:
            yield from _suspected(run.args[run.args.index("run") :])
        return
    rest = run.args[run.args.index("exec") + 1 :]
    if run.name in ("kubectl", "oc") and "--" in rest:
        yield Start(rest[rest.index("--") + 1 :])
    else:
        words = CommandOptions(rest, _EXEC, in_front=True).operands[1:]
        yield Start(words[1:] if words[:1] == ["--"] else words)


def _watch(run: Run) -> Launches:
    options = CommandOptions(run.args, "-n --interval", in_front=True)
    yield Start(options.operands) if options.has("-x --exec") else Script(" ".join(options.operands))


def _trap(run: Run) -> Launches:
    yield from (Script(text) for text in CommandOptions(run.args, in_front=True).operands[:-1][:1] if text != "-")


def _alias(run: Run) -> Launches:
    yield from (Script(word.partition("=")[2]) for word in run.args)


def _at(run: Run) -> Launches:
    yield Script(run.stdin, stdin="")


def _crontab(run: Run) -> Launches:
    yield from map(Script, re.findall(r"(?m)^(?:@\w++|[\d*]\S*+(?:[ \t]++\S++){4})[ \t]++(.*)", run.stdin))


_OWN_WAY: dict[str, Callable[[Run], Launches]] = {
    "xargs": _xargs,
    "parallel": _parallel,
    "find": _find,
    "eval": _eval,
    "ssh": _ssh,
    "watch": _watch,
    "trap": _trap,
    "alias": _alias,
    "crontab": _crontab,
    "git": git.launched_by,
    **dict.fromkeys(("fd", "fdfind"), _fd),
    **dict.fromkeys(("at", "batch", "iex"), _at),
    **dict.fromkeys(("docker", "podman", "nerdctl", "docker-compose", "kubectl", "oc"), _container),
}
