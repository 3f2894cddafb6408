/** Sends what still waits when the process ends. */

import { Worker } from "node:worker_threads";
import { ModelCall } from "../calls/model-call.js";
import { MIB } from "../limits.js";
import type { Api } from "./api.js";
import type { Sender } from "./sender.js";

/** Sending goes on while the server takes some events in each round. */
const [ROUND_MS, ROUNDS] = [3_000, 10];
const [BATCH_EVENTS, BATCH_CHARS] = [500, MIB / 2];

/** It is text, since a bundler would rename what a function of ours refers to, and leave a file of ours behind. */
const LAST_SENDER = `
const { url, headers, batches, state } = require("node:worker_threads").workerData;
async function send(batch) {
  const options = { method: "POST", headers, body: "[" + batch.join(",") + "]", redirect: "manual" };
  const response = await fetch(url, options).catch(() => undefined);
  if (response?.ok) return Atomics.add(state, 1, batch.length);
  if (response?.status === 413 && batch.length > 1) {
    await send(batch.slice(0, batch.length >> 1));
    return send(batch.slice(batch.length >> 1));
  }
  if (response && response.status < 429) return;
  await new Promise((resolve) => setTimeout(resolve, 1000 * response?.headers.get("retry-after") || 250));
  return send(batch);
}
(async () => { for (const batch of batches) await send(batch); })().finally(() => {
  Atomics.store(state, 0, 1);
  Atomics.notify(state, 0);
});`;

interface Destination {
  readonly api: Api;
  readonly sender: Sender;
}

const destinations: Destination[] = [];

export function deliverAtExit(destination: Destination): void {
  if (destinations.push(destination) > 1) return;
  process.on("beforeExit", whenIdle);
  process.on("exit", atOnce);
}

/** The app has nothing left to do, so the event loop is still there to send with. */
function whenIdle(): void {
  ModelCall.endAll();
  for (const destination of destinations.filter(({ sender }) => sender.waiting)) void drain(destination);
}

async function drain({ api, sender }: Destination): Promise<void> {
  for (let round = 0, waiting = Infinity; round < ROUNDS && sender.waiting < waiting; round++) {
    waiting = sender.waiting;
    if (await sender.flush(ROUND_MS)) return;
  }
  giveUp(sender, sender.takeAll().length);
  api.abortAll();
}

/** After `process.exit` or an uncaught error the event loop is gone. Another thread sends, while this one blocks. */
function atOnce(): void {
  ModelCall.endAll();
  const started = Date.now();
  const lastSends = destinations
    .filter(({ sender }) => sender.waiting)
    .map(({ api, sender }) => {
      const events = sender.takeAll();
      return { sender, count: events.length, state: sendOnAnotherThread(api, events) };
    });
  for (const { sender, count, state } of lastSends) {
    for (let round = 1, sent = -1; state && round <= ROUNDS && Atomics.load(state, 1) > sent; round++) {
      sent = round > 1 ? Atomics.load(state, 1) : 0;
      Atomics.wait(state, 0, 0, Math.max(started + round * ROUND_MS - Date.now(), 0));
    }
    giveUp(sender, count - (state ? Atomics.load(state, 1) : 0));
  }
}

/** Gives the thread's state: whether it is done, and how many events it has sent. */
function sendOnAnotherThread(api: Api, events: string[]): Int32Array | undefined {
  if (!api.name) return undefined;
  try {
    const state = new Int32Array(new SharedArrayBuffer(8));
    const url = api.name + new URL(`${api.url}/v1/events`).pathname;
    const workerData = { url, headers: api.headers, batches: inBatches(events), state };
    // Without the app's flags and NODE_OPTIONS, which may load all of its instrumentation again.
    new Worker(LAST_SENDER, { eval: true, workerData, execArgv: [], env: {} });
    return state;
  } catch {
    return undefined;
  }
}

function inBatches(events: string[]): string[][] {
  const batches: string[][] = [];
  let size = 0;
  for (const event of events) {
    const last = batches.at(-1);
    size += event.length;
    if (last && last.length < BATCH_EVENTS && size <= BATCH_CHARS) last.push(event);
    else {
      batches.push([event]);
      size = event.length;
    }
  }
  return batches;
}

function giveUp(sender: Sender, count: number): void {
  if (count) sender.lose(count, `${count} could not be sent before the process ended`);
}
