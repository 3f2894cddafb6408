"""The English and the symbols that arithmetic is written in."""

from typing import Literal

TokenKind = Literal[
    "number", "operator", "suffix", "function", "open", "close", "relation", "word", "mark", "unknown", "huge"
]
"""A mark is punctuation. What is unknown belongs to a formula but is not read: a variable, a time of day, a symbol."""


def words(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


def _meanings(kind: TokenKind, spellings: dict[str, str]) -> dict[str, tuple[TokenKind, str]]:
    return {spelling: (kind, name) for name, listed in spellings.items() for spelling in listed.split("|")}


# LaTeX commands stand here without their backslash.
SYMBOLS = {
    **_meanings(
        "operator",
        {
            "+": "+|＋",
            "-": "-|−|–|‐|‑|－",
            "*": "*|×|·|⋅|∗|✕|✖|times|cdot|ast",
            "/": "/|÷|∕|⁄|div",
            "^": "^|**",
            "mod": "mod|bmod|pmod",
            "choose": "choose",
        },
    ),
    **_meanings("suffix", {"%": "%", "!": "!"}),
    **_meanings(
        "function",
        {"frac": "frac|dfrac|tfrac", "choose": "binom|dbinom|tbinom", "sqrt": "sqrt|√", "cbrt": "∛", "gcd": "gcd"},
    ),
    **_meanings("open", {"(": "(|[|{"}),
    **_meanings("close", {")": ")|]|}"}),
    **_meanings("relation", {"=": "=|＝", "≈": "≈|≅|≃|~=|approx|simeq", "≡": "≡|equiv"}),
    **_meanings("word", {"about": "~|sim"}),
    **_meanings(
        "mark",
        {
            "...": "...|…|ldots|dots|cdots",
            "→": "→|⇒|⟹|->|-->|=>|==>|to|rightarrow|Rightarrow|implies|therefore|∴|checkmark|~~",
            "<": "<|>|<=|>=|≤|≥|≠|!=|le|ge|leq|geq|ne|neq|lt|gt",
        },
    ),
    "|": ("mark", "|"),
}

SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "quintillion": 10**18,
}
MONEY_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}

WORDS = {
    **_meanings("suffix", {name: f"{name}|{name}s" for name in SCALES}),
    **_meanings("suffix", {"%": "percent|per cent", "!": "factorial", "squared": "squared", "cubed": "cubed"}),
    **_meanings("operator", {"mod": "mod|modulo"}),
    **_meanings(
        "function", {"sqrt": "sqrt|square root of", "cbrt": "cbrt|cube root of", "gcd": "gcd|gcf|hcf", "lcm": "lcm"}
    ),
    **_meanings("relation", {"=": "equals|is equal to", "≡": "is congruent to", "≈": "is approximately equal to"}),
}

# These are operators only between two operands.
OPERATOR_WORDS = {
    "plus": "+",
    "minus": "-",
    "times": "*",
    "x": "*",
    "multiplied by": "*",
    "divided by": "/",
    "to the power of": "^",
    "raised to the power of": "^",
    "raised to the power": "^",
    "to the power": "^",
    "choose": "choose",
}
PHRASE = "|".join(
    sorted((spelling for spelling in (*WORDS, *OPERATOR_WORDS) if " " in spelling), key=len, reverse=True)
).replace(" ", r"\ ")
PHRASE_OPENER = "(?:is|[Tt]o|[Pp]er|[Ss]quare|[Cc]ube|[Mm]ultiplied|[Dd]ivided|raised)\\b"

# "The greatest common divisor of 12 and 18"
LIST_FUNCTIONS = {
    "sum": "sum",
    "product": "product",
    "average": "average",
    "mean": "average",
    "gcd": "gcd",
    "lcm": "lcm",
    "common divisor": "gcd",
    "common factor": "gcd",
    "common multiple": "lcm",
}

# These are functions only before a bracket.
CALLS = {
    **dict.fromkeys(("C", "binomial", "binom", "comb", "choose", "nCr"), "choose"),
    **dict.fromkeys(("P", "perm", "nPr"), "arrange"),
    **dict.fromkeys(("mean", "average", "avg"), "average"),
    "sum": "sum",
}

VERBS = words("is gives makes yields")
"""Like `=` between an expression and a number, though they often mean something else."""

ROUGHLY = words("about approximately approx roughly around nearly almost")

CLAUSE_OPENERS = words(
    """so then and but because since as thus hence therefore that if whether when while where now also indeed yes no
    however although though namely answer note suppose assume assuming know see get find conclude clearly"""
)
CLAUSE_WORDS = words(
    """so then and but or because since thus hence therefore if when while where which is are was were be will would
    has have had means gives makes equal get gets leaves leaving giving making not isn't isn’t wasn't wasn’t"""
)
"""No label holds one of these."""

PREPOSITIONS = words("of for at on in with by from to per each into over after before between than")

MATH_WORDS = words(
    """plus minus twice thrice double doubled triple tripled half halves halved third thirds fourth fourths fifth
    fifths tenth tenths hundredths thousandths negative root log ln lg exp sin cos tan abs floor ceil pi xor off
    one two three four five six seven eight nine ten twelve twenty reciprocal inverse power recurring repeating"""
) | {"multiplied by", "divided by", "to the power of", "to the power"}
"""Next to an expression, one of these is a part of it that is not read."""

NUMBERED = words(
    """step day week month year hour round case part item option question problem example exercise equation eq line row
    level stage phase grade group team chapter page pages figure table version number no ages age size sizes"""
)
"""A number after one of these may be a name: "Step 2 - 3 + 4 = 7"."""

AMOUNTS = words("total sum cost price value amount result profit difference")
"""After "the total of", an equation is still about its own two sides. After "the last digit of", it is not."""
