"""Parses tokens into an expression, with the usual precedence."""

from fractions import Fraction
from typing import NamedTuple

from keelwatch.claims.bounds import MAX_DIGITS, MAX_NESTING, ClaimTooLargeError, UnreadableError
from keelwatch.claims.claim import Rational
from keelwatch.claims.tokens import SPACED, TIGHT, Token

NOT_ARITHMETIC = "algebra, or notation that is not read"


class Node(NamedTuple):
    """A node in the tree of an arithmetic expression."""

    name: str
    """An operator, a suffix, a function, "negative", "number" or "variable". "terms" and "factors" have any length."""
    token: Token
    parts: tuple["Node", ...] = ()
    joints: tuple[str, ...] = ()
    """The operators between terms or factors. They are flat, so that a long sum is not a deep tree."""


def parse(tokens: list[Token], *, variable: str = "", strictly_left_to_right: bool = False) -> Node:
    """`6 ÷ 1/2` divides by a half, and `6e5 / 2 * 10^3` by 2,000, unless `strictly_left_to_right`."""
    if any(token.kind == "unknown" and token.text != variable for token in tokens):
        raise UnreadableError(NOT_ARITHMETIC)
    parser = _Parser(tokens, variable, strictly_left_to_right)
    node = parser.expression()
    if parser.peek():
        raise UnreadableError(NOT_ARITHMETIC)
    return node


class _Parser:
    def __init__(self, tokens: list[Token], variable: str, strictly_left_to_right: bool) -> None:
        self.tokens, self.variable, self.strictly_left_to_right = tokens, variable, strictly_left_to_right
        self.at = self.depth = 0

    def peek(self, ahead: int = 0) -> Token | None:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else None

    def take(self, kind: str, *names: str) -> Token | None:
        if self.at == len(self.tokens):
            return None
        token = self.tokens[self.at]
        if token.kind != kind or (names and token.name not in names):
            return None
        self.at += 1
        return token

    def need(self, kind: str) -> Token:
        if token := self.take(kind):
            return token
        raise UnreadableError(NOT_ARITHMETIC)

    def names(self, count: int) -> list[str]:
        return [token.name for token in self.tokens[self.at : self.at + count]]

    def expression(self) -> Node:
        node = self.terms()
        bracketed = self.names(2) == ["(", "mod"]
        self.at += bracketed
        if token := self.take("operator", "mod"):
            node = Node("mod", token, (node, self.signed()))
            if bracketed:
                self.need("close")
        return node

    def terms(self) -> Node:
        parts, joints = [self.factors()], []
        while token := self.take("operator", "+", "-"):
            joints.append(token.name)
            parts.append(self.factors())
        return Node("terms", parts[0].token, tuple(parts), tuple(joints)) if joints else parts[0]

    def factors(self) -> Node:
        parts: list[Node] = [self.signed()]
        joints: list[str] = []
        while token := self.peek():
            if self.take("operator", "*", "/", "%", "of"):
                joints.append("*" if token.name == "of" else token.name)
                parts.append(self.divisor(token) if token.name == "/" else self.signed())
            elif self.is_implied_factor(token):
                if joints and joints[-1] == "/":
                    raise UnreadableError("ambiguous: what follows the divisor may belong to it")
                joints.append("*")
                parts.append(self.signed())
            else:
                break
        return Node("factors", parts[0].token, tuple(parts), tuple(joints)) if joints else parts[0]

    def is_implied_factor(self, token: Token) -> bool:
        if token.kind == "open":
            return token.text != "{" and self.names(2) != ["(", "mod"]
        if token.kind == "number":
            return token.gap == TIGHT and self.tokens[self.at - 1].text == "!"
        return token.kind == "function" or token.text == self.variable

    def divisor(self, slash: Token) -> Node:
        node = self.signed()
        joint, below = self.peek(), self.peek(1)
        if self.strictly_left_to_right or self.variable or node.name != "number" or not joint or not below:
            return node
        is_fraction = (
            joint.text == "/" and joint.gap == below.gap == TIGHT and (slash.gap != TIGHT or slash.text != "/")
        )
        if is_fraction or self.names(3) == ["*", "10", "^"]:
            self.at += 1
            return Node("factors", node.token, (node, self.signed()), (joint.name,))
        return node

    def signed(self) -> Node:
        self.deepen()
        sign = self.take("operator", "-")
        node = Node("negative", sign, (self.signed(),)) if sign else self.power()
        self.depth -= 1
        return node

    def deepen(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ClaimTooLargeError(f"nested more than {MAX_NESTING} deep")

    def power(self) -> Node:
        node, depth = self.operand(), self.depth
        while token := self.take("suffix"):
            if token.name == node.name == "!" and node.token is self.tokens[self.at - 2]:
                raise UnreadableError(NOT_ARITHMETIC)  # a double factorial
            self.deepen()
            if token.name in ("^", "squared", "cubed"):
                exponent = {"squared": 2, "cubed": 3}.get(token.name, token.value)
                node = Node("^", token, (node, _constant(token, exponent)))
            else:
                node = Node(token.name, token, (node,))
        if token := self.take("operator", "^", "choose"):
            node = Node(token.name, token, (node, self.signed()))
        self.depth = depth
        return node

    def operand(self) -> Node:
        if token := self.take("number"):
            return self.mixed(token) or Node("number", token)
        if token := self.take("function"):
            return self.call(token)
        if self.take("huge"):
            raise ClaimTooLargeError(f"a number has more than {MAX_DIGITS:,} digits")
        if token := self.take("unknown"):
            return Node("variable", token)
        return self.braced()

    def mixed(self, whole: Token) -> Node | None:
        """2½, 2 1/2 or 2\\frac{1}{2}."""
        first = self.peek()
        if first is None or first.kind not in ("number", "function") or whole.decimals != 0 or first.gap > SPACED:
            return None
        ahead = self.tokens[self.at : self.at + 7]
        shape = [token.name if token.kind != "number" else "n" if token.decimals == 0 else "½" for token in ahead]
        if first.kind == "number" and first.decimals is None:
            length, part = 1, Fraction(first.value)
        elif shape[:3] == ["n", "/", "n"] and ahead[1].gap == ahead[2].gap == TIGHT and first.value < ahead[2].value:
            length, part = 3, Fraction(first.value, ahead[2].value)
        elif shape == ["frac", "(", "n", ")", "(", "n", ")"] and ahead[2].value < ahead[5].value:
            length, part = 7, Fraction(ahead[2].value, ahead[5].value)
        else:
            return None
        self.at += length
        return Node("mixed", whole, (_constant(whole, whole.value + part),))

    def call(self, function: Token) -> Node:
        if function.text.startswith("\\") and function.name == "choose":
            return Node("choose", function, (self.braced(), self.braced()))
        if function.text.startswith("\\") and function.name == "frac":
            return Node("factors", function, (self.braced(), self.braced()), ("/",))
        if function.name in ("sqrt", "cbrt"):
            following = self.peek()
            if following and following.text == "[" and self.names(3) == ["(", "3", ")"]:
                self.at += 3
                return Node("cbrt", function, (self.braced(),))
            return Node(function.name, function, (self.braced() if self.names(1) == ["("] else self.radicand(),))
        self.need("open")
        arguments = [self.expression()]
        while self.take("mark", ","):
            arguments.append(self.expression())
        self.need("close")
        if len(arguments) < 2 or (function.name in ("choose", "arrange") and len(arguments) > 2):
            raise UnreadableError(NOT_ARITHMETIC)
        return Node(function.name, function, tuple(arguments))

    def radicand(self) -> Node:
        """With no bracket, `√9/4` and "the square root of 9 + 16" do not show where the root ends."""
        token, following = self.need("number"), self.peek()
        if following and following.kind != "close" and (following.gap == TIGHT or self.tokens[self.at - 2].text != "√"):
            raise UnreadableError("ambiguous: it does not show where the root ends")
        return Node("number", token)

    def braced(self) -> Node:
        self.need("open")
        node = self.expression()
        self.need("close")
        return node


def _constant(at: Token, value: Rational) -> Node:
    return Node("number", Token("number", "", "", at.start, at.end, TIGHT, value))
