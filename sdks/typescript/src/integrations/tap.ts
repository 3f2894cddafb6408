/** Copies a model's HTTP response into its ModelCall as the app reads it, and ends the call however the reading ends. */

import type { ModelCall } from "../calls/model-call.js";
import type { Dialect } from "../calls/reply.js";
import { PROVIDER_ERROR } from "../failure.js";
import { asObject, parsed } from "../json.js";
import { REPLY_BYTES } from "../limits.js";
import { byEvent, EventReader } from "./server-sent-events.js";

const LAST_EVENTS = ["message_stop", "response.completed", "response.incomplete", "response.failed"];

/** Makes a reply of a body's bytes. */
interface BodyReader {
  /** The pieces in which a chunk is handed on. */
  split(chunk: Uint8Array): Uint8Array[];
  add(piece: Uint8Array): void;
  /** The provider has sent all. */
  drain(): void;
}

function wholeBody(call: ModelCall, dialect: Dialect): BodyReader {
  const pieces: Uint8Array[] = [];
  return {
    split: (chunk) => [chunk],
    add: (piece) => pieces.push(piece),
    drain: () =>
      call.hear((reply) => dialect(reply, asObject(parsed(new TextDecoder().decode(Buffer.concat(pieces)))))),
  };
}

function streamedBody(call: ModelCall, dialect: Dialect): BodyReader {
  const events = new EventReader();
  const add = (piece?: Uint8Array) => {
    let isLast = false;
    call.hear((reply) => {
      for (const part of events.read(piece)) {
        dialect(reply, part);
        isLast ||= LAST_EVENTS.includes(String(part.type));
      }
    });
    // The app may make its next call, or flush, without reading on.
    if (isLast || events.isDone) call.end();
  };
  const drain = () => {
    add();
    // A connection that is closed early raises nothing, unless the reply came in chunks or with its length.
    const isCutOff = !call.reply.finishReason && !call.reply.failure;
    if (isCutOff) call.end({ kind: PROVIDER_ERROR, message: "The stream ended before the reply did." });
  };
  return { split: byEvent, add, drain };
}

/** A response like this one, which gives the same bytes and errors. `broke` is told of an error, and ends the call. */
export function tapped(
  response: Response,
  call: ModelCall,
  dialect: Dialect,
  isStreamed: boolean,
  broke: (error: unknown) => void,
): Response {
  const reader = (isStreamed ? streamedBody : wholeBody)(call, dialect);
  let source: Chunks;
  let pieces: Uint8Array[] = [];
  let size = 0;
  const pull = async (controller: ReadableByteStreamController) => {
    while (!pieces.length) {
      const { done, value } = await source.next().catch((error: unknown) => {
        broke(error);
        throw error;
      });
      if (done) {
        if (size <= REPLY_BYTES) reader.drain();
        call.end();
        controller.close();
        controller.byobRequest?.respond(0);
        return;
      }
      if (value.length) pieces = reader.split(typeof value === "string" ? Buffer.from(value) : value).reverse();
    }
    const piece = pieces.pop() as Uint8Array;
    size += piece.length;
    if (size <= REPLY_BYTES) reader.add(piece);
    // A copy, since a stream of bytes takes over the whole buffer.
    controller.enqueue(new Uint8Array(piece));
  };
  const cancel = (reason: unknown) => {
    call.end();
    return source.cancel(reason);
  };
  // A whole reply is read ahead, so that it is reported even if the app looks only at its headers.
  const body = new ReadableStream({ type: "bytes", pull, cancel }, { highWaterMark: isStreamed ? 0 : REPLY_BYTES });
  const { status, statusText, headers, url, redirected, type } = response;
  const copy = new Response(body, { status, statusText, headers });
  for (const [name, value] of Object.entries({ url, redirected, type })) {
    Object.defineProperty(copy, name, { value, configurable: true });
  }
  // Last, so that the response is untouched if anything above throws.
  source = chunksOf(response.body);
  call.endsWith(body, source);
  return copy;
}

interface Chunks {
  next(): Promise<{ done: true; value?: unknown } | { done?: false; value: Uint8Array | string }>;
  cancel(reason?: unknown): Promise<void>;
}

/** An app may give its client node-fetch, whose bodies are Node's streams. */
function chunksOf(body: unknown): Chunks {
  if (typeof asObject(body).getReader === "function") {
    const reader = (body as ReadableStream<Uint8Array>).getReader();
    return { next: () => reader.read(), cancel: (reason) => reader.cancel(reason) };
  }
  const chunks = (body as AsyncIterable<Uint8Array>)[Symbol.asyncIterator]();
  return { next: () => chunks.next(), cancel: async () => void (await chunks.return?.()) };
}
