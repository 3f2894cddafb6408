"""Limits on what Keelwatch takes in. docs/events.md lists them for users."""

MIB = 1024 * 1024

NAME_CHARS = 256
"""An id, or the name of an agent, model or tool."""

TEXT_CHARS = 256_000
"""One string. A longer one is cut and marked, not refused."""

ERROR_CHARS = 1_000
"""Why a model call failed, as the SDK and OTLP report it."""

MEDIA_CHARS = 8_192
"""From this length, base64 that is not in a data: URL is taken for media, and stored as its size and digest."""

NESTING = 64

TOOLS = 1_000
"""The tool definitions of one event."""

EVENT_BYTES = 16 * MIB
"""One event as it arrives."""

STORED_BYTES = 6 * MIB
"""One event once its long strings are cut. With its header it must fit a Kafka message."""

MESSAGE_BYTES = 8 * MIB
"""One message on a topic that Keelwatch creates."""

BODY_BYTES = 64 * MIB
BODY_EVENTS = 10_000

BODY_SPANS = 100_000
"""Spans or log records in one OTLP request. Most are not model calls."""

JSON_VALUES = 4_000_000
"""In one document. Parsed, a value takes some thirty times the three bytes that can spell it."""

PACKED_VALUES, VALUES_A_BYTE = 200_000, 8
"""A compressed request may have so many values, and so many more for each byte that was sent."""

REJECTIONS = 1_000
"""How many of one request's bad events are set aside one by one. One more entry counts the rest."""

KEPT_CHARS = 4_000
"""How much of an input that is set aside is kept."""

PHRASE_CHARS, SEARCH_HITS = 1_000, 100
"""The phrase of a search, and the events on one page of its answer."""

BACKLOG_BYTES, BACKLOG_SECONDS = 32 * MIB, 15.0
"""What may wait for a worker's stage, shared among the tenants that have a backlog, and for how long."""

SMALL_BACKLOG_BYTES = MIB
"""A tenant with no more than this waiting has no backlog."""

IN_FLIGHT_BYTES = 2 * BODY_BYTES
"""One tenant's requests with events that a server holds at once, as they were sent."""

BEHIND_MESSAGES = 10_000
"""With more messages than this waiting to be scored, the API asks senders to wait."""
