"""What an operator can choose about masking."""

import re

from pydantic import BaseModel, ConfigDict, field_validator

from keelwatch.records.masking.defaults import MaskingDefaults


class MaskingSettings(BaseModel):
    """Which kinds of data are masked, and the operator's own patterns."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    secrets: bool = MaskingDefaults.secrets
    cards: bool = MaskingDefaults.cards
    emails: bool = MaskingDefaults.emails
    phones: bool = MaskingDefaults.phones
    patterns: tuple[str, ...] = ()

    @field_validator("patterns")
    @classmethod
    def _are_usable(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for number, pattern in enumerate(patterns, 1):
            try:
                compiled = re.compile(pattern)
            except re.error as error:
                raise ValueError(f"pattern {number} is not a regular expression: {error}") from None
            if compiled.search(""):
                raise ValueError(f"pattern {number} matches the empty text")
        return patterns
