import assert from "node:assert/strict";
import { describe, test } from "node:test";
import Anthropic, { betaAutoResumeMiddleware } from "@anthropic-ai/sdk";
import { CriticalDivergenceError, context, Monitor } from "keelwatch";
import OpenAI, { AzureOpenAI } from "openai";
import OpenAI6 from "openai-6";
import { byEvent, EventReader } from "../src/integrations/server-sent-events.js";
import { comparable, step, TEXT } from "./support/fixtures.js";
import { framed, readAll, setUp, until } from "./support/loopback.js";

const [CHAT, STREAM] = [step("a chat"), step("a streamed chat")];
const ASK = { model: "alias", messages: [{ role: "user" as const, content: "Rain?" }] };
const BEGUN = STREAM.chunks.slice(0, 1);

for (const [version, Client] of Object.entries({ 6: OpenAI6 as unknown as typeof OpenAI, 7: OpenAI })) {
  describe(`a wrapped client of openai ${version}`, () => {
    test("sends and gives what a bare one does", async (t) => {
      const { model, monitor, sent, at } = await setUp(t);
      const seen = [];
      for (const client of [new Client(at), monitor.wrap(new Client(at))]) {
        model.answers = [{ ...CHAT, headers: { "x-request-id": "r7" } }, STREAM, CHAT];
        const { data, request_id, response } = await client.chat.completions.create(ASK).withResponse();
        const chunks = await readAll(await client.chat.completions.create({ ...ASK, stream: true }));
        const raw = await (await client.chat.completions.create(ASK).asResponse()).json();
        seen.push([data, request_id, response.url, chunks, raw, model.requests.splice(0)]);
      }
      assert.deepEqual(seen[1], seen[0]);
      assert.deepEqual(
        (await sent()).map((event) => event.response),
        [TEXT, TEXT, TEXT],
      );
    });

    test("reports each call of its helpers and copies once, however often it is wrapped", async (t) => {
      const { model, monitor, sent, at } = await setUp(t);
      const client = monitor.wrap(monitor.wrap(new Client(at)), { step: "router" });
      model.answers = [STREAM, step("a streamed response"), CHAT, CHAT, { reply: { data: [] } }];
      assert.equal(await client.chat.completions.stream(ASK).finalContent(), TEXT);
      await client.responses.stream({ model: "alias", input: "Rain?" }).finalResponse();
      await client.chat.completions.parse(ASK);
      await client.withOptions({ timeout: 60_000 }).chat.completions.create(ASK);
      await client.embeddings.create({ model: "alias", input: "Rain?" });
      assert.deepEqual(
        (await sent()).map((event) => [event.step, event.response]),
        Array(4).fill(["router", TEXT]),
      );
    });

    test("sends what it was given, though the app changes that while the first status is awaited", async (t) => {
      const { model, receiver, monitor, sent, at } = await setUp(t);
      model.answers = [CHAT];
      const message = { role: "user" as const, content: "Rain?" };
      receiver.fail = () => {
        message.content = "Snow?";
        return undefined;
      };
      await monitor.wrap(new Client(at)).chat.completions.create({ ...ASK, messages: [message] });
      assert.deepEqual([model.requests, (await sent())[0].request], [[ASK], "Rain?"]);
    });

    test("makes one event of a call that it retries", async (t) => {
      const { model, monitor, sent, at } = await setUp(t);
      model.answers = [{ status: 503, headers: { "retry-after-ms": "1" }, reply: {} }, CHAT];
      await monitor.wrap(new Client({ ...at, maxRetries: 1 })).chat.completions.create(ASK);
      assert.equal(model.requests.length, 2);
      assert.deepEqual(
        (await sent()).map((event) => comparable(event, {})),
        [CHAT.event],
      );
    });

    test("reports a timeout and a stream that breaks as failures", async (t) => {
      const { model, monitor, sent, at } = await setUp(t);
      const { completions } = monitor.wrap(new Client(at)).chat;
      model.answers = [{ ending: "hang" }];
      await assert.rejects(completions.create(ASK, { timeout: 20 }), Client.APIConnectionTimeoutError);
      model.answers = [{ chunks: BEGUN, ending: "hang" }];
      const stream = await completions.create({ ...ASK, stream: true });
      await assert.rejects(async () => {
        for await (const _ of stream) model.stop();
      });
      const [late, broken] = await sent();
      assert.deepEqual([late.response, late.error], [null, "APIConnectionTimeoutError: Request timed out."]);
      assert.deepEqual([broken.response, broken.error], ["你好", "TypeError: terminated"]);
    });

    test("reports no failure when the app cancels, and frees the connection", async (t) => {
      const { model, monitor, sent, at } = await setUp(t);
      const { completions } = monitor.wrap(new Client(at)).chat;
      await assert.rejects(completions.create(ASK, { signal: AbortSignal.abort() }), Client.APIUserAbortError);
      model.answers = [{ chunks: BEGUN, ending: "hang" }];
      const stream = await completions.create({ ...ASK, stream: true });
      for await (const _ of stream) stream.controller.abort();
      for await (const _ of await completions.create({ ...ASK, stream: true })) break;
      await until(() => !model.open.size);
      assert.deepEqual(
        (await sent()).map((event) => [event.response, event.error, event.metadata.incomplete]),
        Array(2).fill(["你好", undefined, true]),
      );
    });

    test("is stopped by a quarantine before the model hears of the call", async (t) => {
      const { model, receiver, monitor, sent, at } = await setUp(t);
      receiver.quarantined.add("bot");
      const client = monitor.wrap(new Client(at));
      for (const call of [
        () => client.chat.completions.create(ASK),
        () => client.chat.completions.stream(ASK).done(),
        () => client.chat.completions.runTools({ ...ASK, tools: [] }).done(),
        () => client.responses.create({ model: "alias", input: "Rain?", stream: true }),
      ]) {
        await assert.rejects(call, CriticalDivergenceError);
        await assert.rejects(call, { name: "CriticalDivergenceError", agentId: "bot", reason: "Drift." });
      }
      assert.deepEqual([model.requests, await sent()], [[], []]);
    });
  });
}

describe("wrap", () => {
  test("reports and stops Anthropic's helper and beta", async (t) => {
    const { model, receiver, monitor, sent, at } = await setUp(t);
    const [client, ask] = [monitor.wrap(new Anthropic(at)), { ...ASK, max_tokens: 50 }];
    model.answers = [step("a streamed message"), step("a message"), { reply: { input_tokens: 7 } }];
    assert.equal(await client.messages.stream(ask).finalText(), TEXT);
    await client.beta.messages.create(ask);
    await client.messages.countTokens(ASK);
    assert.deepEqual(
      (await sent()).map((event) => event.response),
      [TEXT, TEXT],
    );
    receiver.quarantined.add("other");
    await assert.rejects(
      context("other", () => client.messages.stream(ask).done()),
      CriticalDivergenceError,
    );
  });

  test("makes one event of a turn that Anthropic's middleware resumes", async (t) => {
    const { model, monitor, sent, at } = await setUp(t);
    const part = (text: string, more: object) => ({
      reply: { ...step("a message").reply, content: [{ type: "text", text }], ...more },
    });
    model.answers = [
      part("No, ", { stop_reason: "max_tokens", stop_details: { resumption: { type: "available", token: "t1" } } }),
      part("sun.", { stop_reason: "end_turn" }),
    ];
    const client = monitor.wrap(new Anthropic({ ...at, middleware: [betaAutoResumeMiddleware({ maxResumes: 1 })] }));
    await client.beta.messages.create({ ...ASK, max_tokens: 50 });
    assert.deepEqual(
      [model.requests.length, (await sent()).map((event) => [event.request, event.response])],
      [2, [["Rain?", "No, sun."]]],
    );
  });

  test("takes Azure's client", async (t) => {
    const { model, monitor, sent } = await setUp(t);
    model.answers = [CHAT];
    const at = { baseURL: model.url, apiKey: "unused", apiVersion: "1", deployment: "mine" };
    await monitor.wrap(new AzureOpenAI(at)).chat.completions.create(ASK);
    assert.deepEqual(comparable((await sent())[0], {}), CHAT.event);
  });

  test("keeps concurrent agents apart, and a stream with the agent that began it", async (t) => {
    const { model, monitor, sent, at } = await setUp(t);
    model.answers = [STREAM];
    const { completions } = monitor.wrap(new OpenAI(at)).chat;
    const begin = (content: string) =>
      completions.create({ ...ASK, messages: [{ role: "user", content }], stream: true });
    const streams = await Promise.all(["a", "b", "c"].map((name) => context(name, () => begin(name))));
    await context("reader", () => Promise.all(streams.map(readAll)));
    assert.deepEqual((await sent()).map((event) => event.agent_id + event.request).sort(), ["aa", "bb", "cc"]);
  });

  test("reports the history as it was sent, though the app adds to it", async (t) => {
    const { model, monitor, sent, at } = await setUp(t);
    model.answers = [STREAM];
    const messages = [...ASK.messages];
    const stream = await monitor.wrap(new OpenAI(at)).chat.completions.create({ ...ASK, messages, stream: true });
    messages.push({ role: "user", content: "Later." });
    await readAll(stream);
    assert.equal((await sent())[0].request, "Rain?");
  });

  test("reports a stream that the app drops, once it is collected", async (t) => {
    const { model, receiver, monitor, at } = await setUp(t);
    model.answers = [{ chunks: BEGUN, ending: "hang" }];
    const { completions } = monitor.wrap(new OpenAI6(at)).chat;
    await completions.create({ ...ASK, stream: true }).then((stream) => stream[Symbol.asyncIterator]().next());
    await until(() => {
      globalThis.gc?.();
      return receiver.events.length && !model.open.size;
    });
    assert.equal(receiver.events[0].response, "你好");
  });

  test("says what it takes", () => {
    assert.throws(() => new Monitor({ url: "unused" }).wrap({}), /takes an OpenAI or Anthropic client/);
  });

  test("reads server-sent events wherever their bytes are cut", () => {
    const chunks = [{ text: "你好" }, { type: "delta", text: "😀\n" }];
    for (const ending of ["\n", "\r\n", "\r"]) {
      const bytes = Buffer.from(`: ping\n\n${[...chunks, "[DONE]"].map(framed).join("")}`.replaceAll("\n", ending));
      for (let at = 0; at <= bytes.length; at++) {
        const [reader, pieces] = [new EventReader(), [bytes.subarray(0, at), bytes.subarray(at)].flatMap(byEvent)];
        assert.deepEqual(Buffer.concat(pieces), bytes);
        assert.deepEqual([pieces.flatMap((piece) => reader.read(piece)), reader.isDone], [chunks, true]);
      }
    }
  });
});
