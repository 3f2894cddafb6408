/** Scripted servers in the place of a model's provider and of Keelwatch. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Monitor, type MonitorOptions } from "keelwatch";

// biome-ignore lint/suspicious/noExplicitAny: tests reach into JSON, and fail if it has another shape.
export type Loose = any;

export interface Answer {
  status?: number;
  headers?: Record<string, string>;
  reply?: Loose;
  /** Server-sent events, in the place of a reply. */
  chunks?: Loose[];
  /** What happens in the place of the body's end. With no reply or chunks, not even the headers are sent. */
  ending?: "hang" | "break";
}

abstract class Loopback {
  url = "";
  /** The answers that have begun and whose connection is not yet closed. */
  readonly open = new Set<ServerResponse>();
  readonly #server = createServer((request, response) => void this.#serve(request, response).catch(() => {}));

  async start(): Promise<this> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return this;
  }

  stop(): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  protected abstract answer(request: IncomingMessage, body: Loose): Answer;

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { status = 200, headers, reply, chunks, ending } = this.answer(request, await json(request));
    this.open.add(response.on("close", () => this.open.delete(response)));
    if (chunks || reply !== undefined) {
      response.writeHead(status, { "content-type": chunks ? "text/event-stream" : "application/json", ...headers });
      const body = chunks ? chunks.map(framed).join("") : JSON.stringify(reply);
      await new Promise((resolve) => response.write(body, resolve));
    }
    if (ending === "break") response.destroy();
    else if (!ending) response.end();
  }
}

export function framed(chunk: Loose): string {
  if (typeof chunk === "string") return `data: ${chunk}\n\n`;
  return `${chunk.type ? `event: ${chunk.type}\n` : ""}data: ${JSON.stringify(chunk)}\n\n`;
}

/** A model that gives its answers in order, and the last one from then on. */
export class Model extends Loopback {
  readonly requests: Loose[] = [];
  answers: Answer[] = [];

  protected answer(_: IncomingMessage, body: Loose): Answer {
    this.requests.push(body);
    return (this.answers.length > 1 ? this.answers.shift() : this.answers[0]) ?? { status: 500, reply: {} };
  }
}

/** What stands for Keelwatch where a test needs it to fail, or needs to see events as they were sent. */
export class Receiver extends Loopback {
  readonly events: Loose[] = [];
  /** The events of every request, also of those that failed. */
  readonly batches: Loose[][] = [];
  readonly quarantined = new Set<string>();
  /** Gives an answer in the place of the usual one. */
  fail: (path: string, body: Loose[]) => Answer | undefined = () => undefined;
  authorization: string | undefined;
  questions: Loose[] = [];

  protected answer({ url = "", headers }: IncomingMessage, body: Loose[]): Answer {
    this.authorization = headers.authorization;
    if (url === "/v1/events") this.batches.push(body);
    const failure = this.fail(url, body);
    if (failure) return failure;
    if (url === "/v1/events") {
      this.events.push(...body);
      return { reply: { accepted: body.length, rejected: [] } };
    }
    this.questions = body;
    const quarantineOf = (agent_id: string) => (this.quarantined.has(agent_id) ? { agent_id, reason: "Drift." } : null);
    return { reply: body.map(({ agent_id }) => ({ quarantine: quarantineOf(agent_id) })) };
  }
}

// The SDK keeps asking a server that it has used. So each keeps its port to the end, where no other could take it.
const receivers: Receiver[] = [];

export function stopReceivers(): void {
  for (const receiver of receivers) receiver.stop();
}

/** A model, a receiver, a Monitor of the agent "bot", and what the SDK logs. */
export async function setUp(t: TestContext, options: MonitorOptions = {}) {
  const [model, receiver] = [await new Model().start(), await new Receiver().start()];
  receivers.push(receiver);
  const monitor = new Monitor({ url: receiver.url, agentId: "bot", ...options });
  const logged: string[] = [];
  t.mock.method(console, "warn", (words: string) => logged.push(words));
  t.after(() => {
    model.stop();
    receiver.fail = () => undefined;
  });
  const sent = async () => {
    assert.ok(await monitor.flush(60_000));
    return receiver.events;
  };
  return { model, receiver, monitor, logged, sent, at: { baseURL: model.url, apiKey: "unused", maxRetries: 0 } };
}

/** Waits for something that must happen. The limit only keeps a broken test from hanging. */
export async function until<Result>(condition: () => Result | Promise<Result>): Promise<NonNullable<Result>> {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await setTimeout(25)) {
    const result = await condition();
    if (result) return result;
  }
  assert.fail(`gave up waiting for ${condition}`);
}

export function isStopped(monitor: Monitor): Promise<boolean> {
  return monitor.check().then(
    () => false,
    () => true,
  );
}

export async function readAll<Item>(stream: AsyncIterable<Item>): Promise<Item[]> {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}
