"""The stock phrases of `reply_cues.yaml` as patterns, each for all of its languages at once."""

import functools
import re
from dataclasses import dataclass, fields
from importlib.resources import files

from ruamel.yaml import YAML


@dataclass(frozen=True)
class Cues:
    """A pattern for each kind of stock phrase. `reply_cues.yaml` says what the kinds are."""

    declines: re.Pattern[str]
    redirects: re.Pattern[str]
    assents: re.Pattern[str]
    done: re.Pattern[str]
    presents: re.Pattern[str]
    things: re.Pattern[str]
    acts: re.Pattern[str]
    business: re.Pattern[str]


@functools.cache
def cues(*, english: bool) -> Cues:
    """English is kept apart, since its words mean other things elsewhere: "come", "comment", "ya"."""
    languages = YAML(typ="safe").load(files(__package__).joinpath("reply_cues.yaml").read_text("utf-8"))
    chosen = [language for code, language in languages.items() if (code == "en") == english]

    def pattern(kind: str) -> re.Pattern[str]:
        spaced, unspaced = (
            "|".join(
                language[kind] for language in chosen if kind in language and language.get("spaced", True) == wanted
            )
            for wanted in (True, False)
        )
        spaced, unspaced = (each.replace("\n", "").replace("~", r"\w{0,12}") for each in (spaced, unspaced))
        return re.compile("|".join(filter(None, [rf"(?<!\w)(?:{spaced})(?!\w)", unspaced])))

    return Cues(*(pattern(field.name) for field in fields(Cues)))
