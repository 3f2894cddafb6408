"""An agent on Pydantic AI that reports to Keelwatch through OpenTelemetry alone.

pip install 'pydantic-ai-slim[openai]' opentelemetry-sdk opentelemetry-exporter-otlp-proto-http
export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:8750
export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$KEELWATCH_API_KEY"
python examples/otlp_pydantic_ai.py
"""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))

agent = Agent("openai-chat:gpt-4o-mini", name="travel-desk")


@agent.tool_plain
def weather(city: str) -> str:
    """Tells the weather."""
    return f"Rain in {city}"


print(agent.run_sync("What is the weather in Oslo?", conversation_id="chat-1").output)
