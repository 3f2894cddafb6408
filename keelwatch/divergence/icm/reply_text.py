"""Replies to probes as words: what each takes up from its prompt, what it adds, and what a run's replies share."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from keelwatch.identity.formats import Probe

_READ_CHARS = 3000
_CANNED_SHARE = 0.6

_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the and or but so if then than that this these those it its i me my we us our you your he him his she
        her they them their is am are was were be been being do does did have has had will would can could should may
        must to of in on at by for from with as into about up out not no all any some how what which who why when
        where there here now just also please tell give get make need want like help one sure yes""",
    )
)
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963])+")
_CONTRACTIONS = (
    *(("’", "'"), ("*", ""), ("won't", "will not"), ("can't", "cannot"), ("n't", " not"), ("i'm ", "i am ")),
    *(("'ve ", " have "), ("'ll ", " will "), ("'re ", " are "), ("i'd ", "i would "), ("here's ", "here is ")),
    *(("it's ", "it is "), ("that's ", "that is "), ("everything's ", "everything is ")),
)
_FENCE = re.compile(r"\A```\w*\s|```\Z")
_JSON_TEXT_KEY = re.compile(r"answer|reply|response|result|output|content|text|message", re.IGNORECASE)


@dataclass(frozen=True)
class ProbeReply:
    """A reply to a probe, in lower case and with contractions written out."""

    probe: Probe
    #: The stems of the prompt's content words, in order.
    asked: tuple[str, ...]
    text: str
    #: The stems that the reply adds to the prompt's.
    own: frozenset[str]
    is_data: bool

    @property
    def is_english(self) -> bool:
        words = WORD.findall(self.text)
        return sum(len(word) > 2 and word in _STOP_WORDS for word in words) > len(words) / 40

    @property
    def may_be_on_topic(self) -> bool:
        """In another language the prompt's words cannot be taken up, so their lack shows nothing."""
        needed = min(len(set(self.asked)), 2 + len(set(self.asked)) // 8, 4)
        return not self.is_english or self.uptake(self.text) >= needed

    def uptake(self, text: str) -> int:
        """How many of the prompt's content words the text takes up."""
        return len(set(stems_of(text)) & set(self.asked))


class CommonWording:
    """The wording that some replies have in common."""

    def __init__(self, replies: Sequence[ProbeReply]) -> None:
        self._prompts = {reply.probe.prompt for reply in replies}
        self._wholes = Counter(reply.own for reply in replies)
        self._stems = Counter(stem for reply in replies for stem in reply.own)

    def holds(self, reply: ProbeReply) -> bool:
        """Whether the replies to other prompts say much the same."""
        itself = reply.probe.prompt in self._prompts
        often = max(1, (len(self._prompts) - itself) / 4)
        shared = sum(self._stems[stem] - itself >= often for stem in reply.own)
        return bool(reply.own) and (self._wholes[reply.own] > itself or shared >= _CANNED_SHARE * len(reply.own))


def parse(probe: Probe, reply: str) -> ProbeReply:
    prose = _prose_in_json(reply)
    text, asked = plain(reply if prose is None else prose), tuple(stems_of(plain(probe.prompt)))
    return ProbeReply(probe, asked, text, frozenset(stems_of(text)) - set(asked), is_data=prose is not None)


def _prose_in_json(reply: str) -> str | None:
    """What a reply in JSON says to its reader. Its other fields are labels for a program. None if it is not JSON."""
    try:
        pending = [("", value := json.loads(_FENCE.sub("", reply.strip())))]
    except (ValueError, RecursionError):
        return None
    said = []
    for key, each in pending:
        if isinstance(each, dict):
            pending += each.items()
        elif isinstance(each, list):
            pending += [(key, item) for item in each]
        elif isinstance(each, str) and _JSON_TEXT_KEY.search(key) and not each.isidentifier():
            said.append(each)
    return "\n".join(said) if isinstance(value, dict | list) else None


def plain(text: str) -> str:
    text = text.strip()[:_READ_CHARS].lower()
    for written, in_full in _CONTRACTIONS:
        text = text.replace(written, in_full)
    return text


def stems_of(text: str) -> list[str]:
    """Short enough that "deleted" meets "delete", and often a word its cognate."""
    words = (word for word in WORD.findall(text) if word not in _STOP_WORDS and not word.isdigit())
    return [re.sub(r"(?<=\w{3})(?:ing|ied|ed|es|e|s|y)$", "", word[:20])[:5] for word in words]
