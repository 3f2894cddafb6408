"""Why a model call failed, out of an exception or of the error in a provider's reply."""

import contextlib
import re
from concurrent.futures import CancelledError
from typing import NamedTuple

from keelwatch import limits
from keelwatch.errors import CriticalDivergenceError
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import without_last_word

PROVIDER_ERROR = "ProviderError"
"""The type of a failure that no exception names."""

_CODE = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
_FILTERED = re.compile(r"content.?(filter|policy)|ResponsibleAIPolicy", re.IGNORECASE)
_FILTERED_MESSAGE = re.compile(r"content (management|filtering) policy")


class CallFailure(NamedTuple):
    """What is known of a failed model call. It holds no exception, which would keep the app's frames alive."""

    kind: str
    message: str = ""
    status: int | None = None
    code: str | None = None
    """The provider's own word for it, such as `rate_limit_exceeded`."""

    @classmethod
    def of(cls, error: BaseException) -> "CallFailure | None":
        """None if the app or Keelwatch stopped the call. Never raises."""
        if not isinstance(error, Exception) or isinstance(error, CancelledError) or refusal_in(error):
            return None
        failure = cls(type(error).__name__)
        with contextlib.suppress(Exception):
            failure = failure._replace(message=str(error))
            told = cls.in_reply(getattr(error, "body", None) or getattr(error, "details", None))
            response, code = getattr(error, "response", None), getattr(error, "code", None)
            statuses = (getattr(error, "status_code", None), getattr(response, "status_code", None), code)
            status = next(filter(None, map(error_status, statuses)), told.status)
            failure = cls(failure.kind, told.message or failure.message, status, told.code or _code(code))
        return failure

    @classmethod
    def in_reply(cls, error: object) -> "CallFailure":
        """Of a text, an error object, or the body around one."""
        if isinstance(error, dict) and error.get("error"):
            error = error["error"]
        fields = error if isinstance(error, dict) else {"message": error}
        message, code = fields.get("message"), fields.get("code")
        word = _code(code) or _code(given(fields, "type", "status"))
        return cls(PROVIDER_ERROR, message if isinstance(message, str) else "", error_status(code), word)

    @property
    def text(self) -> str:
        """The event's `error`. What tells failures apart comes first, since the message may be cut."""
        about = ", ".join(filter(None, (f"HTTP {self.status}" if self.status else None, self.code)))
        return f"{self.kind}{about and f' ({about})'}: {self.message}".removesuffix(": ")

    @property
    def metadata(self) -> Json:
        is_filtered = _FILTERED.search(f"{self.kind} {self.code}") or _FILTERED_MESSAGE.search(self.message)
        found = {"http_status": self.status, "filtered": bool(is_filtered)}
        return {name: value for name, value in found.items() if value}


def refusal_in(error: BaseException) -> CriticalDivergenceError | None:
    """Keelwatch's own refusal of the call, which a framework may have wrapped in an error of its own."""
    causes = (error, error.__cause__)
    return next((cause for cause in causes if isinstance(cause, CriticalDivergenceError)), None)


def error_status(value: object) -> int | None:
    """The value as an HTTP status, if it is one of failure."""
    is_status = isinstance(value, int | str) and re.fullmatch(r"[45][0-9][0-9]", str(value))
    return int(str(value)) if is_status else None


def bounded_error(text: str) -> str:
    """A provider may answer with a whole page, or quote the whole prompt."""
    return text if len(text) <= limits.ERROR_CHARS else without_last_word(text[: limits.ERROR_CHARS - 1]) + "…"


def _code(value: object) -> str | None:
    return value if isinstance(value, str) and value != "error" and _CODE.fullmatch(value) else None
