"""What a provider's error means: a content filter, a text that is too long, a refused option, or an outage.

Providers share no error codes, and gateways relay each other's messages, so the words of the whole body are read.
"""

import re
from typing import Any

from keelwatch.errors import BadInputError, UnavailableError

_RETRIED = {408, 429, 529}
_REQUEST_AT_FAULT = {400, 413, 422}
# Gateways report a block as 403, 446 or 451, and some relay an error inside a 200 or a 500.
_MAY_BE_FILTER = {200, 400, 403, 422, 446, 451, 500}
_READ_CHARS = 500_000

_FILTER = re.compile(
    r"content.?(filter(?!_error)|management|polic|moderat|safety|blocked|exists risk)|responsible.?ai"
    r"|usage (polic|guideline)|(policy|safety).violation|safety (system|reason|filter|setting|polic|check)"
    r"|violat[\w ]{1,30}(polic|guardrail|guideline)|guardrail.(interven|block|violat|checks? failed)"
    r"|(blocked|flagged|rejected|filtered) (by|for|as|due to|because of)[\w ']{0,40}"
    r"(safety|guardrail|moderation|filter|harm|unsafe|risk)"
    r"|(prompt|input|content|response|output|message) (was |is |has been )?(flagged|filtered|blocked)"
    r"|requires moderation|moderation.blocked|prohibited.content|block.?reason|(cyber|bio)_policy"
    r"|data.?inspection.?failed|(inappropriate|unsafe|sensitive|harmful).content|considered high risk"
    r"|new_sensitive|敏感内容"
)
# Some services answer 400 to a bad key, an unknown model or an empty account, and cite their policy when they
# close an account. Every request would get the same answer.
_SERVICE_AT_FAULT = re.compile(
    r"api.key|credit balance|billing|usage limit|quota|model.not.found|(invalid|unknown|no) model"
    r"|model\b[^\\\n]{0,80}(not found|does not exist|not loaded|decommissioned)"
)
_ACCOUNT_CLOSED = re.compile(r"(account|access|resource|organi[sz]ation)[\w ]{0,30}(terminated|suspended|ly blocked)")
_TOO_LONG = re.compile(
    r"context.?(length|size|window|limit)|(prompt|input|sequence|model).length|request_too_large|string_above_max"
    r"|\b(prompt|input|request|message|text|content|payload|entity|body|string|conversation)s?( is| was| are)? "
    r"too (long|large|big)|too many (input )?tokens|input token count|reduce the length|(?<!output )token.limit"
    r"|`inputs`|(prompt|input) exceeds"
)
_TOO_LARGE_FOR_THE_RATE = re.compile(r"request too large")
_OUTPUT_LIMIT = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens|(completion|output) tokens")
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


class TooLongError(BadInputError):
    """The prompt does not fit the model. A shorter one may."""


class RateLimitedError(UnavailableError):
    """The service asks for fewer calls. A short call may pass where a long one has to wait."""


class TimedOutError(UnavailableError):
    """The service did not answer in time, on any try."""


class CallError(Exception):
    """One request that failed. Its body may quote the prompt or the key, so it is searched and never shown."""

    def __init__(self, cause: str, status: int | None = None, body: str = "", wait: float = 0) -> None:
        super().__init__(cause)
        self.cause, self.status, self.wait = cause, status, wait
        self.timed_out = False
        self._body, self._quoted = body[:_READ_CHARS].lower(), ""

    @classmethod
    def of(cls, error: Any, system: str, user: str) -> "CallError":
        """From what a maker's client raised, or from the reading of a reply."""
        kinds = {base.__name__ for base in type(error).__mro__}
        if isinstance(error, cls):
            failure = cls(error.cause, error.status, error._body)
        elif "APIStatusError" in kinds:
            after = error.response.headers.get("retry-after", "")
            wait = float(after) if after.isdecimal() else 0
            failure = cls(f"HTTP {error.status_code}", error.status_code, str(error.body or error), wait)
        elif "APITimeoutError" in kinds:
            failure = cls("it timed out")
            failure.timed_out = True
        elif "APIConnectionError" in kinds:
            failure = cls("the connection failed")
        else:
            failure = cls(f"its answer is not a chat reply ({type(error).__name__})", 200)
        if user.partition("\n")[0][:20].lower() in failure._body:
            failure._quoted = f"{system}\n{user}".lower()
        return failure

    def _says(self, pattern: re.Pattern[str]) -> bool:
        """In its own words. Where the body repeats the prompt, a user's words must not choose what the error means."""
        found = {match[0] for match in pattern.finditer(self._body)}
        return bool(found and found - {match[0] for match in pattern.finditer(self._quoted)})

    @property
    def is_filter(self) -> bool:
        return self.status in _MAY_BE_FILTER and self._says(_FILTER) and not self._says(_ACCOUNT_CLOSED)

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:
            return self._says(_TOO_LARGE_FOR_THE_RATE)
        return self.status == 413 or (self.status in (200, 400, 422, 500) and self._says(_TOO_LONG))

    @property
    def is_passing(self) -> bool:
        return (self.status is None or self.status in _RETRIED) and not self.is_too_long

    @property
    def names_the_output_limit(self) -> bool:
        return self.status in (400, 402, 416, 422, 500) and self._says(_OUTPUT_LIMIT)

    @property
    def is_unexplained(self) -> bool:
        """The request is at fault, and the body does not say that it is the text."""
        return self.status in (400, 422) and not self.is_too_long and not self._says(_SERVICE_AT_FAULT)

    def feature_named(self, used: set[str]) -> str | None:
        # llama.cpp and some proxies report an unsupported field as a 500 or 501.
        if self.status not in (400, 422, 500, 501) or self.is_too_long:
            return None
        return next((name for name, mention in _FEATURES.items() if name in used and self._says(mention)), None)

    def error(self, model: str) -> Exception:
        """What the caller gets once nothing is left to try."""
        if self.is_too_long:
            return TooLongError(f"the service of {model} refused the request as too long: {self.cause}")
        if self.status in _REQUEST_AT_FAULT and not self._says(_SERVICE_AT_FAULT):
            return BadInputError(f"the service of {model} refused the request: {self.cause}")
        kind = TimedOutError if self.timed_out else RateLimitedError if self.status == 429 else UnavailableError
        hint = "; check its URL, model, key and account" if 300 <= (self.status or 0) < 408 else ""
        return kind(f"the service of {model} is unavailable: {self.cause}{hint}")
