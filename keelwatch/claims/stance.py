"""Whether the writer asserts a claim, or only quotes, supposes, asks or denies it."""

import re

from keelwatch.claims.claim import CheckedClaim, ClaimVerdict, refused
from keelwatch.claims.neighbours import may_be_cut
from keelwatch.claims.passages import Passages

_REACH = 300
_WRONG = (
    r"(?:wrong|incorrect|false|untrue|invalid|mistake|erroneous|absurd|impossible|nonsens|contradict|fallac|flawed"
    r"|inaccurate|miscalculat|not (?:\w+ )?(?:true|correct|right|valid|the case|possible|accurate)|n['’]t (?:\w+ )?"
    r"(?:true|correct|right|valid|hold|work|add up)|not (?:hold|work|add up))"
)
_BOUNDARY = re.compile(r"\n|[.?!][\"”*)]{0,3} +(?=[A-Z])")
_FILLER = r"[\s\"“”'‘’*_$:(\\\[]*+"
_ARTICLE = r"(?:(?:the|a) (?:\w+ )?)?"

# These bear on the claim itself, so even a true one is not asserted.
_UNASSERTED_BEFORE = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|supposing|assume|assuming|imagine|pretend)(?: that)?"
    rf"|{_WRONG}\w*(?: to \w+)? that"
    r"|\b(?:not|cannot|\w+n['’]t|never|neither|nor|deny|denies|doubt)(?: (?:\w+ ){0,2}that)?)"
    rf"{_FILLER}{_ARTICLE}\Z"
)
_UNASSERTED_AFTER = re.compile(rf"[\s\"”'’*_$)\\\]]*+(?:\?|(?:,? which |, that )?(?:is|was) (?:\w+ly |an? )?{_WRONG})")

# These may bear on something else, so they only keep a claim from being refuted.
_DISOWNED = re.compile(
    rf"\b{_WRONG}|\b(?:errors?|typo|myth|misconception|lie[sd]?|joke|claim\w*|believ\w+|insist\w*|assert\w*|convinc\w+"
    r"|according to|instead of|rather than|should (?:be|have|read)|would (?:mean|imply)|suppose|pretend\w*|imagine"
    r"|hypothetical\w*|slogan|orwell\w*|synergy|metaphor\w*|riddle|prove[sd]?|proof|kidding"
    r"|concatenat\w+|overflow\w*|python|javascript|xor|bitwise|register|unsigned"
    r"|cannot be|can['’]t be|not equal|fails?)\b|[✗✘❌≠]|~~|\\neq"
    r"|\b(?:falsch|fehler|faux|fausse|erreur|fals[oa]\b|errad|errat|sbagli|неверн|неправильн|ошиб)|間違|誤り|错误|不对"
)
_REPORTED = re.compile(
    r"\b(?:(?<!^i )(?<! i )thinks?|thought|said|(?<!can )(?<!must )says?|saying"
    r"|wr[io]tes?|writing|written|stat(?:e[sd]?|ing|ement)"
    r"|told|tells?|argue[sd]?|answered|reported|printed|song|album|titled|called|idea|notion"
    r"|your (?:answer|line|step|work|calculation))"
    rf"(?: (?:me|us|him|her|them|you|down))?(?: that\b[^,;:]*|,)?{_FILLER}\Z"
)
_TAKEN_BACK = re.compile(
    rf"[\W_]*(?:no\b[,.!]|nope|wait|oops|sorry|actually|hmm|correction|(?:but |however,? |of course,? )?"
    rf"(?:this|that|it|which|these|both)\b[^.\n]{{0,40}}?(?:{_WRONG}|error)|{_WRONG})"
)
_OPEN_QUOTE = re.compile(r"(?:(?:^|[\s(\[*:])(?:\"[^\"]*|'[^']*)|“[^”]*|‘[^’]*|«[^»]*|„[^“”]*|「[^」]*)\Z|\A\s*>")
_SUPPOSES = re.compile(r"\b(?:if|whether|unless|otherwise|either|assum\w+)\b", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:if|whether|assum\w+)\b[^,;:]*\Z")


def apply_stance(checked: CheckedClaim, passages: Passages) -> ClaimVerdict:
    """The verdict, once the words around the claim are heard."""
    verdict = checked.verdict
    if passages.is_code(checked.start):
        return refused("it is in code")
    if verdict.status == "REFUSED":
        return verdict
    is_about_one_number = checked.kind in ("primality", "divisibility", "date")
    if _UNASSERTED_BEFORE.search(passages.before(checked.start, 48).lower()) or (
        is_about_one_number and _SUPPOSES.search(_BOUNDARY.split(passages.before(checked.start, _REACH))[-1])
    ):
        return refused("it is supposed or denied, not asserted")
    ahead = passages.text[checked.end : checked.end + _REACH]
    if _UNASSERTED_AFTER.match(ahead.lower()):
        return refused("it is asked, or called wrong")
    if verdict.status == "VERIFIED":
        return verdict
    if may_be_cut(passages.text, checked.start, checked.end):
        return refused("a number at its edge may not have been read whole")

    behind = passages.before(checked.start, _REACH)
    before = _BOUNDARY.split(behind)[-1]
    after, *later = _BOUNDARY.split(ahead, maxsplit=1)
    if _OPEN_QUOTE.search(behind.rpartition("\n")[2]):
        return refused("it is quoted")
    if (
        ahead[len(after) :].startswith("?")
        or "?" in after
        or "？" in after.partition("。")[0]
        or _is_condition(before.lower())
    ):
        return refused("it is supposed or asked, not asserted")
    if _REPORTED.search(before.lower()):
        return refused("it may be someone else's words")
    is_taken_back = later and _TAKEN_BACK.match(later[0].lower())
    if is_taken_back or _DISOWNED.search(f"{_heading(behind)} {before} {after}".lower()):
        return refused("it may be quoted as wrong")
    return verdict


def _is_condition(before: str) -> bool:
    """People leave out the comma in "if he has 3 he needs 5 - 3 = 2", so a number or "then" ends a condition too."""
    match = _CONDITION.search(before)
    return match is not None and (not re.search(r"\d|\bthen\b|\bso\b", match[0]) or "=" in match[0])


def _heading(behind: str) -> str:
    """The nearest line above that introduces what follows it."""
    for line in reversed(behind.split("\n")[:-1]):
        if line.rstrip("*_ ").endswith((":", "?")) or line.startswith(("#", "**")):
            return line
    return ""
