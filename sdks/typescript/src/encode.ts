/** Turns an event's fields into the JSON that is sent. */

import { randomBytes } from "node:crypto";
import { asObject, isObject, type Json, present } from "./json.js";
import * as limits from "./limits.js";
import { opening } from "./messages.js";
import { notCaptured, snapshot, withoutLastWord } from "./snapshot.js";

/** Undefined if it is too large even with its long texts cut. Its id is given here, so a retry counts once. */
export function encodeEvent(fields: Json): string | undefined {
  const { messages, tool_definitions: tools, ...rest } = fields;
  const offered = toolsAsSent(tools);
  for (const textChars of [limits.TEXT_CHARS, limits.STORED_TEXT_CHARS]) {
    const isLastTry = textChars === limits.STORED_TEXT_CHARS;
    const event = copyOf(present(rest), textChars);
    if (Array.isArray(offered)) event.tool_definitions = offered;
    else if (offered) event.metadata = { ...asObject(event.metadata), tool_definitions: offered };
    const room = limits.ROOM_BYTES - bytesOf(event);
    if (room < 0 && !isLastTry) continue;
    if (Array.isArray(messages)) event.messages = latestMessages(messages, room, textChars);
    const json = JSON.stringify(event);
    if (Buffer.byteLength(json) <= limits.EVENT_BYTES) return json;
  }
  return undefined;
}

function copyOf(fields: Json, textChars: number): Json {
  const event: Json = { v: 1, id: newEventId(), request: null, response: null };
  for (const [name, value] of Object.entries(fields)) event[name] = snapshot(value, textChars) ?? null;
  for (const name of ["request", "response"]) {
    if (event[name] !== null && typeof event[name] !== "string") event[name] = JSON.stringify(event[name]);
  }
  if (typeof event.error === "string" && event.error.length > limits.ERROR_CHARS) {
    event.error = `${withoutLastWord(event.error.slice(0, limits.ERROR_CHARS - 1))}…`;
  }
  // The server would refuse the whole event for a mark in the place of an object.
  if (event.metadata != null && !isObject(event.metadata)) event.metadata = { metadata: event.metadata };
  if (event.tool_calls != null) {
    event.tool_calls = [event.tool_calls].flat().map((call) => (isObject(call) ? call : { arguments: call }));
  }
  return event;
}

/** A copy of the tools, or a mark that says why the server would refuse them. */
export function toolsAsSent(tools: unknown): Json[] | string | undefined {
  if (tools === null || tools === undefined) return undefined;
  const copy = snapshot(tools, limits.STORED_TEXT_CHARS);
  if (Array.isArray(copy) && (copy.length > limits.TOOLS || bytesOf(copy) > limits.TOOLS_BYTES)) {
    return notCaptured("more than 1,000 tools, or 1 MiB");
  }
  return Array.isArray(copy) && copy.every(isObject) ? copy : notCaptured("not a list of objects");
}

/** A copy of a history. A very long one loses its oldest messages, which are not even read, and keeps its prompt. */
export function latestMessages(messages: unknown[], room: number, textChars: number): Json[] {
  const copy = (message: unknown): Json => {
    const content = snapshot(message, textChars);
    return isObject(content) ? content : { role: "unknown", content };
  };
  let prompt = opening(messages).map(copy);
  if (bytesOf(prompt) > room / 2) prompt = [];
  const latest: Json[] = [];
  let size = bytesOf(prompt);
  while (prompt.length + latest.length < messages.length) {
    const message = copy(messages[messages.length - 1 - latest.length]);
    size += bytesOf(message);
    if (size >= room) break;
    latest.push(message);
  }
  const lost = messages.length - prompt.length - latest.length;
  // As a system message, the note would read as a part of the prompt.
  const note = lost ? [{ role: "unknown", content: `[${lost} earlier messages cut]` }] : [];
  return [...prompt, ...note, ...latest.reverse()];
}

function bytesOf(value: object): number {
  return Buffer.byteLength(JSON.stringify(value));
}

/** It begins with the time, so the server looks for an earlier copy among the agent's latest rows alone. */
function newEventId(): string {
  return Date.now().toString(16).padStart(12, "0") + randomBytes(10).toString("hex");
}
