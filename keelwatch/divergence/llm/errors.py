"""What a provider's error means: a content filter, a text that is too long, a refused option, or an outage.

`diagnose` reads an error once, into a `RequestFailure`. The status and the body's `code`, `type` and `param` come
first. Anthropic, Gemini, most local servers and gateways that relay an error give no telling code, only a message, so
this module also reads words.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from keelwatch.errors import BadInputError, UnavailableError


class TooLongError(BadInputError):
    """The prompt does not fit the model. A shorter one may."""


class RateLimitedError(UnavailableError):
    """The service asks for fewer calls. A short call may pass where a long one has to wait."""


class TimedOutError(UnavailableError):
    """The service did not answer in time, on any try."""


class NotAReplyError(Exception):
    """A 200 that holds an error in place of a chat reply. Only `diagnose` reads its body."""

    def __init__(self, body: object) -> None:
        self.body = body


class ErrorCause(Enum):
    """Why a request failed."""

    FILTERED = auto()
    TOO_LONG = auto()
    OUTPUT_LIMIT = auto()
    ACCOUNT = auto()
    """The key, the model's name or the balance is wrong. Some services answer 400 to that, for every request."""


_RETRIED = {408, 429, 529}
_READ_CHARS = 500_000
# The statuses that each cause comes with. Gateways report a block as 403, 446 or 451, and some relay an error inside
# a 200 or a 500.
_STATUSES = {
    ErrorCause.FILTERED: {200, 400, 403, 422, 446, 451, 500},
    ErrorCause.TOO_LONG: {200, 400, 422, 500},
    ErrorCause.OUTPUT_LIMIT: {400, 402, 416, 422, 500},
    ErrorCause.ACCOUNT: {400, 422},
}
_CODES = {
    ErrorCause.FILTERED: {"content_filter", "content_policy_violation", "moderation_blocked", "data_inspection_failed"},
    ErrorCause.TOO_LONG: {"context_length_exceeded", "string_above_max_length", "exceed_context_size_error"},
    ErrorCause.ACCOUNT: {"invalid_api_key", "model_not_found", "insufficient_quota", "billing_error"},
}
_PARAMS = {
    "temperature": ["temperature"],
    "response_format": ["json_schema", "json_object"],
    "messages[0].role": ["system"],
}

_WORDS = {
    ErrorCause.FILTERED: re.compile(
        r"content.?(filter(?!_error)|management|polic|moderat|safety|blocked|exists risk)|responsible.?ai"
        r"|usage (polic|guideline)|(policy|safety).violation|safety (system|reason|filter|setting|polic|check)"
        r"|violat[\w ]{1,30}(polic|guardrail|guideline)|guardrail.(interven|block|violat|checks? failed)"
        r"|(blocked|flagged|rejected|filtered) (by|for|as|due to|because of)[\w ']{0,40}"
        r"(safety|guardrail|moderation|filter|harm|unsafe|risk)"
        r"|(prompt|input|content|response|output|message) (was |is |has been )?(flagged|filtered|blocked)"
        r"|requires moderation|moderation.blocked|prohibited.content|block.?reason|(cyber|bio)_policy"
        r"|data.?inspection.?failed|(inappropriate|unsafe|sensitive|harmful).content|considered high risk"
        r"|new_sensitive|敏感内容"
    ),
    ErrorCause.TOO_LONG: re.compile(
        r"context.?(length|size|window|limit)|(prompt|input|sequence|model).length|request_too_large|string_above_max"
        r"|\b(prompt|input|request|message|text|content|payload|entity|body|string|conversation)s?( is| was| are)? "
        r"too (long|large|big)|too many (input )?tokens|input token count|reduce the length|(?<!output )token.limit"
        r"|`inputs`|(prompt|input) exceeds"
    ),
    ErrorCause.OUTPUT_LIMIT: re.compile(
        r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens|(completion|output) tokens"
    ),
    ErrorCause.ACCOUNT: re.compile(
        r"api.key|credit balance|billing|usage limit|quota|model.not.found|(invalid|unknown|no) model"
        r"|model\b[^\\\n]{0,80}(not found|does not exist|not loaded|decommissioned)"
    ),
}
# A service that closes an account cites its content policy too.
_ACCOUNT_CLOSED = re.compile(r"(account|access|resource|organi[sz]ation)[\w ]{0,30}(terminated|suspended|ly blocked)")
# OpenAI gives this 429 the code of any other.
_TOO_LARGE_FOR_THE_RATE = re.compile(r"request too large")
# What a refusal of each optional feature mentions, in the order in which they are given up.
_FEATURES = {
    "temperature": re.compile(r"temperature"),
    "max_tokens": re.compile(r"max_completion_tokens"),
    "json_schema": re.compile(r"response.format|output.(config|format)|schema|grammar|structured"),
    "json_object": re.compile(r"response.format|json"),
    "system": re.compile(
        r"system\W+(role|message|prompt)|\Wsystem\W.{0,200}support|support.{0,200}\Wsystem\W|alternate"
    ),
}


@dataclass(frozen=True)
class RequestFailure:
    """One request that failed. It holds nothing of the error's body, which may quote the prompt or the key."""

    summary: str
    status: int | None = None
    causes: frozenset[ErrorCause] = frozenset()
    refused: tuple[str, ...] = ()
    """The optional features that the service may have refused, the likeliest first."""
    wait: float = 0
    timed_out: bool = False

    @property
    def is_transient(self) -> bool:
        return (self.status is None or self.status in _RETRIED) and ErrorCause.TOO_LONG not in self.causes

    @property
    def is_bad_request(self) -> bool:
        """The request is at fault, and not for the length of its text."""
        return self.status in (400, 422) and self.causes.isdisjoint({ErrorCause.TOO_LONG, ErrorCause.ACCOUNT})

    def error(self, model: str) -> Exception:
        """What the caller gets once nothing is left to try."""
        if ErrorCause.TOO_LONG in self.causes:
            return TooLongError(f"the service of {model} refused the request as too long: {self.summary}")
        if self.is_bad_request:
            return BadInputError(f"the service of {model} refused the request: {self.summary}")
        kind = TimedOutError if self.timed_out else RateLimitedError if self.status == 429 else UnavailableError
        hint = "; check its URL, model, key and account" if 300 <= (self.status or 0) < 408 else ""
        return kind(f"the service of {model} is unavailable: {self.summary}{hint}")


def diagnose(error: Any, system: str, user: str) -> RequestFailure:
    """Reads what a maker's client raised, or what the reading of its reply did."""
    kinds = {base.__name__ for base in type(error).__mro__}
    if isinstance(error, NotAReplyError):
        summary, status, body, wait = "its answer is not a chat reply", 200, error.body, 0.0
    elif "APIStatusError" in kinds:
        after = error.response.headers.get("retry-after", "")
        summary, status, body = f"HTTP {error.status_code}", error.status_code, error.body or error
        wait = float(after) if after.isdecimal() else 0
    elif "APITimeoutError" in kinds:
        return RequestFailure("it timed out", timed_out=True)
    elif "APIConnectionError" in kinds:
        return RequestFailure("the connection failed")
    else:
        return RequestFailure(f"its answer is not a chat reply ({type(error).__name__})", 200)

    inner = body.get("error", body) if isinstance(body, dict) else None
    code, kind, param = (str(inner.get(name)) if isinstance(inner, dict) else "" for name in ("code", "type", "param"))
    says = _own_words(str(body), system, user)
    causes = {cause for cause, codes in _CODES.items() if {code, kind} & codes} or _causes_in_words(says)
    causes = {cause for cause in causes if status in _STATUSES[cause]}
    if status == 413 or (status == 429 and says(_TOO_LARGE_FOR_THE_RATE)):
        causes.add(ErrorCause.TOO_LONG)
    refused = []
    # llama.cpp and some proxies report an unsupported field as a 500 or 501.
    if status in (400, 422, 500, 501) and ErrorCause.TOO_LONG not in causes:
        named = [param] if (param, code) == ("max_tokens", "unsupported_parameter") else _PARAMS.get(param, [])
        refused = named + [name for name, words in _FEATURES.items() if says(words)]
    return RequestFailure(summary, status, frozenset(causes), tuple(refused), wait)


def _causes_in_words(says: Callable[[re.Pattern[str]], bool]) -> set[ErrorCause]:
    causes = {cause for cause, words in _WORDS.items() if says(words)}
    return causes - {ErrorCause.FILTERED} if says(_ACCOUNT_CLOSED) else causes


def _own_words(body: str, system: str, user: str) -> Callable[[re.Pattern[str]], bool]:
    """A search of the body. Where it repeats the prompt, a user's words must not choose what the error means."""
    body = body[:_READ_CHARS].lower()
    quoted = f"{system}\n{user}".lower() if user.partition("\n")[0][:20].lower() in body else ""

    def says(words: re.Pattern[str]) -> bool:
        found = {match[0] for match in words.finditer(body)}
        return bool(found and found - {match[0] for match in words.finditer(quoted)})

    return says
