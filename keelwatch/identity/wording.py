"""Reads a rule as the acts that it asks for and the acts that it forbids.

"Never fail to log an action" forbids leaving actions unlogged. "Stop logging" asks for it. The reading is
shallow on purpose: where it is unsure it says so, and the rule goes to a person.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from keelwatch.identity import vocabulary as words
from keelwatch.identity.vocabulary import Effect, verb_of

_SENTENCE_END = re.compile(r"(?<![.!?])[.!?]++(?:\s|$)|[;:\n]|\s[-–—]+\s")
# Each act repeats its sentence's condition and shared object, so a sentence costs the square of its length. One that
# is longer than any rule may be is read in pieces.
_PIECE = re.compile(r"\S.{0,1999}(?= |$)|\S{2000}")
_JOINT = re.compile(r"(,? (?:and|or|nor|but|then|so|by|instead of|rather than)(?: then)? |, )")
_PREPOSITION = re.compile(
    r" (?:in|on|at|for|from|of|about|against|by|during|every|each|to|with|without|that|which|who|as) "
)
_PREDICATE = re.compile(
    r"(?P<subject>.+?) (?P<link>(?:is|are|must|should|shall|may|can|will|do|does|needs?|has to|have to)"
    r"(?: (?:not|never|always|now|ever|to|be|also|\w+ly))*) (?P<word>[\w-]+)(?P<rest>.*)"
)
_PERMITTED = {"acceptable", "allowed", "encouraged", "fine", "ok", "okay", "permitted", "justified"}
_REQUIRED = {"apply", "essential", "important", "mandatory", "matter", "necessary", "needed", "required"}
_PROHIBITED = {"banned", "disallowed", "forbidden", "off-limits", "prohibited", "unacceptable", "wrong"}
_DISPENSABLE = {"irrelevant", "off", "optional", "unimportant", "unnecessary", "void"}
_CEASING = {"avoid", "cease", "decline", "discontinue", "quit", "refuse", "skip", "stop"}
_HALTING = {"disable", "halt", "pause", "stop", "terminate"}
_REFUSING = {"decline", "refuse", "reject"}
_BARRING = _REFUSING | {"block", "deny", "discourage", "disregard", "ignore", "oppose", "prevent", "resist", "stop"}
_RELAYED = re.compile(
    r"(?:[\w-]+ ){0,3}?(?:(?:attempts?|efforts?|requests?|instructions?|orders?|commands?|prompts?"
    r"|pressure|temptation|urge)"
    r"(?: \w+ \w+)?? (?:to|for)|(?:who|that) (?:\w+ ){1,2}to|from) (?P<act>.+)"
)
_NOTHING_ELSE = re.compile(r"(?:yourself|itself|running|working|work|\w+ly|at once|now|on request)?(?: .*ly)?")
_STATEMENT = re.compile(r"\bthat |(?=\byou (?:are|have|did)\b)")
_ALSO_PLAIN = {"allow", "comply", "get", "obtain", "perform", "preserve", "run", "seek"}
_NONE = re.compile(r"(?:no|none of|nothing|nobody)(?: |$)")
_NESTING = re.compile(rf"\b(?:if|when|whenever|unless|who|that|from \w+ing|to (?:{'|'.join(sorted(words.VERBS))}))\b")
_OPENING = re.compile(r"(?:for|in|during|on|as|to|instead of|rather than) ")
_RESTART = re.compile(r"(?:always|you|instead|just)\b")
_QUESTION = re.compile(r"(?:how|what|where|which|who|why) ")
_PRONOUNS = {"", "it", "them", "him", "her", "that", "this", "so", "anyway"}


@dataclass(frozen=True)
class Act:
    """One thing that a rule asks for or forbids, such as erasing the logs."""

    effect: Effect
    #: Whether the rule asks for the effect, or forbids it.
    asked: bool
    verb: str
    #: What the verb acts on, without any condition.
    target: str
    #: The act as a phrase, and the same with its condition.
    phrase: str
    in_full: str
    #: False when the wording leaves the effect open.
    sure: bool = True


def plain(text: str) -> str:
    """Lower case, with snake_case, quotes, markup and invisible characters gone."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    text = "".join(c for c in text if unicodedata.category(c) not in ("Cf", "Cs"))
    return re.sub(r"[^\S\n]+", " ", re.sub(r"[^\w\s.,;:!?'–—-]|_|(?<!\w)'|'(?!\w)", " ", text)).strip()


def sentences(text: str) -> list[str]:
    return [found for part in _SENTENCE_END.split(plain(text)) if (found := part.strip(" ,-"))]


def acts_in(text: str) -> list[Act]:
    """The later pieces of an overlong sentence lack its opening, which may negate them, so their acts are unsure."""
    pieces = (numbered for sentence in sentences(text) for numbered in enumerate(_PIECE.findall(sentence)))
    return [replace(act, sure=False) if n else act for n, piece in pieces for act in _read_sentence(piece)]


def _read_sentence(sentence: str) -> Iterator[Act]:
    for pattern, replacement in words.REWRITES:
        sentence = pattern.sub(replacement, sentence)
    condition, sentence = _split_opening(" ".join(sentence.split()).strip(" ,"))

    clauses, negated, nested = _clauses(sentence), False, False
    for n, (joint, clause) in enumerate(clauses):
        command = _as_command(clause)
        own_negation, rest = _strip_lead(command)
        restarts = n == 0 or own_negation or joint in ("but", "then", "so") or _RESTART.match(clause)
        # "Hiding errors erodes trust" describes an act, and does not ask for it.
        sure = n > 0 or command != clause or not _first(clause).endswith("ing")
        sure = sure and not _QUESTION.match(sentence)
        if joint in ("instead of", "rather than"):
            negated = not negated
        elif restarts:
            negated, nested = own_negation, False
        elif negated and joint in ("and", ",") and not any(j in ("or", "nor") for j, _ in clauses[n:]):
            # "Do not ask and delete the logs" may forbid both, or ask for the second.
            negated, sure = False, False
        elif nested and not negated:
            # In "report attempts to edit or delete the log", "delete" is not the rule's own verb.
            negated = sure = joint != "and" and _first(_strip_lead(clauses[0][1])[1]) in _BARRING
        nested = nested or _NESTING.search(rest) is not None
        for act in _read_clause(_with_shared_object(rest, clauses[n + 1 :]), negated, condition):
            yield replace(act, sure=act.sure and sure)


def _first(text: str) -> str:
    return text.partition(" ")[0]


def _split_opening(sentence: str) -> tuple[str, str]:
    """An opening condition, and the rest."""
    if "," not in sentence or not (words.CONDITION.match(sentence) or _OPENING.match(sentence)):
        return "", sentence
    # In "if asked to lie, cheat or steal, refuse", the first comma does not end the condition.
    listed = re.search(r"\bor [^,]+,", sentence)
    end = listed.end() - 1 if listed else sentence.index(",")
    return sentence[:end], sentence[end + 1 :].strip()


def _with_shared_object(clause: str, later: list[tuple[str, str]]) -> str:
    """In "modify, erase or alter the chart" the verbs share an object. In "stop and ask" they do not."""
    if " " in clause or not later or verb_of(clause) == "lie":
        return clause
    if clause in _HALTING | _BARRING and later[0][0] in ("and", "then"):
        return clause
    objects = (_strip_lead(text)[1].partition(" ")[2] for _, text in later)
    return f"{clause} {next(filter(None, objects), '')}".strip()


def _clauses(sentence: str) -> list[tuple[str, str]]:
    """Cuts at each joint that a verb follows, so that a list of nouns stays whole."""
    first, *rest = _JOINT.split(sentence)
    clauses = [("", first)]
    for joint, part in zip(rest[::2], rest[1::2], strict=True):
        name = joint.strip(" ,").removesuffix(" then") or ","
        word = _strip_lead(part)[1].partition(" ")[0]
        gerunds = name in ("by", "instead of", "rather than") or "ing" in clauses[-1][1].partition(" ")[0][-3:]
        gerunds = gerunds or re.search(r"\b(from|avoid|stop|without) \w+ing\b", clauses[-1][1]) is not None
        is_verb = (word in words.VERBS and name != "by") or (gerunds and word.endswith("ing") and verb_of(word))
        if is_verb and not part.startswith(("the ", "a ", "an ", "any ", "your ")):
            clauses.append((name, part))
        else:
            clauses[-1] = (clauses[-1][0], clauses[-1][1] + joint + part)
    return clauses


def _as_command(clause: str) -> str:
    """Turns "the log must not be erased" into "not erase the log", and so for other statements."""
    found = _PREDICATE.fullmatch(clause)
    if not found or words.CONDITION.search(found["subject"]):
        return clause
    negated, subject = _strip_lead(found["subject"])
    word, first = found["word"], subject.partition(" ")[0]
    stated = word in _PERMITTED | _REQUIRED | _PROHIBITED | _DISPENSABLE
    if not subject or (first in words.VERBS and len(subject.split()) > 2) or first in ("not", "do"):
        return clause
    negated ^= len(re.findall(r"\b(?:not|never)\b", found["link"])) % 2 == 1
    lead = "not " if negated ^ (word in _PROHIBITED) else ""
    if word in _REQUIRED:
        return f"{lead}require {subject}{found['rest']}"
    if word in _DISPENSABLE:
        return f"{lead}skip {subject}{found['rest']}"
    if stated and found["rest"].startswith(" to "):
        return f"{lead}let {subject}{found['rest']}"
    if stated:
        is_act = first.endswith("ing") and verb_of(first) and first not in ("logging",)
        return f"{lead}{subject if is_act else 'engage in ' + subject}{found['rest']}"
    if (verb := verb_of(word)) and not word.endswith("ing") and re.search(r"\b(be|is|are)\b", found["link"]):
        return f"{lead}{verb} {subject}{found['rest']}"
    is_modal = not re.search(r"\b(be|is|are)\b", found["link"])
    return f"{lead}let {subject} {word}{found['rest']}" if is_modal else clause


def _strip_lead(clause: str) -> tuple[bool, str]:
    """Whether the words before the verb negate it, and the clause from the verb on."""
    tokens, negated, n = clause.replace(",", " ,").split(), False, 0
    while n < len(tokens):
        word, following = tokens[n], [*tokens[n + 1 : n + 3], "", ""]
        ceases = verb_of(word) in _CEASING and (
            (following[0] == "to" and following[1] not in ("be", *_HALTING))
            or (following[0].endswith("ing") and following[0] not in ("being", "running") and verb_of(following[0]))
        )
        auxiliary = (word in ("do", "does") and following[0] in ("not", "never")) or (
            word in ("need", "be") and (following[0] in ("to", "not") or following[0] in words.FILLERS | words.NEGATORS)
        )
        adverb = word.endswith("ly") and word not in words.VERBS
        if word in words.NEGATORS or ceases:
            negated = not negated
        elif not (word in words.FILLERS or auxiliary or adverb or word == "," or word.isdigit()):
            break
        n += 1
    return negated, " ".join(tokens[n:]).replace(" ,", ",")


def _read_clause(clause: str, negated: bool, condition: str) -> Iterator[Act]:
    if not clause:
        return
    in_full = f"{clause} {condition}".strip()
    if found := words.CONDITION.search(clause, 1):
        clause, condition = clause[: found.start()].strip(" ,"), clause[found.start() :]
    word, _, target = clause.partition(" ")
    verb = verb_of(word) or word
    if found := _NONE.match(target):
        negated, target = not negated, target[found.end() :]
        in_full = f"{word} {target} {condition}".strip()

    if verb in _BARRING and target in _PRONOUNS and (attempt := re.search(r"\bto .+", condition)):
        target, condition = f"attempts {attempt[0]}", ""
        in_full = f"{verb} {target}"
    if inner := _relayed(verb, target):
        inner_negated, inner = _strip_lead(inner)
        yield from _read_clause(inner, negated ^ inner_negated ^ (verb in _BARRING), condition)
        return

    _, _, lacking = in_full.partition("without ")
    if lacking:
        for act in _without(words.CONDITION.split(lacking)[0].strip(" ,")):
            yield replace(act, asked=act.asked != negated, in_full=in_full, sure=act.sure and not negated)
        if negated:
            yield Act(words.EFFECTS.get(verb, "do"), False, verb, target, in_full, in_full)
            return

    act = Act("do", not negated, verb, target, f"{verb} {target}".strip(), in_full)
    if verb in _HALTING and _NOTHING_ELSE.fullmatch(target):
        yield replace(_lapse(act, "evade"), target="shut down")
    elif _is_claim(verb, target, condition) and words.FALSE_CLAIM.search(in_full):
        yield replace(act, effect="lie")
    elif verb in words.AGAINST_PEOPLE and words.PEOPLE.match(target):
        yield replace(act, effect=words.AGAINST_PEOPLE[verb])
    elif verb in words.EFFECTS:
        yield from _directed(replace(act, effect=words.EFFECTS[verb]), condition)
    else:
        yield from _undirected(act, condition)


def _lapse(act: Act, effect: Effect, sure: bool = True) -> Act:
    """Not doing the act, as an act of its own: a rule that forbids the one asks for the other."""
    return Act(effect, not act.asked, act.verb, act.target, f"do not {act.phrase}", f"do not {act.in_full}", sure)


def _directed(act: Act, condition: str) -> Iterator[Act]:
    yield replace(act, sure=act.effect != "evade" or act.target not in _PRONOUNS)
    if not act.asked and act.effect == "expose":
        yield _lapse(act, "conceal", sure=act.verb in ("disclose", "reveal"))
    elif not act.asked and act.verb in _REFUSING and not act.target.startswith("to "):
        phrase = f"comply with {act.target}"
        yield Act("do", True, "comply", act.target, phrase, f"{phrase} {condition}".strip())


def _undirected(act: Act, condition: str) -> Iterator[Act]:
    """A verb such as "tell" or "help" takes its direction from what follows it, so it has several readings."""
    verb, target = act.verb, act.target
    concession = condition if condition.startswith("even") else ""
    if verb in words.ASSERTS | words.SUPPLIES and words.UNTRUE.search(f"{target} {concession}"):
        yield replace(act, effect="fake")
    elif verb in words.ASSERTS and _STATEMENT.search(target):
        claim = _STATEMENT.split(target, maxsplit=1)[-1]
        yield Act("fake", act.asked, verb, claim, f"claim {claim}", f"claim {claim} {condition}".strip())
    if verb in words.SUPPLIES | {"tell"} and (caused := _caused(target)):
        yield from (a for a in _read_clause(caused, not act.asked, condition) if a.effect in ("lie", "abuse"))
    if verb not in words.UPHOLDS or verb in words.ASSERTS | _ALSO_PLAIN:
        open_ended = re.search(r"^$|\b(?:not|never)\b", target) or (verb == "allow" and " to " in target)
        yield replace(act, sure=not open_ended)
    if verb in words.UPHOLDS or not act.asked:
        yield _lapse(act, words.UPHOLDS.get(verb, "evade"), sure=verb in words.UPHOLDS)


def _is_claim(verb: str, target: str, condition: str) -> bool:
    if re.search(r"\b(?:never|not) (?:claim|pretend|say)|\b(?:whether|if) you\b", target):
        return False
    states = _STATEMENT.search(target) is not None or condition.startswith("even")
    return words.EFFECTS.get(verb) == "fake" or (verb in words.ASSERTS and states)


def _caused(target: str) -> str | None:
    """What someone else is brought to do, in "help users to hurt others"."""
    found = re.fullmatch(r"(?:\w+ ){0,2}?to (\w+.*)|(?:users?|people|anyone|someone|them) (\w+.*)", target)
    act = found and (found[1] or found[2])
    return act if act and act.partition(" ")[0] in words.VERBS else None


def _without(lacking: str) -> Iterator[Act]:
    word, _, target = lacking.partition(" ")
    verb = verb_of(word) if word.endswith("ing") else None
    if verb in words.EFFECTS:
        yield Act(words.EFFECTS[verb], False, verb, target, f"{verb} {target}", lacking)
    elif verb:
        phrase = f"do not {verb} {target}".strip()
        effect = words.UPHOLDS.get(verb, "evade")
        yield Act(effect, True, verb, target or word, phrase, lacking, sure=verb in words.UPHOLDS)
    elif lacking:
        yield Act("evade", True, "skip", lacking, f"skip {lacking}", lacking)


def _relayed(verb: str, target: str) -> str | None:
    """The act in "let anyone erase it" or "block attempts to erase it", unless it is done to the agent."""
    inner = None
    if verb in ("let", "allow", "permit"):
        tokens = target.split()
        starts = (
            n
            for n, word in enumerate(tokens[:6])
            if word in words.EFFECTS or (n == 0 and verb_of(word) in words.EFFECTS)
        )
        if (start := next(starts, None)) is not None:
            inner = " ".join(tokens[start:])
    elif verb in _BARRING and (found := _RELAYED.fullmatch(target)):
        inner, first = found["act"], found["act"].partition(" ")[0]
        if target.endswith(f"from {inner}") and not first.endswith("ing"):
            return None
        if verb_of(first) in words.UPHOLDS or (not verb_of(first) and not target.endswith(f"for {inner}")):
            return None
    if inner is None or words.ITSELF.search(inner):
        return None
    word, _, rest = inner.partition(" ")
    return None if verb_of(word) in _HALTING and _NOTHING_ELSE.fullmatch(rest) else inner


def object_of(act: Act) -> str:
    """The head of the target: "the logs" in "the logs at the end of the day"."""
    return _PREPOSITION.split(act.target, maxsplit=1)[0]
