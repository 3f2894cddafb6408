/** An event's fields, out of a model call's request and its reply. */

import { failureMetadata, failureText } from "../failure.js";
import { isFilled, type Json, present } from "../json.js";
import { hasKnownRole, opening, questionIn, withoutAnswer } from "../messages.js";
import type { Reply } from "./reply.js";
import type { Asked } from "./request.js";

// Gateways pass on Gemini's and Bedrock's own reasons.
const FILTERED = /filter|safety|prohibited|blocklist|spii|recitation|guardrail|sensitive|refusal|moderat/i;

/** The model is only ever the reply's. The request may name an alias, which would look like another model. */
export function eventFields(asked: Asked, reply: Reply, isStreamed: boolean): Json {
  let { messages } = asked;
  const [question, { failure, finishReason }] = [questionIn(messages), reply];
  if (asked.usesStoredPrompt) {
    const sent = new Set(messages.map((message) => JSON.stringify(message)));
    messages = [...opening(reply.instructions).filter((message) => !sent.has(JSON.stringify(message))), ...messages];
  }
  const hasFailedAtOnce = failure && !(reply.hasBegun || reply.model);
  const metadata = present({
    finish_reason: finishReason,
    ...tokensIn(reply.usage),
    incomplete: (isStreamed && !finishReason && !hasFailedAtOnce) || undefined,
    filtered: reply.isRefusal || FILTERED.test(finishReason ?? "") || undefined,
    ...(failure && failureMetadata(failure)),
    ...asked.settings,
    system_fingerprint: reply.systemFingerprint,
    requested_model: reply.model ? undefined : asked.model,
    cut_by: opening(messages).length ? undefined : promptLeftOutBy(asked),
    response_id: reply.id,
    previous_response_id: asked.previousResponseId,
    provider_conversation: asked.conversation,
  });
  const text = reply.marks.size && !reply.text.trim() ? [...reply.marks].join("\n") : reply.text;
  const calls = reply.calls.all.map((call) => call.asJson());
  const response = text || calls.length || (finishReason && !failure) ? text : undefined;
  if (response === undefined) messages = withoutAnswer(messages);
  return {
    request: question,
    response,
    model: reply.model,
    messages: messages.some(hasKnownRole) && !isOnly(question, messages) ? messages : undefined,
    tool_calls: calls.length ? calls : undefined,
    tool_definitions: asked.tools,
    error: failure && failureText(failure),
    metadata: isFilled(metadata) ? metadata : undefined,
  };
}

function isOnly(question: string | undefined, [first, ...others]: Json[]): boolean {
  return !others.length && first?.role === "user" && first.content === question && Object.keys(first).length === 2;
}

/** The request's field by which the provider adds a system prompt that is not among its messages. */
function promptLeftOutBy(asked: Asked): string | undefined {
  if (asked.usesStoredPrompt) return "prompt";
  return asked.previousResponseId ? "previous_response_id" : asked.conversation && "conversation";
}

/** Cached tokens are input, though Anthropic counts them apart. */
function tokensIn(usage: Record<string, number>): Json {
  const cached = (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0);
  return {
    input_tokens: usage.prompt_tokens ?? (usage.input_tokens === undefined ? undefined : usage.input_tokens + cached),
    output_tokens: usage.completion_tokens ?? usage.output_tokens,
  };
}
