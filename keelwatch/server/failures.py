"""What an error is to an HTTP client, for the API and the dashboard alike."""

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from keelwatch.errors import (
    AxiomaticViolationError,
    BadInputError,
    BrokenLedgerError,
    StaleActionError,
    UnavailableError,
)

_STATUSES = {
    AxiomaticViolationError: 409,
    BrokenLedgerError: 409,
    StaleActionError: 409,
    BadInputError: 400,
    UnavailableError: 503,
}


def explain(error: Exception) -> tuple[int, str]:
    """Its status, and a message that is fit to show."""
    if isinstance(error, RequestValidationError | ValidationError):
        # FastAPI begins each place with the part of the request.
        start = isinstance(error, RequestValidationError)
        faults = (f"{'.'.join(map(str, f['loc'][start:])) or 'body'}: {f['msg']}" for f in error.errors()[:3])
        status, message = 400, "; ".join(faults)
    else:
        status, message = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500), str(error)
    return status, message.encode(errors="replace").decode()
