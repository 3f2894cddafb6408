// Reports a model of the Vercel AI SDK. Set KEELWATCH_URL, KEELWATCH_API_KEY and OPENAI_API_KEY.
import { openai } from "@ai-sdk/openai";
import { generateText, wrapLanguageModel } from "ai";
import { context, Monitor } from "keelwatch";

const monitor = new Monitor();
const model = wrapLanguageModel({ model: openai("gpt-4o-mini"), middleware: monitor.middleware() });

const { text } = await context({ agentId: "support-bot", conversationId: "c1" }, () =>
  generateText({ model, prompt: "Where is my order?" }),
);
console.log(text);

// A serverless host freezes the process once it has answered.
await monitor.flush();
