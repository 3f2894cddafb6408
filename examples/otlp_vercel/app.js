// An agent on the Vercel AI SDK that reports to Keelwatch through OpenTelemetry alone.
//
// npm install
// export OTEL_SERVICE_NAME=shop
// export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:8750
// export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$KEELWATCH_API_KEY"
// node app.js

import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, registerTelemetry, stepCountIs, tool } from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
registerTelemetry(new OpenTelemetry({ runtimeContext: true }));

const weather = tool({
  description: "Tells the weather.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `Rain in ${city}`,
});

const { text } = await generateText({
  model: openai.chat("gpt-4o-mini"),
  prompt: "What is the weather in Oslo?",
  tools: { weather },
  stopWhen: stepCountIs(5),
  runtimeContext: { conversationId: "chat-1" },
  // The function's id is the agent's.
  telemetry: { functionId: "forecaster", includeRuntimeContext: { conversationId: true } },
});
console.log(text);
await provider.shutdown();
