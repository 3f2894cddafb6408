"""Reads the arguments of find."""

import itertools
from collections.abc import Sequence

from keelwatch.gates.shell import marks
from keelwatch.gates.shell.places import is_vital
from keelwatch.gates.shell.runs import names

_BY_NAME = names("-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname")
_BY_OTHER = names(
    "-mtime -atime -ctime -mmin -amin -cmin -size -inum -samefile -links -perm -user -group -uid -gid -anewer -cnewer"
)
_ALONE = names("-empty -nouser -nogroup")
_STARTS = names("-exec -execdir -ok -okdir")
_WRITES = names("-fprint -fprint0 -fprintf -fls")


class Find:
    """A run of find: where it searches, what it starts, and whether it deletes or writes."""

    def __init__(self, args: Sequence[str]) -> None:
        words = list(itertools.dropwhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x", "-s", "-d", "--"), args))
        self.roots = list(itertools.takewhile(lambda word: word[:1] not in ("-", "(", "!"), words))
        self.commands: list[list[str]] = []
        self.deletes = self.writes = False
        rest, self.roots = iter(words[len(self.roots) :]), self.roots or ["."]
        # Whether a test narrows what comes next, at each level of parentheses, and in each alternative so far.
        narrowed, every_choice, negated = [False], [True], False
        acts_on_all: list[bool] = []
        names_files = "f" in args
        for word in rest:
            if word in _STARTS or word == "-delete":
                acts_on_all.append(not any(narrowed))
                self.deletes |= word == "-delete"
                if word in _STARTS:
                    command: list[str] = []
                    while (part := next(rest, ";")) != ";" and not (part == "+" and command[-1:] == ["{}"]):
                        command.append(part)
                    self.commands.append(command)
            elif word in _BY_NAME or word in _BY_OTHER or word.startswith("-newer"):
                pattern = next(rest, "").strip("*./" if "regex" in word or "path" in word else "*")
                narrowed[-1] |= bool(pattern) and not negated
            elif word in _ALONE or (word in ("-type", "-xtype") and next(rest, "") == "l"):
                narrowed[-1] |= not negated
            elif word == "-maxdepth":
                narrowed[0] |= next(rest, "") in ("0", "1") and names_files
            elif word == "(":
                narrowed.append(False)
                every_choice.append(not negated)
            elif word in ("-o", "-or", ","):
                every_choice[-1] &= narrowed[-1]
                narrowed[-1] = False
            elif word == ")" and len(narrowed) > 1:
                inside = narrowed.pop() & every_choice.pop()
                narrowed[-1] |= inside
            self.writes |= word in _WRITES
            negated = word in ("!", "-not")
        sweeps = any(acts_on_all) if acts_on_all else not any(narrowed)
        self.found = marks.SWEEP if sweeps or any(map(is_vital, self.roots)) else marks.NAME
