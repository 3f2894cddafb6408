"""Finds model and tool calls in OpenTelemetry exports. `wire` reads the encodings, `dialects` and `indexed` the
messages, and `releases` what a call ran on. `losses` tells what an SDK's limits cut, and `calls` decides which spans
and log records become events."""

from keelwatch.producers.otlp.calls import CallReader, FoundEvent, no_content
from keelwatch.producers.otlp.wire import Export, is_export, read_export

__all__ = ["CallReader", "Export", "FoundEvent", "is_export", "no_content", "read_export"]
