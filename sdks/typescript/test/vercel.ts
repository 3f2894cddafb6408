import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import * as ai7 from "ai";
import * as ai6 from "ai-6";
import { createOpenAI as createOpenAI6 } from "ai-6-openai";
import { CriticalDivergenceError, context } from "keelwatch";
import OpenAI from "openai";
import { z } from "zod";
import { comparable, step, TEXT } from "./support/fixtures.js";
import { readAll, setUp, until } from "./support/loopback.js";

const [CHAT, STREAM] = [step("a chat"), step("a streamed chat")];
const ASK = { prompt: "Rain?", maxRetries: 0 };
const CALLS = [{ id: "call-1", name: "weather", arguments: { city: "Oslo" } }];
const VERSIONS = {
  6: { ai: ai6 as unknown as typeof ai7, provider: createOpenAI6 as unknown as typeof createOpenAI },
  7: { ai: ai7, provider: createOpenAI },
};

for (const [version, { ai, provider }] of Object.entries(VERSIONS)) {
  const setUpModel = async (t: Parameters<typeof setUp>[0]) => {
    const all = await setUp(t);
    const middleware = all.monitor.middleware();
    return { ...all, watched: ai.wrapLanguageModel({ model: provider(all.at).chat("alias"), middleware }) };
  };

  describe(`the middleware, with ai ${version}`, () => {
    test("makes the event that a wrapped client makes, once however often it is applied", async (t) => {
      const { model, monitor, watched, sent } = await setUpModel(t);
      model.answers = [CHAT, STREAM];
      const twice = ai.wrapLanguageModel({ model: watched, middleware: monitor.middleware() });
      assert.equal((await ai.generateText({ model: twice, ...ASK })).text, TEXT);
      assert.equal(await ai.streamText({ model: twice, ...ASK }).text, TEXT);
      const messages = [{ role: "user", content: [{ type: "text", text: "Rain?" }] }];
      assert.deepEqual(
        (await sent()).map((event) => comparable(event, {})),
        Array(2).fill({ ...CHAT.event, messages }),
      );
    });

    test("reports each step of a run, and an agent that a tool starts as a child", async (t) => {
      const { model, watched, sent } = await setUpModel(t);
      model.answers = [step("a streamed chat with a tool"), CHAT, STREAM];
      const execute = async () => (await context("scout", () => ai.generateText({ model: watched, ...ASK }))).text;
      const tools = { weather: ai.tool({ inputSchema: z.object({ city: z.string() }), execute }) };
      const run = { model: watched, system: "You tell the weather.", tools, stopWhen: ai.stepCountIs(3), ...ASK };
      await context("planner", () => ai.streamText(run)).consumeStream();
      const events = await sent();
      const [first, last] = events.filter((event) => event.agent_id === "planner");
      assert.deepEqual(events.map((event) => `${event.parent_id} ${event.agent_id}`).sort(), [
        "planner scout",
        "undefined planner",
        "undefined planner",
      ]);
      assert.deepEqual([first.tool_calls, first.tool_definitions[0].function.name], [CALLS, "weather"]);
      assert.deepEqual(
        [last.request, ...last.messages.map((message: { role: string }) => message.role)],
        ["Rain?", "system", "user", "assistant", "tool"],
      );
    });

    test("reports a failure, and passes it on", async (t) => {
      const { model, watched, sent } = await setUpModel(t);
      model.answers = [step("a rate limit")];
      await assert.rejects(ai.generateText({ model: watched, ...ASK }), { name: "AI_APICallError" });
      assert.equal((await sent())[0].error, "AI_APICallError (HTTP 429, rate_limit_exceeded): Slow down.");
    });

    test("reports the text so far of a stream that the app aborts", async (t) => {
      const { model, watched, sent } = await setUpModel(t);
      model.answers = [{ chunks: STREAM.chunks.slice(0, 1), ending: "hang" }];
      const abort = new AbortController();
      for await (const _ of ai.streamText({ model: watched, abortSignal: abort.signal, ...ASK }).textStream) {
        abort.abort();
      }
      await until(() => !model.open.size);
      assert.deepEqual(
        (await sent()).map((event) => [event.response, event.error, event.metadata.incomplete]),
        [["你好", undefined, true]],
      );
    });

    test("is stopped by a quarantine, which is not retried", async (t) => {
      const { model, receiver, watched } = await setUpModel(t);
      receiver.quarantined.add("bot");
      await assert.rejects(ai.generateText({ model: watched, prompt: "Rain?" }), CriticalDivergenceError);
      const errors: unknown[] = [];
      await readAll(
        ai.streamText({ model: watched, ...ASK, onError: ({ error }) => void errors.push(error) }).textStream,
      );
      assert.ok(errors[0] instanceof CriticalDivergenceError);
      assert.deepEqual(model.requests, []);
    });
  });
}

test("the middleware fits Anthropic's models, and follows a chain of responses", async (t) => {
  const { model, monitor, sent, at } = await setUp(t);
  const middleware = monitor.middleware();
  const tools = { weather: ai7.tool({ inputSchema: z.object({ city: z.string() }) }) };
  const response = (id: string) => ({ reply: { ...step("a response").reply, id } });
  model.answers = [step("a streamed message"), response("resp_1"), response("resp_2")];
  const claude = ai7.wrapLanguageModel({ model: createAnthropic(at)("alias"), middleware });
  await ai7.streamText({ model: claude, tools, maxOutputTokens: 50, ...ASK }).consumeStream();
  const gpt = ai6.wrapLanguageModel({ model: createOpenAI6(at)("alias"), middleware });
  await ai6.generateText({ model: gpt, ...ASK });
  await ai6.generateText({ model: gpt, providerOptions: { openai: { previousResponseId: "resp_1" } }, ...ASK });
  assert.deepEqual(
    (await sent()).map((event) => [event.response, event.tool_calls, event.conversation_id]),
    [undefined, "resp_1", "resp_1"].map((conversation) => [TEXT, CALLS, conversation]),
  );
});

test("a call counts once when the middleware lies over a wrapped client", async (t) => {
  const { model, monitor, sent, at } = await setUp(t);
  model.answers = [CHAT];
  const client = monitor.wrap(new OpenAI(at));
  const fetch = (_: unknown, init?: RequestInit) =>
    client.chat.completions.create(JSON.parse(`${init?.body}`)).asResponse();
  const inner = createOpenAI({ ...at, fetch }).chat("alias");
  await ai7.generateText({ model: ai7.wrapLanguageModel({ model: inner, middleware: monitor.middleware() }), ...ASK });
  assert.deepEqual([model.requests.length, (await sent()).length], [1, 1]);
});
