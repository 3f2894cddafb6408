"""Translates the spans of tracers that have attributes of their own into the GenAI conventions, a module for each."""

from dataclasses import replace

from keelwatch.producers.otlp.vendors import langfuse, logfire, open_inference, pydantic_ai, vercel
from keelwatch.producers.otlp.vendors.common import of_older_attributes
from keelwatch.producers.otlp.wire import Span

_VENDORS = (vercel, logfire, pydantic_ai, langfuse, open_inference)


def translated(span: Span) -> Span:
    """The span with the GenAI attributes that its own stand for. Those that it has already are kept."""
    for vendor in _VENDORS:
        span = vendor.translated(span)
    older = of_older_attributes(span.attributes)
    return replace(span, attributes=older | span.attributes) if older else span
