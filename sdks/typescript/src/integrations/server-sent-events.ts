/** Reads server-sent events out of bytes that may be cut anywhere. */

import { isObject, type Json, parsed } from "../json.js";

const [CR, LF] = [13, 10];

/** The bytes in pieces that each end with an event, so that what is read is what the app has been given. */
export function byEvent(bytes: Uint8Array): Uint8Array[] {
  const pieces = [];
  let start = 0;
  for (let at = bytes.indexOf(LF); at >= 0; at = bytes.indexOf(LF, at + 1)) {
    if (bytes[at - 1] === LF || (bytes[at - 1] === CR && bytes[at - 2] === LF)) {
      pieces.push(bytes.subarray(start, at + 1));
      start = at + 1;
    }
  }
  return start < bytes.length ? [...pieces, bytes.subarray(start)] : pieces;
}

/** Gives the JSON object of each event once it is whole. */
export class EventReader {
  /** The stream has said `[DONE]`. */
  isDone = false;
  readonly #decoder = new TextDecoder();
  #line = "";
  #data = "";
  #isAfterReturn = false;

  /** With no bytes, the stream is over. */
  read(bytes?: Uint8Array): Json[] {
    let text = bytes ? this.#decoder.decode(bytes, { stream: true }) : "\n\n";
    if (!text) return [];
    if (this.#isAfterReturn && bytes && text.startsWith("\n")) text = text.slice(1);
    this.#isAfterReturn = text.endsWith("\r");
    const lines = text.split(/\r\n|[\r\n]/);
    lines[0] = this.#line + lines[0];
    this.#line = lines.pop() ?? "";
    return lines.map((line) => this.#take(line)).filter(isObject);
  }

  #take(line: string): unknown {
    if (line.startsWith("data:")) this.#data += `${line.slice("data:".length)}\n`;
    if (line || !this.#data) return undefined;
    const data = this.#data.trim();
    this.#data = "";
    this.isDone ||= data === "[DONE]";
    return this.isDone ? undefined : parsed(data);
  }
}
