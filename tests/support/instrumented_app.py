"""An app that makes one OpenAI call under the instrumentations that its arguments name, and exports over OTLP."""

import importlib
import sys

import openai
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

try:
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
except ModuleNotFoundError:
    # Logfire holds the SDK at a release in which these are still private.
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor

# Each span and record goes in a request of its own, which is the hard case for telling that they are one call.
tracer_provider, logger_provider = TracerProvider(), LoggerProvider()
tracer_provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
logger_provider.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter()))
for module in sys.argv[1:]:
    instrumentor = importlib.import_module(module).OpenAIInstrumentor()
    instrumentor.instrument(tracer_provider=tracer_provider, logger_provider=logger_provider)

messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好?"}]
openai.OpenAI().chat.completions.create(model="small", messages=messages)
