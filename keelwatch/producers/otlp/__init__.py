"""Finds model and tool calls in OpenTelemetry exports. `wire` reads the encodings, `vendors` translates tracers' own
attributes, `dialects` and `indexed` read the messages, and `releases` what a call ran on. `losses` tells what an SDK's
limits cut, and `unread` what could not be read. `names` says whose a call is, `waiting` whether it should wait for the
spans above it, and `calls` decides which spans and log records become events. `spooled` reads a file's exports."""

from keelwatch.producers.otlp.calls import CallReader, FoundEvent
from keelwatch.producers.otlp.wire import Export, is_export, read_export

__all__ = ["CallReader", "Export", "FoundEvent", "is_export", "read_export"]
