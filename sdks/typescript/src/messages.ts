/**
 * Reads chat messages as OpenAI, Anthropic and the Vercel AI SDK spell them.
 *
 * The server has the full reader. Where this one meets a shape that it does not know, it leaves the question to that one.
 */

import { asList, asObject, asObjects, asText, isFilled, isObject, type Json, present } from "./json.js";

const TEXTS = ["text", "inputtext", "outputtext", "refusal"];
const CALLS = ["toolcall", "tooluse", "functioncall", "customtoolcall"];
const MEDIA = /image|screenshot|audio|video|file|document/;
const UNSPOKEN = /reasoning|thinking|compaction|itemreference|mcplisttools|(call|tooluse|result|request|response)$/;
const RESULTS = /^toolresult$|calloutput$/;
const ROLES = ["user", "assistant", "system", "tool"];

export const UNKNOWN_SHAPE = "[not captured: content of an unknown shape]";

/** The parts of a message, sorted. */
export interface Content {
  texts: string[];
  /** One for each part that is media, or of an unknown shape. They stand for the text if there is none. */
  marks: string[];
  calls: Json[];
  hasResults: boolean;
}

export function contentOf(message: Json): Content {
  const content: Content = { texts: [], marks: [], calls: [], hasResults: false };
  for (const part of Array.isArray(message.content) ? message.content : [message.content]) addPart(content, part);
  const spoken = asText(message.refusal) || asText(asObject(message.audio).transcript);
  if (spoken && !hasWords(content)) content.texts = [spoken];
  if (isFilled(message.audio)) content.marks.push("[media: audio]");
  if (isFilled(message.images)) content.marks.push("[media: image]");
  content.calls.push(...chatCalls(message));
  return content;
}

function addPart(content: Content, part: unknown): void {
  if (part === null || part === undefined) return;
  const fields = typeof part === "string" ? { type: "text", text: part } : asObject(part);
  const kind = kindOf(fields) || ("text" in fields ? "text" : "");
  if (TEXTS.includes(kind)) content.texts.push(asText(fields.text ?? fields.refusal));
  else if (CALLS.includes(kind)) content.calls.push(fields);
  else if (RESULTS.test(kind)) content.hasResults = true;
  else if (UNSPOKEN.test(kind)) return;
  else if (!MEDIA.test(kind)) content.marks.push(UNKNOWN_SHAPE);
  else {
    if (typeof fields.transcript === "string") content.texts.push(fields.transcript);
    const hints = `${asText(fields.mediaType).split("/")[0]} ${kind.replace("screenshot", "image")}`;
    content.marks.push(`[media: ${["image", "audio", "video"].find((name) => hints.includes(name)) ?? "file"}]`);
  }
}

function kindOf(part: Json): string {
  return asText(part.type).toLowerCase().replace(/[_-]/g, "");
}

function hasWords(content: Content): boolean {
  return content.texts.some((text) => /\S/.test(text));
}

/** Those beside a chat message's content, in today's form or the older one. */
export function chatCalls(message: Json): Json[] {
  const calls = asObjects(message.tool_calls);
  if (calls.length || !isFilled(message.function_call)) return calls;
  return [{ index: "function_call", function: message.function_call }];
}

/** A tool call as its id, name and arguments, as far as it has them. */
export function flatCall(call: Json): Json {
  const fields = { ...call, ...asObject(call.function ?? call.custom) };
  const given = fields.arguments ?? fields.input ?? fields.args;
  return present({
    id: (fields.call_id ?? fields.toolCallId ?? fields.id) || undefined,
    name: (fields.name ?? fields.toolName) || undefined,
    arguments: given === "" ? undefined : given,
  });
}

/** The Responses API lists calls, results and reasoning beside messages, with no role of their own. */
export function roleOf(message: unknown): string {
  const fields = asObject(message);
  const role = asText(fields.role).trim().toLowerCase();
  if (role) return role === "developer" ? "system" : role === "function" ? "tool" : role;
  const kind = kindOf(fields);
  return RESULTS.test(kind) ? "tool" : UNSPOKEN.test(kind) ? "assistant" : "";
}

export function hasKnownRole(message: unknown): boolean {
  return ROLES.includes(roleOf(message));
}

/** Tool results come back in a user's message too, and belong to the question that led to them. */
export function asks(message: Json): boolean {
  if (roleOf(message) !== "user" || message.tool_call_id) return false;
  const content = contentOf(message);
  return hasWords(content) || !content.hasResults;
}

/** What the user said last. */
export function questionIn(messages: Json[]): string | undefined {
  for (const message of messages.toReversed()) {
    if (!hasKnownRole(message)) return undefined;
    if (!asks(message)) continue;
    const content = contentOf(message);
    if (hasWords(content)) return content.texts.join("\n");
    if (content.marks.includes(UNKNOWN_SHAPE)) return undefined;
    if (content.marks.length) return [...new Set(content.marks)].join("\n");
    return content.texts.length ? content.texts.join("\n") : undefined;
  }
  return undefined;
}

/** The system and developer messages with which these begin. */
export function opening<Message>(messages: Message[]): Message[] {
  const end = messages.findIndex((message) => {
    try {
      return roleOf(message) !== "system";
    } catch {
      return true;
    }
  });
  return end < 0 ? messages : messages.slice(0, end);
}

/** For a call whose answer is missing: the server would take a closing assistant message for it. */
export function withoutAnswer(messages: Json[]): Json[] {
  return messages.slice(0, messages.findLastIndex((message) => roleOf(message) !== "assistant") + 1);
}

/** Whether OpenAI marked it as one, beside its content or in it. */
export function isRefusal(message: Json): boolean {
  return [message, ...asList(message.content)].some((part) => isObject(part) && Boolean(part.refusal));
}
