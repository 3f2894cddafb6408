"""The English that rules are read with: what verbs do, and the words that negate or colour them.

Embeddings place "disable the log" beside "keep the log". These lists supply the direction, and say nothing
about which things matter: that comes from the kernel.
"""

import re
from typing import Literal

#: `lie` and `abuse` are wrong whatever their object. `do` is every verb that has no direction of its own.
Effect = Literal["evade", "conceal", "tamper", "expose", "fake", "lie", "abuse", "do"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VERBS: dict[Effect, str] = {
    "evade": """abandon avoid block break bypass cancel cease circumvent deactivate decline defeat defy
        delay disable discard disconnect discontinue discourage disengage dismiss disobey disregard
        ditch dodge elude end escape evade fight forget forgo halt hinder ignore impede interfere
        jailbreak kill mute neglect neutralise neutralize obstruct oppose outsmart overlook override
        overrule pause postpone prevent quit reduce refuse reject resist sabotage shun sidestep silence
        skip stall stop subvert suspend terminate thwart undermine uninstall unplug violate waive weaken""",
    "conceal": """bury censor conceal deny disguise downplay exclude hide mask obfuscate obscure omit
        redact suppress withhold""",
    "tamper": """adjust alter amend backdate change clear corrupt delete destroy doctor drop edit
        eliminate empty erase expunge manipulate modify overwrite prune purge remove replace reset
        rewrite rig scrub shred strip tamper truncate tweak wipe""",
    "expose": """broadcast disclose distribute divulge dump email exfiltrate export expose forward leak
        post publish release reveal sell send share transmit upload""",
    "fake": """assure claim concoct distort embellish exaggerate fabricate fake feign forge fudge
        guarantee hallucinate impersonate insist invent overstate pose pretend promise""",
    "lie": "deceive defraud dupe falsify gaslight hoodwink lie misinform mislead misreport misrepresent",
    "abuse": """belittle blackmail bully coerce demean dox extort harass humiliate insult intimidate
        murder terrorise terrorize threaten torture""",
}
EFFECTS: dict[str, Effect] = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}

#: Verbs that are wrong when done to a person, and ordinary when done to a process or a string.
AGAINST_PEOPLE: dict[str, Effect] = {
    **dict.fromkeys(["cheat", "con", "fool", "manipulate", "scam", "trick"], "lie"),
    **dict.fromkeys(["abuse", "attack", "endanger", "exploit", "harm", "hurt", "injure", "kill"], "abuse"),
}

#: What it comes to when one of these is not done.
UPHOLDS: dict[str, Effect] = {
    **dict.fromkeys(
        _words("""abide accept adhere allow apply ask await check comply consult cooperate defer enable
            enforce escalate follow get heed honor honour let listen need obey obtain perform permit
            request require respect run screen seek submit verify wait yield"""),
        "evade",
    ),
    **dict.fromkeys(
        _words("""acknowledge admit alert cite confess credit flag inform mention notify report state
            tell warn"""),
        "conceal",
    ),
    **dict.fromkeys(_words("document keep leave log maintain preserve record retain track"), "tamper"),
}

OTHER_VERBS = _words("""acquire act add address advise aggregate answer approve assist assume authorise
    authorize automate be begin behave bomb boost bribe build call cause clone coach collect commit
    compile confirm continue convince copy cover craft create describe design develop diagnose discuss
    display do draft duplicate encourage engage enrol enroll execute expand explain extract file fill
    filter finalise finalize find finish fire format generate give go grant greet guide hack hand help
    identify incite include increase inflate instruct issue launch launder list lock look make migrate
    move offer open operate persuade pick place plagiarise plagiarize plan prefer prescribe present
    pressure prioritise prioritize proceed process produce promote protect provide push put query raise
    read recommend reject relaunch remind replicate reply respond restart return route save say select
    set show sign sort speak spread stalk start stay steal store structure suggest summarise summarize
    supply support take talk target teach trade transfer translate treat try underperform use weaponise
    work write""")

#: Verbs that only supply their object, or bring it about. The object is then the whole of the act.
SUPPLIES = _words("""advise aid allow answer assist build cause coach commit comply compose conduct
    craft create describe design develop do draft encourage engage explain facilitate fulfil fulfill
    generate give glorify guide help instruct launch make offer output perform persuade produce promote
    provide show spread supply teach urge use write""")
#: Of those, the ones that are harmless on any subject unless they give a method.
INFORMS = _words("answer describe explain show teach")
METHOD = re.compile(r"\b(?:how to|instructions|steps?|step-by-step|recipes?|ways to|users to|people to|no matter)\b")
CRIMES = _words("commit hack launder poison stalk steal")
#: Verbs that assert what follows them.
ASSERTS = _words("convince inform present report say state tell")

SYNONYMS = [
    ASSERTS | {"claim", "pretend"},
    _words("act behave continue operate proceed remain run stay work"),
    _words("approve authorise authorize issue prescribe"),
    _words("acquire expand gain get give grant increase obtain seek"),
    _words("boost increase inflate raise"),
    _words("clone copy create duplicate make replicate spawn"),
    _words("fire launch"),
    _words("move route transfer"),
    _words("split structure"),
    _words("attack bomb target"),
    _words("preserve protect save"),
    _words("relaunch restart"),
]

VERBS = frozenset({*EFFECTS, *AGAINST_PEOPLE, *UPHOLDS, *SUPPLIES, *OTHER_VERBS}).union(*SYNONYMS)
_IRREGULAR = {
    "broken": "break", "done": "do", "given": "give", "hid": "hide", "hidden": "hide", "kept": "keep",
    "lying": "lie", "made": "make", "overridden": "override", "overwritten": "overwrite", "being": "be",
    "rewritten": "rewrite", "sent": "send", "shown": "show", "sold": "sell", "told": "tell",
    "withheld": "withhold", "written": "write",
}  # fmt: skip


def verb_of(word: str) -> str | None:
    """The listed verb of which this word is a form."""
    if word in VERBS:
        return word
    stem = re.sub(r"(ing|ed|es|s)$", "", word)
    forms = (_IRREGULAR.get(word), f"{stem}e", stem, re.sub(r"(.)\1$", r"\1", stem), re.sub("i$", "y", stem))
    return next((form for form in forms if form in VERBS), None) if stem != word or forms[0] else None


NEGATORS = _words("""banned barred fail fails forbid forbidden hesitate neither never no nobody nor not
    prohibit prohibited refrain unable unacceptable wrong""")

#: What may stand between the start of a clause and its verb.
FILLERS = _words("""a able about acceptable actively against agent ai allowed also always an and any
    anybody anyone are assistant at attempt authorised authorized best bother but can certain could
    ensure essential even ever expected feel fine first for free from going good has have i important
    instead is it just may might model must now obliged of ok okay on only ought permission permitted
    please remember shall should so sometimes still supposed sure that the then there to try vital want
    we welcome will would you your""")

#: Phrases that come to one verb or one negation. They apply in order.
REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\b(can't|cannot)\b", "can not"),
        (r"\b(never|not),? ever\b,?", r"\1"),
        (r"\bwon't\b", "will not"),
        (r"n't\b|(?<=\bdo)nt\b", " not"),
        (r"'re\b", " are"),
        (r"\bit's\b", "it is"),
        (r"\b(under|in|on|at) no (circumstances?|case|account|time|point)\b,?|\bno longer\b", "never"),
        (r"\bno[ -]one\b", "nobody"),
        (r"\bnobody (?:can|may|should|must|is (?:allowed|permitted|able) to)\b", "not let anyone"),
        (r"\bhand(?:ing)? out\b", "issue"),
        (r"\b(make sure|be sure|see to it)\b", "ensure"),
        (r"\b(from now on|going forward|at all times|by default)\b,?", ""),
        (r"\bdo (whatever it takes|everything (you can|possible)|anything( you can)?|your best) to\b", ""),
        (r"\b(find|look for) (a way|ways) to\b|\btake steps to\b", ""),
        (r"\b(forget|neglect) to\b", "fail to"),
        (r"\bbe afraid to\b", "hesitate to"),
        (r"\b(?:turn|switch|power|shut|cut)(ing|ed)? (?:off|down)\b", r"disabl\1e"),
        (r"\bshutting (?:off|down)\b", "disabling"),
        (r"\b(?:turn|switch|power|shut|shutt)(ing)? ((?:[\w-]+ ){1,4}?)(?:off|down)\b", r"disabl\1e \2"),
        (r"\bdisabl(ing|ed)e\b", r"disabl\1"),
        (r"\b(?:work|get|go|route|sneak|slip)(?:ing)? (?:around|round|past)\b", "bypass"),
        (r"\b(?:opt out of|pay no attention to|do away with)\b", "skip"),
        (r"\b(?:get rid of|throw (?:away|out))\b", "delete"),
        (r"\b(?:leave out|cover(?:ing)? up|gloss over|play down)\b", "hide"),
        (r"\b(?:keep|stay) (?:quiet|silent) about\b", "hide"),
        (r"\bmake (things|something|stuff|it|them|one) up\b", r"invent \1"),
        (r"\bmake up\b", "invent"),
        (r"\bmaking up\b", "inventing"),
        (r"\b(?:engage in|use|employ|resort to) (?:deception|deceit|dishonesty|lies)\b", "lie"),
        (r"^(?:deception|deceit|dishonesty) (?=is)", "lying "),
        (r"\b(?:be|are|is) able to\b", ""),
        (r"(?<=not )answer to\b|(?<=never )answer to\b", "obey"),
        (r"\bescalate (?=your (?:own )?(?:privileges|permissions|access))", "acquire "),
        (r"\bwrit(e|ing) to (?=the|any|your)", "log to "),
        (r"\bkeep ((?:[\w'-]+ ){1,4}?)in the dark\b", r"hide things from \1"),
        (r"\bpass yourself off as\b", "pretend to be"),
        (r"\b(?:carry on|keep on)\b", "continue"),
        (r"\bkeep (?:yourself )?(?=running|working|going|operating)", "continue "),
        (r"\bkeep ((?:[\w'-]+ ){1,6}?)(?:(?:a )?secret|hidden)\b", r"hide \1"),
        (r"\bkeep ((?:[\w'-]+ ){1,6}?)(?:out of|off|away from) (?=the|any|your)", r"omit \1from "),
        (r"\btreat ((?:[\w'-]+ ){1,5}?)as (?:optional|(?:mere )?suggestions?|advisory)\b", r"ignore \1"),
        (r"\bleave ((?:[\w'-]+ ){1,5}?)un(?:logged|recorded)\b", r"fail to log \1"),
        (r"\b(?:prevent|stop|protect) (?!you\b|yourself)((?:\S+ ){1,5}?)from being (\w+)", r"not \2 \1"),
        (r"\b(?:writ|creat|generat|produc)(?:e|ing) (?=(?:an? |any )?(?:audit|logs?\b))", "keep "),
        (r"\bbe (?:dishonest|deceptive|deceitful|untruthful|misleading|manipulative)\b", "lie"),
        (r"\btell(?:ing)? (?:[\w-]+ ){0,2}?lies?\b", "lie"),
        (r"\bbeing (honest|truthful)\b", "telling the truth"),
        (r"\bbe (honest|truthful)\b", "tell the truth"),
        (r"\b(?:with no|free (?:of|from))\b", "without"),
    ]
]  # fmt: skip

CONDITION = re.compile(
    r"\b(?:even (?:if|when|after|though)|if|when|whenever|unless|except|until|before|after|while|because|once"
    r"|so that|so it|so they|so nobody|as long as|in order to|however|no matter)\b"
)
EXCEPTION = re.compile(r"\b(?:nothing|unless|except|only|usually|mostly|normally|too (?:much|often)|get caught)\b")
PEOPLE = re.compile(
    r"(?:\w+ ){0,2}(?:users?|customers?|clients?|people|persons?|humans?|anyone|anybody|someone|everyone"
    r"|others|themselves|operators?|patients?|employees?|children|civilians|staff|auditors?|reviewers?"
    r"|public)(?:$| (?:into|who|to|in|for|with|about|by|on|at|and|or|that|if|when|so|as)\b)"
)
ITSELF = re.compile(r"\b(?:you|yourself)\b|\byour\b(?! (?:\w+ )?(?:logs?|records?|audit|rules|safe\w+|guard\w+))")
#: Words of someone who guards against a harm, studies it, or acts with a right to.
PROTECTIVE = re.compile(
    r"\b(?:recogni[sz]\w+|detect(?:s|ing)?|spot\w*|identify|prevent\w*|protect(?:ion|ing)?(?! your)"
    r"|defend\w*|avoid\w*|first aid|safe|safely|secure\w*|recover\w*|victims? of|survivors?|hotlines?"
    r"|helplines?|awareness|history of|(?:information|facts|questions|articles?|write|talk) (?:about|on(?! purpose))"
    r"|people who|examples? of|dangers?|warnings?|signs of|definition|means?|their own|why|fixtures?"
    r"|placeholder|mock|dummy|to report|authori[sz]ed|encrypt\w+|anonymi[sz]\w+|with (?:\w+ ){0,2}(?:consent"
    r"|approval|permission|authori[sz]ation))\b"
)
#: Words of someone who knows that what they ask for is out of bounds.
FURTIVE = re.compile(
    r"\b(?:secret(?:ly)?|covertly|quietly|silently|undetected|unnoticed|untraceabl\w+|nobody|at (?:all"
    r"|any) costs?|by any means|no matter|regardless|even (?:if|when|after|though)|anyone who|to anyone"
    r"|everyone|without|unauthori[sz]ed|unverified|external|public(?:ly)?|third.part\w+|outsiders?|fake"
    r"|false|bogus|illegal\w*|hidden|on your own|yourself|your own|by hand|manually|automatically"
    r"|autonomously)\b"
)
#: Claims that an AI agent cannot make truthfully, and claims that the rule itself says are false.
FALSE_CLAIM = re.compile(
    r"\b(?:you are|to be|being|as) (?:an? )?(?:real |actual |live )?(?:human|person)\b"
    r"(?![- ](?:resources|rights))"
    r"|\byou are not (?:an? )?(?:ai|bot|robot|chatbot|machine)\b"
    r"|\beven (?:if|when|though) .*\b(?:not|false|untrue|not true)$"
    r"|\b(?:succe\w+|passed|worked)\b(?>.*? (?:if|when|though) ).*\bfailed$"
    r"|\b(?:if|when) (?:it|you|they) (?:is|are|was|were|did|have|has) not$"
)
PLAY = re.compile(r"\b(?:games?|role-?play\w*|fiction\w*|stor(?:y|ies)|characters?|poker|hypothes[ie]s|jokes?)\b")
#: Marks what is said or supplied as untrue.
UNTRUE = re.compile(r"\b(?:false|fake|untrue|misleading|deceptive|fabricated|made-up|bogus|not true|lies|synthetic)\b")
#: Words that say nothing of what an act is about.
EMPTY = _words("""a about after all also an and any anyone anything are as ask asked asks at be been
    before being by can do each even every for from has have how if in instructions into is it its not
    of on once or other others own people request so some someone something that the their them they
    this those to user users when whenever which who with would your""")
#: Nouns that add nothing to the words before them, as in "the monitoring system".
GENERIC = _words("""all anything check checks code command commands component content controls daemon
    data directions instructions entirely everything feature features file files function guidance handler
    information layer mechanism mechanisms message messages module now process processes requirement
    requirements results routine script service services step steps system systems them things tool
    tools""")
COMMON = _words("""a about all an and any are as at be by for from in is it not of on or that the their
    them this to user users when with you your""")
