"""The parts of a text that may hold a claim, and what the rest of the text says about them."""

import re
from bisect import bisect
from collections.abc import Iterator
from functools import cached_property

# A digit that does not number a list, with the rest of its line, and any lines that go on with an equals sign.
_WITH_DIGIT = re.compile(r"[0-9](?![0-9]?\. )[^\n]*+(?:\n[\s$\\\[\]&]{0,40}+(?:[=≈](?![=>])|approx)[^\n]*+)*+")
_SENTENCE_END = re.compile(r"(?:[.?]|(?<![0-9)])!)[\"”*)]{0,3} +(?=[A-Z][a-z ]|\*\*[A-Z])")
_MARKERS = re.compile(r"(?:[\s>]*+(?:#{1,6}|[-–*•]|\**\(?(?:[0-9]{1,3}|[a-z])[.)]\**)[ \t]+(?![-+*/×÷=] )){0,3}[\s>]*+")
_CODE = re.compile(
    r"^[ \t>]{0,40}+(?P<fence>```++|~~~++)[^`\n]*+$(?s:.*?)(?:(?P=fence)|\Z)"
    r"|(?P<ticks>`{1,3})[^`\n]++(?P=ticks)|<(?:code|pre)\b(?s:.*?)(?:</(?:code|pre)>|\Z)",
    re.MULTILINE,
)
_MODULUS = re.compile(r"(?:m[oó]d(?:ulo|ulus)?|модулю|gf|\bz_|ℤ|mathbb\{[zf]\}_)[ ({/_]{0,3}([1-9][0-9]{0,30})")
_DANGLING = re.compile(r"[0-9)] ?[-+*/×÷^]\s{1,40}\Z|(?:\\times|\\cdot|\+) ?(?:\\\\)?[\s&]{1,40}\Z")
_COLUMN_ABOVE = re.compile(r"(?:\A|\n)[ \t$]*[0-9][0-9,.]* *\n[ \t]*[-*] +\Z")
_CARRIED_ON = re.compile(
    r"[ \\]*\n[ \t&]*(?:\\quad *)?(?:[+×÷/]|\\times|\\cdot|[-*] ?[$0-9(][^=\na-z]*(?:=|$)(?<!=))", re.MULTILINE
)
_AFTER_EQUATION = re.compile(r"(?:[0-9)}][\s&\\]*=|≈|\\approx)\s*\Z")
_NEAR = 80
_LONG_ANSWER = 400


class Passages:
    """A text under check: its lines and sentences, and the context of any place in it."""

    def __init__(self, text: str) -> None:
        # Each character is replaced by one other, so that spans hold for the text as it came.
        text = text.replace("\r\n", " \n").replace("\r", "\n") if "\r" in text else text
        self.text = f" {text[1:]}" if text.startswith("\ufeff") else text
        self._mentioned: dict[str, bool] = {}

    def lines(self) -> Iterator[tuple[int, int, int]]:
        """The start, the first digit and the end of each line that has a digit."""
        end = 0
        for match in _WITH_DIGIT.finditer(self.text):
            after, (digit, end) = end, match.span()
            yield self.text.rfind("\n", after, digit) + 1, digit, end

    def sentences(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Those of a line, without its bullet or number."""
        if markers := _MARKERS.match(self.text, start, end):
            start = markers.end()
        for match in _SENTENCE_END.finditer(self.text, start, end):
            yield start, match.end()
            start = match.end()
        yield start, end

    def is_code(self, at: int) -> bool:
        return bisect(self._code_edges, at) % 2 == 1

    @cached_property
    def _code_edges(self) -> list[int]:
        if not any(sign in self.text for sign in ("`", "~~~", "<code", "<pre")):
            return []
        return [edge for match in _CODE.finditer(self.text) for edge in match.span()]

    @cached_property
    def _lower(self) -> str:
        return self.text.lower()

    def mentions(self, pattern: str) -> bool:
        if pattern not in self._mentioned:
            self._mentioned[pattern] = re.search(pattern, self._lower) is not None
        return self._mentioned[pattern]

    def mentions_twice(self, word: str) -> bool:
        return self.mentions(rf"\A(?>(?s:.*?){word}){{2}}")

    @cached_property
    def moduli(self) -> list[int]:
        named = _MODULUS.findall(self._lower) + (["12"] if "clock" in self._lower else [])
        return sorted(set(map(int, named)) - {1})[:32]

    def before(self, at: int, chars: int = _NEAR) -> str:
        return self.text[max(0, at - chars) : at]

    def opens_line(self, at: int) -> bool:
        return not self.before(at).rpartition("\n")[2].strip()

    def follows_dash(self, at: int) -> bool:
        return self.before(at).rpartition("\n")[2].strip() in ("-", "–")

    def follows_words(self, at: int) -> bool:
        return len(_SENTENCE_END.split(self.before(at).rpartition("\n")[2])[-1].split()) > 1

    def follows_equation(self, at: int) -> bool:
        return _AFTER_EQUATION.search(self.before(at)) is not None

    def precedes_relation(self, at: int) -> bool:
        return self.text[at : at + _NEAR].lstrip().startswith(("=", "≈"))

    def is_carried_over(self, at: int) -> bool:
        """Whether the expression that starts here began on the line above."""
        before = self.before(at)
        return "\n" in before and bool(_DANGLING.search(before) or _COLUMN_ABOVE.search(before))

    def is_cut_off(self, at: int) -> bool:
        """Whether a long answer stops here with no punctuation, as one does that ran out of tokens."""
        return at == len(self.text) > _LONG_ANSWER

    def is_carried_on(self, at: int) -> bool:
        return _CARRIED_ON.match(self.text, at, at + 2 * _NEAR) is not None
