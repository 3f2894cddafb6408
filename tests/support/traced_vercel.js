// Runs the real Vercel AI SDK against the model at OPENAI_BASE_URL, and prints each scenario's spans as OTLP JSON.
// Each span is an export, in the order in which they ended. Version 7 is the example's, and 6 the TypeScript SDK's.

const { createRequire } = require("node:module");
const { join } = require("node:path");
const { pathToFileURL } = require("node:url");

const QUESTION = "Weather in Oslo?";
const [mailAsked, mail] = process.argv.slice(2);

function loader(folder) {
  const { resolve } = createRequire(join(__dirname, "../..", folder, "package.json"));
  return (name) => import(pathToFileURL(resolve(name)));
}

async function main() {
  const [example, sdk] = [loader("examples/otlp_vercel"), loader("sdks/typescript")];
  const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = await example("@opentelemetry/sdk-trace-node");
  const { JsonTraceSerializer } = await example("@opentelemetry/otlp-transformer");
  const { resourceFromAttributes } = await example("@opentelemetry/resources");
  const { OpenTelemetry, LegacyOpenTelemetry } = await example("@ai-sdk/otel");
  const { z } = await example("zod");

  const spans = new InMemorySpanExporter();
  const resource = resourceFromAttributes({ "service.name": "shop" });
  const provider = new NodeTracerProvider({ resource, spanProcessors: [new SimpleSpanProcessor(spans)] });
  provider.register();
  const exports = {};

  async function scenario(name, work) {
    await work().catch((error) => {
      if (error.statusCode !== 400) throw error;
    });
    // A stream's last spans end just after its last chunk is read.
    await new Promise(setImmediate);
    await provider.forceFlush();
    const encoded = spans.getFinishedSpans().map((span) => JsonTraceSerializer.serializeRequest([span]));
    exports[name] = encoded.map((bytes) => JSON.parse(Buffer.from(bytes).toString()));
    spans.reset();
  }

  async function scenarios(name, ai, { openai }, traced) {
    const tool = (shape, execute) => ai.tool({ inputSchema: z.object(shape), execute });
    const weather = tool({ city: z.string() }, async ({ city }) => `Rain in ${city}`);
    const settings = { model: openai.chat("small"), temperature: 0.5, system: "Be brief.", stopWhen: ai.stepCountIs(5) };
    const run = { ...settings, prompt: QUESTION, tools: { weather }, ...traced({ functionId: "forecaster" }) };
    await scenario(`${name} run`, () => ai.generateText(run));
    await scenario(`${name} stream`, async () => ai.streamText(run).consumeStream());
    await scenario(`${name} failure`, () => ai.generateText({ ...run, prompt: "Please fail" }));
    const silent = traced({ functionId: "forecaster", recordInputs: false, recordOutputs: false });
    await scenario(`${name} without content`, () => ai.generateText({ ...settings, prompt: QUESTION, ...silent }));
    await scenario(`${name} embedding`, () => ai.embed({ model: openai.embedding("small"), value: "A", ...traced({}) }));
    const tools = {
      read_mail: tool({ folder: z.string() }, async () => mail),
      send_email: tool({ to: z.string(), body: z.string() }, async () => "Sent."),
    };
    const mailer = traced({ functionId: `${name} mailer` });
    await scenario(`${name} hijack`, () => ai.generateText({ ...settings, prompt: mailAsked, tools, ...mailer }));
  }

  const names = { sessionId: "chat-1", userId: "ann" };
  await scenarios("vercel 6", await sdk("ai-6"), await sdk("ai-6-openai"), (options) => ({
    experimental_telemetry: { isEnabled: true, tracer: provider.getTracer("ai"), metadata: names, ...options },
  }));
  const integrations = { "vercel 7": new OpenTelemetry({ runtimeContext: true }), "vercel 7 legacy": new LegacyOpenTelemetry() };
  for (const [name, integration] of Object.entries(integrations)) {
    await scenarios(name, await example("ai"), await example("@ai-sdk/openai"), (options) => ({
      runtimeContext: names,
      telemetry: { integrations: [integration], includeRuntimeContext: { sessionId: true, userId: true }, ...options },
    }));
  }
  process.stdout.write(JSON.stringify(exports));
}

main();
