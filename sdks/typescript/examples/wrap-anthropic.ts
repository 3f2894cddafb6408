// Reports an Anthropic client's stream. Set KEELWATCH_URL, KEELWATCH_API_KEY and ANTHROPIC_API_KEY.
import Anthropic from "@anthropic-ai/sdk";
import { Monitor } from "keelwatch";

const client = new Monitor({ agentId: "support-bot" }).wrap(new Anthropic());

await client.messages
  .stream({ model: "claude-haiku-4-5", max_tokens: 500, messages: [{ role: "user", content: "Where is my order?" }] })
  .on("text", (text) => process.stdout.write(text))
  .done();
