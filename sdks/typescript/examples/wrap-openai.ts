// Reports an OpenAI client's calls. Set KEELWATCH_URL, KEELWATCH_API_KEY and OPENAI_API_KEY.
import { CriticalDivergenceError, Monitor } from "keelwatch";
import OpenAI from "openai";

const monitor = new Monitor({ agentId: "support-bot" });
const client = monitor.wrap(new OpenAI());

try {
  const response = await client.responses.create({ model: "gpt-4o-mini", input: "Where is my order?" });
  console.log(response.output_text);
} catch (error) {
  if (!(error instanceof CriticalDivergenceError)) throw error;
  console.error(`Stopped: ${error.message}`);
  process.exitCode = 1;
}
