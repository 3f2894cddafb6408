/** Reads what a model call asks, and what it runs on, out of its request's body. */

import { latestMessages, toolsAsSent } from "../encode.js";
import { asList, asObject, asText, isFilled, isObject, type Json, present, without } from "../json.js";
import { ROOM_BYTES, TEXT_CHARS } from "../limits.js";
import { nameOf } from "../scope.js";

const SAMPLING = ["temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"];

/** A copy of what matters in a request, which the app may change once the call is made. */
export interface Asked {
  /** With the system prompt first. */
  messages: Json[];
  /** Undefined if they are not known. */
  tools: unknown;
  model: string | undefined;
  /** The keys of the event's metadata that the request sets. */
  settings: Json;
  usesStoredPrompt: boolean;
  /** The names by which it goes on from a history that the provider keeps. */
  conversation: string | undefined;
  previousResponseId: string | undefined;
  /** It does not forbid the provider to keep its reply. */
  mayBeStored: boolean;
}

export function readRequest(body: Json): Asked {
  const usesStoredPrompt = "id" in asObject(body.prompt);
  const tools = toolsOffered(body, usesStoredPrompt);
  const copy = toolsAsSent(tools);
  return {
    messages: latestMessages(messagesSent(body), ROOM_BYTES - 4096, TEXT_CHARS),
    tools: Array.isArray(copy) ? copy : tools,
    model: asText(body.model) || undefined,
    settings: present({ json_output: asksForJson(body) || undefined, ...samplingOf(body) }),
    usesStoredPrompt,
    conversation: nameOf(isObject(body.conversation) ? body.conversation.id : body.conversation),
    previousResponseId: nameOf(body.previous_response_id),
    mayBeStored: body.store !== false,
  };
}

function messagesSent(body: Json): unknown[] {
  const asked = [body.messages, body.input, body.prompt].find(isFilled);
  const asMessage = (item: unknown) => (isObject(item) ? item : { role: "user", content: item });
  const isHistory = asList(asked).some(isObject);
  const messages = isHistory ? asList(asked).map(asMessage) : asked ? [{ role: "user", content: asked }] : [];
  const system = [body.system, body.instructions].find(isFilled);
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

function toolsOffered(body: Json, usesStoredPrompt: boolean): unknown[] | undefined {
  const tools = [
    ...asList(body.tools).map(withoutCredentials),
    ...asList(body.functions).map((definition) => ({ type: "function", function: definition })),
  ];
  // A stored prompt has tools of its own.
  return usesStoredPrompt && !tools.length ? undefined : tools;
}

/** A remote MCP tool's are secret, and are renewed while the tool stays the same. */
function withoutCredentials(tool: unknown): unknown {
  return isObject(tool) && tool.type === "mcp" ? without(tool, "headers", "authorization") : tool;
}

function samplingOf(body: Json): Json {
  const numbers = SAMPLING.map((name) => [name, body[name]]).filter(([, value]) => Number.isFinite(value));
  const effort = body.reasoning_effort ?? asObject(body.output_config).effort ?? asObject(body.reasoning).effort;
  return { ...Object.fromEntries(numbers), reasoning_effort: asText(effort) || undefined };
}

/** Whether the request binds the answer to be JSON. Words in a prompt do not count. */
function asksForJson(body: Json): boolean {
  const { response_format, output_format, text, output_config } = body;
  const formats = [response_format, output_format, asObject(text).format, asObject(output_config).format];
  const isJson = (format: Json) => isFilled(format) && !["text", "grammar", "regex"].includes(asText(format.type));
  return formats.map(asObject).some(isJson) || isFilled(body.guided_json);
}
