/** The server's HTTP API, over sockets that never keep the process alive. `fetch` has no such sockets. */

import * as http from "node:http";
import * as https from "node:https";
import { clearTimeout, setTimeout } from "node:timers";
import { asObject, parsed } from "../json.js";
import { MIB } from "../limits.js";

/** A connection that is being made does keep the process alive, so it gets little time. */
const CONNECT_MS = 3_000;
const ANSWER_BYTES = 64 * MIB;

/** Why a request did not succeed. The message is fit for a log. */
export class ApiError extends Error {
  constructor(
    message: string,
    /** Undefined if there was no answer. */
    readonly status?: number,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

/** One server, asked with one key. */
export class Api {
  readonly headers: Record<string, string>;
  /** The server, without any credentials that its URL holds. */
  readonly name: string;
  readonly #agent: http.Agent;
  readonly #transport: typeof http | typeof https;
  readonly #underWay = new Set<http.ClientRequest>();

  constructor(
    readonly url: string,
    apiKey: string | undefined,
  ) {
    this.headers = { "content-type": "application/json", ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    this.name = /^https?:\/\//i.test(url) && URL.canParse(url) ? new URL(url).origin : "";
    this.#transport = this.name.startsWith("https:") ? https : http;
    this.#agent = new this.#transport.Agent({ keepAlive: true });
  }

  /** The answer's JSON. It rejects with ApiError alone. */
  async post(path: string, json: string, timeoutMs: number): Promise<unknown> {
    if (!this.name) throw new ApiError("the URL must begin with http:// or https://. Check KEELWATCH_URL", 0);
    const { response, text } = await this.#exchange(path, json, timeoutMs).catch((error: unknown) => {
      throw new ApiError(`cannot reach ${this.name} (${asObject(error).code ?? "no answer in time"})`);
    });
    const { statusCode: status = 0, headers } = response;
    if (status === 401 || status === 403) {
      throw new ApiError(`${this.name} refused the key (HTTP ${status}). Check KEELWATCH_API_KEY`, status);
    }
    if (status >= 300)
      throw new ApiError(`${this.name} answered HTTP ${status}`, status, waitIn(headers["retry-after"]));
    return parsed(text);
  }

  notKeelwatch(): ApiError {
    return new ApiError(`${this.name} does not answer like a Keelwatch server`, 200);
  }

  abortAll(): void {
    for (const request of this.#underWay) request.destroy(new Error());
  }

  #exchange(path: string, json: string, timeoutMs: number): Promise<{ response: http.IncomingMessage; text: string }> {
    return new Promise((resolve, reject) => {
      const options = { method: "POST", headers: this.headers, agent: this.#agent };
      const request = this.#transport.request(this.url + path, options);
      const giveUp = () => request.destroy(new Error());
      const timers = [
        setTimeout(giveUp, timeoutMs).unref(),
        setTimeout(() => request.socket?.connecting && giveUp(), CONNECT_MS).unref(),
      ];
      let isAnswered = false;
      this.#underWay.add(request);
      request.on("socket", (socket) => socket.unref());
      request.on("close", () => {
        this.#underWay.delete(request);
        for (const timer of timers) clearTimeout(timer);
      });
      request.on("error", (error: NodeJS.ErrnoException) => {
        // The other side had closed a connection that was kept alive.
        const wasStale = !isAnswered && request.reusedSocket && ["ECONNRESET", "EPIPE"].includes(error.code ?? "");
        if (wasStale) resolve(this.#exchange(path, json, timeoutMs));
        else reject(error);
      });
      request.on("response", (response) => {
        const chunks: Buffer[] = [];
        let size = 0;
        isAnswered = true;
        response.on("data", (chunk: Buffer) => {
          size += chunk.length;
          if (size > ANSWER_BYTES) giveUp();
          else chunks.push(chunk);
        });
        response.on("error", reject);
        response.on("end", () => resolve({ response, text: Buffer.concat(chunks).toString() }));
      });
      request.end(json);
    });
  }
}

/** Retry-After is a number of seconds, or a date. */
function waitIn(header = ""): number {
  const ms = /^\s*\d+(\.\d+)?\s*$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Math.max(ms || 0, 0);
}
