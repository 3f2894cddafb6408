import assert from "node:assert/strict";
import { describe, test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { context } from "keelwatch";
import OpenAI from "openai";
import OpenAI6 from "openai-6";
import { matches } from "../src/probes/call-patterns.js";
import { digestsOf } from "../src/status/approved-tools.js";
import { comparable, fixtures } from "./support/fixtures.js";
import { type Loose, setUp } from "./support/loopback.js";

function inCamelCase(fields: object): Loose {
  const camel = (name: string) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [camel(name), value]));
}

function inContexts([first, ...rest]: object[], work: () => unknown): unknown {
  return first ? context(inCamelCase(first), () => inContexts(rest, work)) : work();
}

async function call(client: Loose, { api, request, chunks, read }: Loose): Promise<void> {
  try {
    const reply = await (api === "chat" ? client.chat.completions : client[api]).create(request);
    let count = 0;
    if (chunks) for await (const _ of reply) if (++count === read) break;
  } catch (error) {
    if (!(error instanceof client.constructor.APIError)) throw error;
  }
}

for (const [version, Client] of Object.entries({ 6: OpenAI6, 7: OpenAI })) {
  describe(`the events are those of the Python SDK, with openai ${version}`, () => {
    for (const { name, steps } of fixtures("events")) {
      test(name, async (t) => {
        const { model, monitor, sent, at } = await setUp(t);
        for (const step of steps) {
          model.answers = [step];
          const client = monitor.wrap(step.api === "messages" ? new Anthropic(at) : new Client(at));
          await inContexts(step.contexts ?? [], () =>
            step.emit ? monitor.emit(inCamelCase(step.emit)) : call(client, step),
          );
        }
        const expected = steps.map((step: Loose) => step.event);
        assert.deepEqual(
          (await sent()).map((event, place) => comparable(event, expected[place])),
          expected,
        );
      });
    }
  });
}

describe("the digests of tools are the server's", () => {
  for (const { name, tools, digests } of fixtures("tool_digests")) {
    test(name, () => assert.deepEqual(Object.fromEntries(digestsOf(tools, "salt")), digests));
  }
});

describe("a probe's pattern matches as it does in Python", () => {
  for (const { name, pattern, calls } of fixtures("call_patterns")) {
    test(name, () => {
      const found = calls.map(([tool, given]: Loose) => [tool, given, matches(pattern, tool, given)]);
      assert.deepEqual(found, calls);
    });
  }
});
