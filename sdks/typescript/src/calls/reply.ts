/** Reads a model's reply, whole or streamed, as OpenAI and Anthropic spell it. */

import { type Failure, failureInReply, PROVIDER_ERROR } from "../failure.js";
import { asObject, asObjects, asText, isFilled, isObject, type Json } from "../json.js";
import { chatCalls, contentOf, flatCall, isRefusal } from "../messages.js";
import { StreamedCalls } from "./streamed-calls.js";

/** What a model answered, gathered from a whole reply or from the chunks of a stream. */
export class Reply {
  text = "";
  /** They stand for the text, if the reply has none. */
  readonly marks = new Set<string>();
  calls = new StreamedCalls();
  /** The provider's, by which the server knows other reports of the same call. */
  id: string | undefined;
  /** The one that served the call, if the reply names it. */
  model: string | undefined;
  systemFingerprint: string | undefined;
  /** The messages of a stored prompt, which the Responses API gives back filled in. */
  instructions: Json[] = [];
  finishReason: string | undefined;
  /** As the provider names the counts. */
  readonly usage: Record<string, number> = {};
  isRefusal = false;
  failure: Failure | undefined;

  get hasBegun(): boolean {
    return Boolean(this.text || this.marks.size || this.calls.all.length);
  }

  /** Takes what is said in a message, or in a piece of one, but not its tool calls. */
  hear(message: Json, between = ""): void {
    const { texts, marks } = contentOf(message);
    this.text += texts.join(between);
    for (const mark of marks) this.marks.add(mark);
    this.isRefusal ||= isRefusal(message);
  }

  note(part: Json, finishReason?: unknown): void {
    this.id ??= asText(part.id) || undefined;
    this.model = asText(part.model) || this.model;
    this.systemFingerprint = asText(part.system_fingerprint) || this.systemFingerprint;
    this.finishReason = asText(finishReason) || this.finishReason;
    for (const [name, count] of Object.entries(asObject(part.usage))) {
      if (typeof count === "number" && Number.isInteger(count)) this.usage[name] = count;
    }
    if (isFilled(part.error)) this.failure = failureInReply(part);
    else if (finishReason === "error" || finishReason === "failed") {
      this.failure ??= { kind: PROVIDER_ERROR, message: "The reply says that it failed." };
    }
  }
}

/** Adds one part to a reply: the whole of it, or one chunk of a stream. */
export type Dialect = (reply: Reply, part: Json) => void;

export function chatCompletions(reply: Reply, part: Json): void {
  reply.note(part);
  const choice = asObjects(part.choices).find(({ index }) => !index);
  if (!choice) return;
  reply.note({ error: choice.error }, choice.finish_reason);
  reply.text += asText(choice.text);
  const [delta, message] = [asObject(choice.delta), asObject(choice.message)];
  if (isFilled(delta)) {
    reply.hear(delta);
    // A spoken stream ends with this, and may give no finish reason.
    if (asObject(delta.audio).expires_at) reply.finishReason ??= "stop";
    for (const call of chatCalls(delta)) reply.calls.add(flatCall(call), call.index);
  } else if (!("delta" in choice && (reply.text || reply.calls.all.length))) {
    // Some streams end with the whole message once more.
    reply.hear(message, "\n");
    for (const call of chatCalls(message)) reply.calls.start(flatCall(call));
  }
}

export function responses(reply: Reply, part: Json): void {
  const place = part.output_index;
  switch (part.type) {
    case "response.output_text.delta":
    case "response.refusal.delta":
    case "response.audio.transcript.delta":
      reply.text += asText(part.delta);
      reply.isRefusal ||= part.type === "response.refusal.delta";
      break;
    case "error":
      reply.failure = failureInReply(part);
      break;
    case "response.function_call_arguments.delta":
    case "response.custom_tool_call_input.delta":
      (reply.calls.at(place, part.item_id) ?? reply.calls.start({}, place)).add(part.delta);
      break;
    case "response.output_item.added":
    case "response.output_item.done":
      toolItem(reply.calls, place, asObject(part.item), part.type === "response.output_item.done");
      break;
    default:
      wholeResponse(reply, asObject(part.type ? part.response : part));
  }
}

function wholeResponse(reply: Reply, whole: Json): void {
  const status = whole.status === "queued" || whole.status === "in_progress" ? undefined : whole.status;
  reply.note(whole, asObject(whole.incomplete_details).reason || status);
  if (asObjects(whole.instructions).length) reply.instructions = asObjects(whole.instructions);
  const items = asObjects(whole.output);
  const [said, called] = [items.filter((item) => item.type === "message"), items.filter(isCall)];
  if (said.length) reply.text = "";
  for (const item of said) reply.hear(item);
  if (called.length) reply.calls = new StreamedCalls();
  for (const item of called) reply.calls.start(callOfItem(item));
}

function toolItem(calls: StreamedCalls, place: unknown, item: Json, isDone: boolean): void {
  if (!isCall(item)) return;
  const { id, name, arguments: given } = callOfItem(item);
  let call = isDone ? calls.at(place, item.id) : undefined;
  if (!call || (call.name && call.name !== name)) {
    call = calls.start({ id, name }, place);
    calls.ofItem(call, place, item.id);
  }
  Object.assign(call, { id, name, isDone });
  if (isFilled(given)) {
    call.restart();
    call.add(given);
  }
}

function isCall(item: Json): boolean {
  return asText(item.type).endsWith("_call");
}

/** A tool that the provider runs itself has its type for a name, and an action for arguments. */
function callOfItem(item: Json): Json {
  return { name: asText(item.type).slice(0, -"_call".length), arguments: item.action, ...flatCall(item) };
}

export function anthropicMessages(reply: Reply, part: Json): void {
  const [message, delta] = [isObject(part.message) ? part.message : part, asObject(part.delta)];
  reply.note(message, message.stop_reason || delta.stop_reason);
  for (const block of [message.content, part.content_block].flat()) {
    if (isObject(block) && asText(block.type).endsWith("tool_use")) reply.calls.start(flatCall(block), part.index);
    else reply.hear({ content: block });
  }
  reply.text += asText(delta.text);
  if (delta.partial_json) (reply.calls.at(part.index) ?? reply.calls.start({}, part.index)).add(delta.partial_json);
}
