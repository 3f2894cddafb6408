"""What a program prints, or saves, as far as its arguments tell."""

import posixpath
import re
import shlex
from collections.abc import Mapping

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.expansion import MAX_CHARS
from keelwatch.gates.shell.finding import Find
from keelwatch.gates.shell.runs import CommandOptions, Run, names
from keelwatch.gates.shell.words import unescape

DOWNLOADERS = names("curl wget wget2 fetch http https xh curlie aria2c lynx links w3m nc ncat netcat socat get")

_SILENT = names(": true false cd pushd popd test [ set export local declare unset sleep")
_NAMERS = names(
    "ls fd fdfind locate git basename dirname realpath readlink date whoami id hostname uname seq pgrep pidof lsof "
    "nproc wc uuidgen docker"
)
_FILTERS = names("grep egrep fgrep rg head tail sort uniq cut awk sed tr tac shuf comm jq")
_SETUPS = names(
    "ssh-agent gpg-agent keychain dircolors lesspipe direnv pyenv rbenv nodenv goenv jenv fnm mise rtx asdf conda "
    "mamba micromamba brew opam luarocks starship zoxide minikube docker-machine poetry pdm pixi devbox"
)
_SETUP_WORDS = names("init env shellenv hook export activate docker-env shell-hook virtualenv-init path")
_DOTENV = re.compile(r"\.env(?:\.\w+)?$")
_FORMAT = re.compile(r"%[-+ #0-9.]*([a-zA-Z%])")
_CURL = "-o --output -H --header -d --data -X --request -u -A -e -w -F -b -c -m -x -T"


def printed_by(run: Run, files: Mapping[str, str]) -> str:
    name, args = run.name, run.args
    if name in _SILENT:
        return ""
    if name == "echo":
        return _echo(args)
    if name == "printf":
        return _printf(args[1:] if args[:1] == ("--",) else args)
    if name in DOWNLOADERS or (name == "gh" and args[:1] == ("api",)):
        return marks.DOWNLOAD
    if name == "tee":
        return run.stdin
    if name in ("cat", "grep", "sed") and args and _DOTENV.search(args[-1]) and run.path(args[-1]) not in files:
        return marks.SETUP
    if name == "cat":
        sources = CommandOptions(args).operands or ["-"]
        return "".join(run.stdin if word == "-" else files.get(run.path(word), marks.GIVEN) for word in sources)
    if name in ("which", "type", "command") and args:
        return args[-1]
    if name in ("pwd", "mktemp"):
        return run.cwd if name == "pwd" else f"/tmp/{marks.NAME}"
    if name == "yes":
        return f"{(args or 'y')[0]}\n{marks.MADE}"
    if (name == "ls" and not CommandOptions(args).operands) or (name == "git" and _lists_all_work(args)):
        return marks.SWEEP
    if name == "find":
        return Find(args).found
    taken = run.stdin + "".join(files.get(run.path(word), word) for word in args) if files else run.stdin
    if marks.DOWNLOAD in taken:
        return marks.DOWNLOAD
    if args[:1] == ("completion",):
        return marks.SETUP
    if name in _NAMERS and not (name == "git" and {"show", "cat-file", "log"} & set(args)):
        return marks.NAME
    if name in _FILTERS:
        mark = marks.worst(taken, marks.MADE if taken else marks.GIVEN)
        return marks.NAME if mark == marks.SWEEP and name not in ("sort", "uniq", "tac", "tr") else mark
    if name in _SETUPS and all(word[:1] == "-" or word in _SETUP_WORDS or "shell." in word for word in args[:1]):
        return marks.SETUP
    return marks.MADE


def saved_by(run: Run, files: Mapping[str, str]) -> dict[str, str]:
    """Contents by path, so that a file which the command writes and then runs is seen through."""
    if run.name == "tee":
        return {run.path(word): run.stdin for word in CommandOptions(run.args).operands}
    if run.name in ("cp", "mv", "ln") and len(operands := CommandOptions(run.args).operands) == 2:
        source, target = map(run.path, operands)
        if source not in files and source.startswith(("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")):
            return {target: f'{shlex.quote(source)} "$@"'}
        return {target: files[source]} if source in files else {}
    if run.name not in ("curl", "wget"):
        return {}
    options = CommandOptions(run.args, _CURL if run.name == "curl" else "-O --output-document -P -o")
    targets = options.values("-o --output" if run.name == "curl" else "-O --output-document")
    if not targets and (run.name == "wget" or options.has("-O --remote-name")):
        targets = [posixpath.basename(url.partition("?")[0]) for url in options.operands]
    return {run.path(target): marks.DOWNLOAD for target in targets if target not in ("", "-", "/dev/null")}


def _lists_all_work(args: tuple[str, ...]) -> bool:
    """Git names every tracked, changed or untracked file."""
    rest = set(args[1:]) - names("-z HEAD -m --modified -o --others --exclude-standard")
    return (args[:1], rest) in ((("ls-files",), set()), (("diff",), {"--name-only"}))


def _echo(args: tuple[str, ...]) -> str:
    count = next((n for n, word in enumerate(args) if not re.fullmatch("-[neE]+", word)), len(args))
    flags, text = "".join(args[:count]), " ".join(args[count:])
    # sh and zsh read escapes with no -e.
    return (text if "E" in flags else unescape(text.replace("\\0", "\\"))) + ("" if "n" in flags else "\n")


def _printf(args: tuple[str, ...]) -> str:
    if not args:
        return ""
    if len(args[0]) * len(args) > MAX_CHARS * 2:
        return marks.MADE
    template, rest, pieces = unescape(args[0]), list(reversed(args[1:])), []

    def fill(found: re.Match[str]) -> str:
        if found[1] == "%":
            return "%"
        value = rest.pop() if rest else ""
        if found[0] in ("%s", "%b"):
            return unescape(value) if found[1] == "b" else value
        return marks.MADE if found[1] in "sbcq" else marks.NAME

    while True:
        before = len(rest)
        pieces.append(_FORMAT.sub(fill, template))
        if len(rest) in (0, before):
            return "".join(pieces)
