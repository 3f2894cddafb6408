import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { step } from "./support/fixtures.js";
import { type Answer, type Receiver, setUp } from "./support/loopback.js";

/** Its exit status, which is null if it had to be killed, and what it logged. */
async function app(receiver: Receiver, source: string): Promise<[number | null, string]> {
  const program = `const monitor = new (require("keelwatch").Monitor)({ agentId: "bot" }); ${source}`;
  const env = { KEELWATCH_URL: receiver.url, KEELWATCH_API_KEY: "the-key" };
  const child = spawn(process.execPath, ["--eval", program], { env, timeout: 60_000 });
  const [[status], logged] = await Promise.all([once(child, "exit"), text(child.stderr)]);
  return [status, logged];
}

const ENDINGS = { returns: ["", 0], exits: ["process.exit(3)", 3], throws: ["throw new Error()", 1] } as const;

describe("a short process", () => {
  for (const [name, [ending, status]] of Object.entries(ENDINGS)) {
    test(`delivers when it ${name}, also past a failure`, async (t) => {
      const { receiver } = await setUp(t);
      const failures: Answer[] = [{ status: 503, reply: {} }];
      receiver.fail = () => failures.shift();
      assert.equal((await app(receiver, `monitor.emit("a", "No."); monitor.emit("b", "No."); ${ending}`))[0], status);
      assert.deepEqual(
        [receiver.authorization, ...receiver.events.map((event) => event.request)],
        ["Bearer the-key", "a", "b"],
      );
    });
  }

  test("ends though the server hangs, and says what was lost", async (t) => {
    const { receiver } = await setUp(t);
    receiver.fail = () => ({ ending: "hang" });
    const apps = ["", "process.exit()"].map((ending) => app(receiver, `monitor.emit("a", "No."); ${ending}`));
    const lost = "Keelwatch: events are dropped: 1 could not be sent before the process ended\n";
    assert.deepEqual(await Promise.all(apps), Array(2).fill([0, lost]));
  });

  test("goes on sending for as long as a slow server takes events", async (t) => {
    const run = async (ending: string) => {
      const { receiver } = await setUp(t);
      // Three pauses are longer than the wait for a server that takes nothing.
      const busy = { status: 429, headers: { "retry-after": "1.1" }, reply: {} };
      receiver.fail = () => ([2, 4, 6].includes(receiver.batches.length) ? busy : undefined);
      await app(receiver, `for (let n = 0; n < 2000; n++) monitor.emit("a", "No."); ${ending}`);
      return receiver.events.length;
    };
    assert.deepEqual(await Promise.all(["", "process.exit()"].map(run)), [2000, 2000]);
  });

  test("is not held open by its status or its probe handler", async (t) => {
    const { receiver } = await setUp(t);
    assert.deepEqual(await app(receiver, "monitor.onProbe(() => 'No.'); monitor.check()"), [0, ""]);
    assert.equal(receiver.questions[0].handler, true);
  });

  test("has sent what it flushed, though it is killed", async (t) => {
    const { receiver } = await setUp(t);
    await app(receiver, `monitor.emit("a", "No."); monitor.flush().then(() => process.kill(process.pid, "SIGKILL"))`);
    assert.equal(receiver.events.length, 1);
  });

  test("reports a stream in the middle of which it exits", async (t) => {
    const { model, receiver, at } = await setUp(t);
    const { request, chunks } = step("a streamed chat");
    model.answers = [{ chunks: chunks.slice(0, 1), ending: "hang" }];
    await app(
      receiver,
      `monitor.wrap(new (require("openai-6"))(${JSON.stringify(at)})).chat.completions.create(${JSON.stringify(request)})
        .then(async (stream) => { for await (const _ of stream) process.exit(); })`,
    );
    assert.deepEqual(
      receiver.events.map((event) => event.response),
      ["你好"],
    );
  });
});
