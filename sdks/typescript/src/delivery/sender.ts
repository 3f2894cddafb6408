/** Sends events in order and in batches, and keeps them through an outage as far as memory allows. */

import { clearTimeout, setTimeout } from "node:timers";
import { asObject, asObjects, asText } from "../json.js";
import { MIB, QUEUE_BYTES, QUEUE_EVENTS } from "../limits.js";
import { type Api, ApiError } from "./api.js";
import { notice } from "./notices.js";
import { within } from "./waiting.js";

const LINGER_MS = 50;
const TIMEOUT_MS = 15_000;
const [FIRST_RETRY_MS, LAST_RETRY_MS, HURRIED_RETRY_MS, LONGEST_RETRY_AFTER_MS] = [100, 10_000, 500, 300_000];
const [BATCH_EVENTS, BATCH_BYTES] = [500, MIB];
/** These statuses blame the body. A proxy on the way may take less at once than the server does. */
const BAD_BODY = [400, 413, 415, 422];

interface Waiting {
  /** As bytes, which lie outside the app's heap and count exactly. */
  json: Buffer;
  /** How many lost events it tells of. It is set at the first try, since a retry must not differ. */
  dropped?: number;
}

/** The events that wait for one server and key. */
export class Sender {
  /** How many events this process has lost. */
  dropped = 0;
  #untold = 0;
  readonly #queue: Waiting[] = [];
  #bytes = 0;
  /** How many events have left the queue. */
  #done = 0;
  readonly #flushes = new Map<() => void, number>();
  #batchEvents = BATCH_EVENTS;
  #failures = 0;
  #notBefore = 0;
  #timer: NodeJS.Timeout | undefined;
  #isSending = false;

  constructor(private readonly api: Api) {}

  get waiting(): number {
    return this.#queue.length;
  }

  put(json: string): void {
    const size = Buffer.byteLength(json);
    if (this.#queue.length >= QUEUE_EVENTS || this.#bytes + size > QUEUE_BYTES) {
      this.lose(1, "too many are waiting to be sent");
      return;
    }
    this.#queue.push({ json: Buffer.from(json) });
    this.#bytes += size;
    if (!this.#timer) this.#sendIn(LINGER_MS);
  }

  lose(count: number, why: string): void {
    this.dropped += count;
    this.#untold += count;
    notice(`events are dropped: ${why}`);
  }

  /** Whether all that waits now has left in time. */
  async flush(ms: number): Promise<boolean> {
    if (!this.#queue.length) return true;
    let resolve = () => {};
    const sent = new Promise<void>((given) => {
      resolve = given;
    });
    this.#flushes.set(resolve, this.#done + this.#queue.length);
    this.#sendIn(0);
    const isSent = await within(ms, sent);
    this.#flushes.delete(resolve);
    return isSent;
  }

  /** Empties the queue, for the exit of the process. */
  takeAll(): string[] {
    const events = this.#queue.splice(0);
    this.#bytes = 0;
    this.#done += events.length;
    return events.map((event) => this.#told(event));
  }

  #sendIn(ms: number): void {
    if (this.#isSending) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => void this.#send(), Math.max(ms, this.#notBefore - Date.now())).unref();
  }

  async #send(): Promise<void> {
    [this.#timer, this.#isSending] = [undefined, true];
    try {
      while (this.#queue.length) await this.#sendBatch();
      [this.#isSending, this.#batchEvents] = [false, BATCH_EVENTS];
    } catch (error) {
      this.#isSending = false;
      this.#retryAfter(error instanceof ApiError ? error : new ApiError("events could not be sent"));
    }
  }

  #retryAfter(error: ApiError): void {
    this.#failures += 1;
    // One failure is no outage, unless the settings are wrong.
    if (this.#failures > 2 || (error.status !== undefined && error.status < 429))
      notice(`${error.message}; events wait`);
    this.#notBefore = Date.now() + Math.min(error.retryAfterMs, LONGEST_RETRY_AFTER_MS);
    const longest = this.#flushes.size ? HURRIED_RETRY_MS : LAST_RETRY_MS;
    this.#sendIn(Math.min(FIRST_RETRY_MS * 2 ** (this.#failures - 1), longest) * (0.5 + Math.random() / 2));
  }

  async #sendBatch(): Promise<void> {
    const batch = this.#nextBatch();
    const body = `[${batch.map((event) => this.#told(event)).join(",")}]`;
    let refusals: { index?: unknown; reason?: unknown }[];
    try {
      const receipt = asObject(await this.api.post("/v1/events", body, TIMEOUT_MS));
      if (!Array.isArray(receipt.rejected)) throw this.api.notKeelwatch();
      if (typeof receipt.warning === "string") notice(receipt.warning);
      refusals = asObjects(receipt.rejected);
    } catch (error) {
      if (!(error instanceof ApiError && BAD_BODY.includes(error.status ?? 0))) throw error;
      if (batch.length > 1) {
        this.#batchEvents = Math.ceil(batch.length / 2);
        return;
      }
      refusals = [{ index: 0, reason: `HTTP ${error.status}` }];
    }
    this.#failures = 0;
    // The exit may have taken the queue meanwhile.
    if (this.#queue[0] === batch[0]) this.#settle(batch, refusals);
  }

  #nextBatch(): Waiting[] {
    const batch: Waiting[] = [];
    let size = 0;
    for (const event of this.#queue) {
      size += event.json.length;
      if (batch.length >= this.#batchEvents || (batch.length && size > BATCH_BYTES)) break;
      batch.push(event);
    }
    return batch;
  }

  #told(event: Waiting): string {
    if (event.dropped === undefined) [event.dropped, this.#untold] = [Math.min(this.#untold, 2 ** 32 - 1), 0];
    const json = event.json.toString();
    return event.dropped ? `${json.slice(0, -1)},"dropped":${event.dropped}}` : json;
  }

  #settle(batch: Waiting[], refusals: { index?: unknown; reason?: unknown }[]): void {
    for (const { index, reason } of refusals) {
      this.#untold += batch[Number(index)]?.dropped ?? 0;
      // The server's reasons quote nothing of an event.
      this.lose(1, `the server refused one: ${asText(reason).slice(0, 300)}`);
    }
    for (const event of this.#queue.splice(0, batch.length)) this.#bytes -= event.json.length;
    this.#done += batch.length;
    for (const [resolve, due] of this.#flushes) if (due <= this.#done) resolve();
  }
}
