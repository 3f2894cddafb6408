"""What an OpenTelemetry SDK's limits took from a span, and whether its last question can still be trusted.

An SDK keeps 128 attributes and 128 events by default: some the oldest, some the newest. The indexed dialects use two
or more attributes a message, so in a long chat the last message that is left may be any of them.
"""

import re

from keelwatch.errors import BadInputError
from keelwatch.records.parts import Json
from keelwatch.records.plain import parse_json

ATTRIBUTE_COUNT = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
EVENT_COUNT = "OTEL_SPAN_EVENT_COUNT_LIMIT"
VALUE_LENGTH = "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"

USUAL_LIMIT = 128

LISTED_PARTS = re.compile(r'\[\{\s*"type":\s*"(?:text|image|image_url|file|document|input_\w+|tool_result)"')
"""How a message's content begins where an instrumentation wrote its parts as JSON."""

_ASKED = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages|llm\.prompts)\.([0-9]{1,9})\.")
_ANSWERED = re.compile(r"(?:gen_ai\.completion|llm\.output_messages|llm\.choices)\.[0-9]{1,9}\.")
_ADVICE = {
    ATTRIBUTE_COUNT: "the limit on a span's attributes (128 by default)",
    EVENT_COUNT: "the limit on a span's events (128 by default)",
    VALUE_LENGTH: "the limit on the length of an attribute's value",
}


def notice(agent_id: str, limit: str) -> str:
    return (
        f"model calls of {agent_id!r} lost content to {_ADVICE[limit]} in the app's OpenTelemetry SDK. What is missing "
        f"is recorded as not captured, and metadata.cut_by marks those events. Raise {limit} in the app"
    )


def is_indexed(attributes: Json) -> bool:
    return any(_ASKED.match(name) or _ANSWERED.match(name) for name in attributes)


def kept_the_last_message(attributes: Json) -> bool:
    """For a span that lost attributes. What an SDK keeps is one unbroken run of them, in the order they were set."""
    numbers, answer_follows, has_answer = [], False, False
    for name in attributes:
        if found := _ASKED.match(name):
            numbers.append(int(found[1]))
            answer_follows = False
        elif _ANSWERED.match(name):
            answer_follows = has_answer = True
    # Messages may be counted from 1. If more are missing, it was the oldest that went.
    return (answer_follows and numbers == sorted(numbers)) or (has_answer and min(numbers, default=0) > 1)


def is_cut_json(value: object) -> bool:
    """Whether it begins as a JSON list of objects, or an object, and is not whole."""
    if not (isinstance(value, str) and re.match(r'\s*(\[\s*)?\{\s*"', value)):
        return False
    try:
        parse_json(value)
    except BadInputError:
        return True
    return False


def length_limit(attributes: Json) -> int | None:
    """A span does not say that its values were cut, or where. One that must be JSON shows both."""
    names = [
        f"{side}.value" for side in ("input", "output") if attributes.get(f"{side}.mime_type") == "application/json"
    ]
    names += ["gen_ai.input.messages", "gen_ai.output.messages", "llm.invocation_parameters"]
    names += [name for name in attributes if name.endswith((".tool.json_schema", "gen_ai.tool.definitions"))]
    names += [name for name, value in attributes.items() if isinstance(value, str) and LISTED_PARTS.match(value)]
    longest = max((len(value) for value in attributes.values() if isinstance(value, str)), default=0)
    cut = (value for name in names if isinstance(value := attributes.get(name), str) and len(value) == longest)
    return longest if any(map(is_cut_json, cut)) else None
