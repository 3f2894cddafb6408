/** Copies any value into JSON that the server accepts, in bounded time and memory, and without throwing. */

import { createHash } from "node:crypto";
import { types } from "node:util";
import { EVENT_BYTES, MEDIA_CHARS, NESTING, TEXT_CHARS } from "./limits.js";

const DATA_URL = String.raw`data:([\w.+-]{1,40}/[\w.+-]{1,72})?(?:;[\w=-]{1,40}){0,3};base64,`;
// With {256,} the engine would keep a place to return to for each character, and overflow on a large image.
const BASE64 = new RegExp(`(${DATA_URL})?(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{256}[A-Za-z0-9+/]*)={0,2}`, "g");
const MEDIA_FIELDS = ["data", "b64_json", "file_data"];
/** What a value costs beside its text, so that the room also bounds how many there are. */
const VALUE_CHARS = 8;

export function notCaptured(cause: string): string {
  return `[not captured: ${cause}]`;
}

/** A value as `JSON.stringify` would see it, with a mark in the place of what cannot be copied. */
export function snapshot(value: unknown, textChars = TEXT_CHARS): unknown {
  return new Copier(textChars).copy(value, "");
}

class Copier {
  #room = EVENT_BYTES / 2;
  readonly #within = new Set<object>();

  constructor(private readonly textChars: number) {}

  copy(value: unknown, field: string): unknown {
    this.#room -= VALUE_CHARS + field.length;
    switch (typeof value) {
      case "string": {
        const text = cut(withoutMedia(value.toWellFormed(), field), this.textChars);
        this.#room -= text.length;
        return text;
      }
      case "number":
        return Number.isFinite(value) ? value : String(value);
      case "bigint":
        return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
      case "boolean":
        return value;
      case "object":
        return value && this.#container(value);
      default:
        return undefined;
    }
  }

  #container(value: object): unknown {
    if (this.#within.has(value)) return notCaptured("a cycle");
    if (this.#within.size >= NESTING) return notCaptured("nested too deep");
    this.#within.add(value);
    try {
      if (ArrayBuffer.isView(value)) return described(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
      if (types.isAnyArrayBuffer(value)) return described(new Uint8Array(value));
      // Not its fields: an HTTP client's error holds the request, with its key.
      if (types.isNativeError(value)) return this.copy(`${value.name}: ${value.message}`, "");
      if ("toJSON" in value && typeof value.toJSON === "function") {
        const own: unknown = value.toJSON();
        if (own !== value) return this.copy(own, "");
      }
      if (types.isBoxedPrimitive(value)) return this.copy(value.valueOf(), "");
      if (Array.isArray(value) || types.isSet(value)) return this.#items(value);
      if (types.isMap(value)) return this.#fields(value.keys(), (key) => value.get(key));
      return this.#fields(Object.keys(value), (key) => Reflect.get(value, key));
    } catch {
      return "[an unreadable object]";
    } finally {
      this.#within.delete(value);
    }
  }

  #items(items: Iterable<unknown>): unknown[] {
    const copies = [];
    for (const item of items) {
      if (this.#room < 0) return [...copies, notCaptured("too large")];
      copies.push(this.copy(item, "") ?? null);
    }
    return copies;
  }

  #fields<Key>(keys: Iterable<Key>, read: (key: Key) => unknown): object {
    const copies: [string, unknown][] = [];
    for (const key of keys) {
      if (this.#room < 0) {
        copies.push(["…", notCaptured("too large")]);
        break;
      }
      const name = cut(String(key).toWellFormed(), this.textChars);
      let value: unknown = "[an unreadable value]";
      try {
        value = read(key);
      } catch {
        // A getter that throws costs only its own field.
      }
      const copy = this.copy(value, name);
      if (copy !== undefined) copies.push([name, copy]);
    }
    return Object.fromEntries(copies);
  }
}

function withoutMedia(text: string, field: string): string {
  if (text.length < MEDIA_CHARS && !text.includes(";base64,")) return text;
  return text.replace(BASE64, (found, url: string | undefined, type: string | undefined, data: string) => {
    const isNamedMedia = found.length === text.length && MEDIA_FIELDS.includes(field);
    // A model that repeats one letter, or prints hex, has written text.
    const isMedia = url || (data.length >= MEDIA_CHARS && (isNamedMedia || isVaried(data)));
    return isMedia ? described(Buffer.from(data, "base64"), type) : found;
  });
}

function isVaried(run: string): boolean {
  return new Set(run.slice(0, MEDIA_CHARS)).size > 40;
}

function described(bytes: Uint8Array, type?: string): string {
  return `[${bytes.length} bytes${type ? ` of ${type}` : ""}, sha256 ${sha256(bytes)}]`;
}

export function sha256(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("hex");
}

function cut(text: string, chars: number): string {
  if (text.length <= chars) return text;
  const mark = `\n[cut from ${text.length} characters, sha256 ${sha256(text)}]`;
  return withoutLastWord(text.slice(0, chars - mark.length)) + mark;
}

/** For a text that was cut. Its end may be the start of a secret, which the server's masking could not recognise. */
export function withoutLastWord(kept: string): string {
  const reversedEnd = kept.slice(-4200).split("").reverse().join("");
  const lastWord = /^[!-~]{0,4096}(?:[ \xa0]\d{1,6}){0,4}/.exec(reversedEnd)?.[0] ?? "";
  return kept.slice(0, kept.length - lastWord.length).toWellFormed();
}
