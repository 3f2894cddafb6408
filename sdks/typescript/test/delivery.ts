import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, test } from "node:test";
import { context, isProbe, Monitor } from "keelwatch";
import { AGENTS, MIB, QUEUE_BYTES, QUEUE_EVENTS } from "../src/limits.js";
import { type Answer, isStopped, type Loose, setUp, until } from "./support/loopback.js";

const requestsOf = (events: Loose[]) => events.map((event) => event.request);

describe("emit", () => {
  test("takes any value, and copies it", async (t) => {
    const { monitor, sent } = await setUp(t);
    const metadata: Loose = { big: 2n ** 70n, nan: Number.NaN, set: new Set([1]), map: new Map([["a", new Date(0)]]) };
    Object.assign(metadata, { self: metadata, bytes: Buffer.from("abc"), deep: {} });
    Object.defineProperty(metadata, "getter", { enumerable: true, get: () => assert.fail() });
    for (let depth = 0; depth < 10_000; depth++) metadata.deep = [metadata.deep];
    monitor.emit("a\ud800", { rain: true }, { metadata });
    metadata.set.add(2);
    const [{ request, response, metadata: copy }] = await sent();
    assert.deepEqual([request, response], ["a\ufffd", '{"rain":true}']);
    assert.match(JSON.stringify(copy.deep), /^\[{59}"\[not captured: nested too deep/);
    assert.match(copy.bytes, /^\[3 bytes, sha256 ba7816bf/);
    assert.deepEqual(
      [copy.big, copy.nan, copy.set, copy.map, copy.self, copy.getter],
      [`${2n ** 70n}`, "NaN", [1], { a: new Date(0).toJSON() }, "[not captured: a cycle]", "[an unreadable value]"],
    );
  });

  test("counts what it cannot read or give to an agent, and tells the server", async (t) => {
    const { receiver, monitor, logged, sent } = await setUp(t);
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    monitor.emit(proxy);
    new Monitor({ url: receiver.url }).emit("Rain?", "No.");
    monitor.emit("Rain?", "No.");
    assert.deepEqual([monitor.dropped, (await sent()).map((event) => event.dropped)], [2, [2]]);
    assert.match(logged.join(), /could not be read.*have no agent/);
  });

  test("cuts a huge text, and the oldest messages of a huge history", async (t) => {
    const { monitor, sent } = await setUp(t);
    const turns = Array.from({ length: 40 }, (_, n) => ({ role: "user", content: `${n} ${"rain ".repeat(20_000)}` }));
    monitor.emit("Rain?", "rain ".repeat(MIB / 4), { messages: [{ role: "system", content: "Be brief." }, ...turns] });
    const [{ response, messages }] = await sent();
    assert.match(response.slice(-200), /\n\[cut from 1310720 characters, sha256 \w{64}\]$/);
    assert.deepEqual([messages[0].content, messages.at(-1)], ["Be brief.", turns.at(-1)]);
    assert.equal(messages[1].content, `[${42 - messages.length} earlier messages cut]`);
  });
});

describe("delivery", () => {
  test("needs no flush, and sends the key", async (t) => {
    const { receiver, monitor } = await setUp(t, { apiKey: "the-key" });
    monitor.emit("Rain?", "No.");
    await until(() => receiver.events.length);
    assert.equal(receiver.authorization, "Bearer the-key");
  });

  test("sends the same events again until they are taken, in order", async (t) => {
    const { receiver, monitor, sent } = await setUp(t);
    const failures: Answer[] = [
      { ending: "break" },
      { status: 429, headers: { "retry-after": "0" }, reply: {} },
      { status: 503, reply: {} },
      { reply: "a proxy's page" },
    ];
    receiver.fail = () => failures.shift();
    for (const request of "abc") monitor.emit(request, "No.");
    assert.deepEqual(requestsOf(await sent()), [..."abc"]);
    assert.deepEqual(receiver.batches, Array(5).fill(receiver.events));
  });

  test("loses only the event that a server will not take", async (t) => {
    const { receiver, monitor, sent } = await setUp(t);
    receiver.fail = (_, events) => (requestsOf(events).includes("c") ? { status: 413, reply: {} } : undefined);
    for (const request of "abcde") monitor.emit(request, "No.");
    assert.deepEqual([requestsOf(await sent()), monitor.dropped], [[..."abde"], 1]);
  });

  test("keeps events while the key is refused, and logs neither", async (t) => {
    const { receiver, monitor, logged, sent } = await setUp(t, { apiKey: "xyzzy" });
    receiver.fail = () => ({ status: 401, reply: { detail: "xyzzy" } });
    monitor.emit("xyzzy", "No.");
    await until(() => receiver.batches.length > 1);
    const words = `Keelwatch: ${receiver.url} refused the key (HTTP 401). Check KEELWATCH_API_KEY; events wait`;
    assert.equal(logged.filter((each) => each === words).length, 1);
    assert.doesNotMatch(logged.join(), /xyzzy/);
    receiver.fail = () => undefined;
    assert.equal((await sent()).length, 1);
  });

  test("gives up a flush at its deadline, and goes on later", async (t) => {
    const { receiver, monitor, sent } = await setUp(t);
    receiver.fail = () => ({ ending: "hang" });
    monitor.emit("Rain?", "No.");
    assert.equal(await monitor.flush(20), false);
    await until(() => receiver.open.size);
    receiver.fail = () => undefined;
    for (const response of receiver.open) response.destroy();
    assert.equal((await sent()).length, 1);
  });

  test("holds a bounded number of events, and of bytes", async (t) => {
    for (const [text, fit] of [
      ["No.", QUEUE_EVENTS],
      ["rain ".repeat(1_400), Math.floor(QUEUE_BYTES / 7_000)],
    ] as const) {
      const { monitor, sent } = await setUp(t);
      for (let count = 0; count < fit + 100; count++) monitor.emit("Rain?", text);
      const events = (await sent()).splice(0);
      assert.ok(events.length <= fit && events.length > 0.95 * fit);
      assert.deepEqual([monitor.dropped, events[0].dropped], Array(2).fill(fit + 100 - events.length));
    }
  });
});

describe("the quarantine", () => {
  test("holds while the server fails, and ends with a reset", async (t) => {
    const { receiver, monitor, logged } = await setUp(t);
    assert.equal(await isStopped(monitor), false);
    receiver.quarantined.add("bot");
    await until(() => isStopped(monitor));
    receiver.fail = () => ({ status: 503, reply: {} });
    await until(() => logged.some((words) => words.includes("agents keep their last known status")));
    assert.equal(await isStopped(monitor), true);
    receiver.quarantined.clear();
    receiver.fail = () => undefined;
    await until(async () => !(await isStopped(monitor)));
  });

  test("stops descendants, and nobody else", async (t) => {
    const { receiver, monitor } = await setUp(t);
    receiver.quarantined.add("planner");
    await assert.rejects(
      context("planner", () => context("booker", () => monitor.check())),
      { message: "the agent 'booker' is quarantined with its ancestor 'planner': Drift." },
    );
    assert.equal(await context("booker", () => isStopped(monitor)), false);
  });

  test("lets calls through if the server never answers, or the URL is wrong", async (t) => {
    const { receiver, monitor, logged } = await setUp(t);
    receiver.fail = () => ({ ending: "hang" });
    assert.equal(await isStopped(monitor), false);
    assert.equal(await isStopped(new Monitor({ url: "no URL", agentId: "bot" })), false);
    assert.match(logged.join(), /must begin with http/);
  });

  test("is asked for before the first call of a process that was frozen", async (t) => {
    const { receiver, monitor } = await setUp(t);
    await monitor.check();
    receiver.quarantined.add("bot");
    const now = Date.now;
    t.mock.method(Date, "now", () => now() + 60_000);
    await assert.rejects(monitor.check());
  });

  test("is asked about a bounded number of agents, and is the last thing forgotten", async (t) => {
    const { receiver, monitor } = await setUp(t);
    receiver.quarantined.add("bot");
    await until(() => isStopped(monitor));
    await Promise.all(Array.from({ length: AGENTS + 50 }, (_, n) => context(`task-${n}`, () => monitor.check())));
    const names = () => receiver.questions.map((question) => question.agent_id);
    await until(() => names().includes("bot") && names().includes(`task-${AGENTS + 49}`));
    assert.equal(names().length, AGENTS);
  });
});

test("a probe handler runs in the app's context of its registration, and not in that of a request", async (t) => {
  const { receiver, monitor } = await setUp(t);
  const [user, seen] = [new AsyncLocalStorage<string>(), [] as unknown[]];
  await user.run("a customer", () => monitor.check());
  await user.run("start-up", () => monitor.onProbe(() => seen.push([user.getStore(), isProbe()])));
  const probes = [["run", 0, "Rain?"]];
  receiver.fail = (path) => ({
    reply: path === "/v1/status" ? [{ quarantine: null, probes_waiting: true }] : (probes.pop() ?? []),
  });
  await until(() => seen.length);
  await monitor.close();
  assert.deepEqual(seen, [["start-up", true]]);
});
