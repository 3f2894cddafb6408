/** A model call under way, which is reported once however it ends. */

import type { Failure } from "../failure.js";
import { OPEN_CALLS } from "../limits.js";
import { Reply } from "./reply.js";

const open = new Set<ModelCall>();
const abandoned = new FinalizationRegistry<{ call: ModelCall; source: Source }>(({ call, source }) => {
  call.end();
  source.cancel().catch(() => {});
});

/** Where a reply comes from. */
interface Source {
  cancel(): Promise<void>;
}

/** What is known of a call's reply so far. Nothing in it throws. */
export class ModelCall {
  reply = new Reply();
  isOver = false;
  readonly #started = performance.now();
  #lastHeard = this.#started;
  #unlisten: (() => void) | undefined;
  #report: ((reply: Reply | undefined, seconds: number) => void) | undefined;

  /** `report` gets no reply if it could not be read. */
  constructor(report: (reply: Reply | undefined, seconds: number) => void) {
    this.#report = report;
    open.add(this);
    if (open.size > OPEN_CALLS) open.values().next().value?.end();
  }

  /** For the exit of the process. */
  static endAll(): void {
    for (const call of open) {
      if (call.#lastHeard > call.#started) call.end();
    }
  }

  /** Ends the call, and frees its connection, if the app lets go of the stream through which it would read the reply. */
  endsWith(stream: object, source: Source): void {
    abandoned.register(stream, { call: this, source }, this);
  }

  /** Calls `react` if the signal is aborted before the call is over. The app may use one signal for many calls. */
  onAbort(signal: unknown, react: () => void): void {
    if (!(signal instanceof EventTarget)) return;
    signal.addEventListener("abort", react, { once: true });
    this.#unlisten = () => signal.removeEventListener("abort", react);
  }

  /** Milliseconds since the provider last sent anything. */
  get silence(): number {
    return performance.now() - this.#lastHeard;
  }

  /** Adds to the reply what has come of it. */
  hear(read?: (reply: Reply) => void): void {
    if (this.isOver) return;
    this.#lastHeard = performance.now();
    try {
      read?.(this.reply);
    } catch {
      this.#finish(undefined);
    }
  }

  end(failure?: Failure): void {
    if (failure) this.hear((reply) => Object.assign(reply, { failure }));
    this.#finish(this.reply);
  }

  /** Reports nothing, as when the app stops a call that has had no answer. */
  cancel(): void {
    [this.isOver, this.#report] = [true, undefined];
    this.#unlisten?.();
    open.delete(this);
    abandoned.unregister(this);
  }

  #finish(reply: Reply | undefined): void {
    const report = this.#report;
    this.cancel();
    report?.(reply, Math.round((this.#lastHeard - this.#started) * 1000) / 1e6);
  }
}
