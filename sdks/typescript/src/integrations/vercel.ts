/** Middleware for the Vercel AI SDK's language models. It needs none of that SDK's code or types. */

import type { ModelCall } from "../calls/model-call.js";
import type { Reply } from "../calls/reply.js";
import { type Asked, readRequest } from "../calls/request.js";
import { failureOf, PROVIDER_ERROR } from "../failure.js";
import { asList, asObject, asObjects, asText, type Json, present, without } from "../json.js";
import { flatCall } from "../messages.js";
import type { Reporter } from "../reporter.js";
import { currentScope, inScope, type Scope } from "../scope.js";
import { asStreamed, withoutTools } from "./vercel-probes.js";

interface CallOptions {
  params: unknown;
  model: unknown;
}

/** It fits the `middleware` of the AI SDK's `wrapLanguageModel`, `wrapProvider` and `createProviderRegistry`. */
export interface Middleware {
  readonly specificationVersion: "v3";
  wrapGenerate<Result>(options: CallOptions & { doGenerate: () => PromiseLike<Result> }): Promise<Result>;
  wrapStream<Result extends { stream: unknown }>(
    options: CallOptions & { doStream: () => PromiseLike<Result> },
  ): Promise<Result>;
}

export function middlewareFor(reporter: Reporter): Middleware {
  const begin = ({ params, model }: CallOptions, isStreamed: boolean) =>
    reporter.begin({ read: () => readParams(asObject(params), asObject(model)), isStreamed });
  const generate = async <Result>(options: CallOptions, work: () => PromiseLike<Result>) => {
    const call = await begin(options, false);
    if (!call) return work();
    const result = await attempt(call, options, work);
    call.hear((reply) => readResult(reply, asObject(result)));
    call.end();
    return result;
  };
  /** Undefined outside a probe, and below more of this middleware. */
  const answerProbe = (options: CallOptions) => {
    const { probe, call } = currentScope();
    if (!probe || (call && !call.isOver)) return undefined;
    const model = options.model as { doGenerate(params: Json): PromiseLike<unknown> };
    const ask = (params: Json) => generate({ params, model }, () => model.doGenerate(params));
    return withoutTools(asObject(options.params), ask, probe);
  };
  return {
    specificationVersion: "v3",
    wrapGenerate(options) {
      return (answerProbe(options) as Promise<never> | undefined) ?? generate(options, options.doGenerate);
    },
    async wrapStream(options) {
      const answer = answerProbe(options);
      if (answer) return asStreamed(await answer) as never;
      const call = await begin(options, true);
      if (!call) return options.doStream();
      const result = await attempt(call, options, options.doStream);
      call.hear((reply) => readHeaders(reply, asObject(result)));
      const source = result.stream as ReadableStream<unknown>;
      return { ...result, stream: tapped(source, call, asObject(options.params).abortSignal, currentScope()) };
    },
  };
}

/** A wrapped client, or more of this middleware, that lies below sees the call in its scope and stands back. */
async function attempt<Result>(call: ModelCall, { params }: CallOptions, work: () => PromiseLike<Result>) {
  try {
    return await inScope({ ...currentScope(), call }, work);
  } catch (error) {
    const failure = failureOf(error, asObject(params).abortSignal);
    if (failure) call.end(failure);
    else call.cancel();
    throw error;
  }
}

function tapped(source: ReadableStream<unknown>, call: ModelCall, signal: unknown, scope: Scope): ReadableStream {
  const parts = source.getReader();
  const pull = async (controller: ReadableStreamDefaultController) => {
    const { done, value } = await parts.read().catch((error: unknown) => {
      call.end(failureOf(error, signal));
      throw error;
    });
    if (done) {
      const isCutOff = !call.reply.failure && !asObject(signal).aborted;
      call.end(isCutOff ? { kind: PROVIDER_ERROR, message: "The stream ended before the reply did." } : undefined);
      return controller.close();
    }
    call.hear((reply) => readPart(reply, asObject(value), signal));
    if (asObject(value).type === "finish") call.end();
    controller.enqueue(value);
  };
  const cancel = (reason: unknown) => {
    call.end();
    return parts.cancel(reason);
  };
  // The AI SDK runs tools and further steps as parts arrive. They are the caller's, whoever reads the stream.
  const stream = new ReadableStream({ pull: (to) => inScope(scope, () => pull(to)), cancel }, { highWaterMark: 0 });
  call.endsWith(stream, parts);
  call.onAbort(signal, () => call.end(failureOf(undefined, signal)));
  return stream;
}

function readParams(params: Json, model: Json): Asked {
  const own: Json = Object.assign({}, ...Object.values(asObject(params.providerOptions)));
  const effort = params.reasoning === "provider-default" ? undefined : params.reasoning;
  return readRequest({
    model: model.modelId,
    instructions: own.instructions,
    messages: asObjects(params.prompt).map((message) => without(message, "providerOptions")),
    tools: asObjects(params.tools).map(definitionOf),
    temperature: params.temperature,
    top_p: params.topP,
    top_k: params.topK,
    frequency_penalty: params.frequencyPenalty,
    presence_penalty: params.presencePenalty,
    reasoning_effort: own.reasoningEffort ?? own.effort ?? effort,
    response_format: params.responseFormat,
    conversation: own.conversation,
    previous_response_id: own.previousResponseId,
    store: own.store,
  });
}

/** As in a request to OpenAI, so that an app that moves to the AI SDK keeps its release. */
function definitionOf({ type, name, description, inputSchema, strict, id, args }: Json): Json {
  if (type === "function") return { type, function: present({ name, description, parameters: inputSchema, strict }) };
  // A remote MCP tool's credentials are secret, and are renewed while the tool stays the same.
  return { ...without(asObject(args), "headers", "authorization"), type: id ?? type, name };
}

function readResult(reply: Reply, result: Json): void {
  readHeaders(reply, result);
  readPart(reply, { ...asObject(result.response), type: "response-metadata" });
  for (const part of asList(result.content)) readPart(reply, asObject(part));
  readPart(reply, { ...result, type: "finish" });
}

/** Azure names the served model here, and its deployment in the body. */
function readHeaders(reply: Reply, result: Json): void {
  reply.note({ model: asText(asObject(asObject(result.response).headers)["x-ms-served-model"]).trim() });
}

function readPart(reply: Reply, part: Json, signal?: unknown): void {
  switch (part.type) {
    case "text":
    case "text-delta":
      reply.text += asText(part.text ?? part.delta);
      break;
    case "file":
      reply.hear({ content: part });
      break;
    case "tool-call":
      reply.calls.start(flatCall(part));
      break;
    case "response-metadata":
      reply.note({ id: part.id, model: reply.model ?? part.modelId });
      break;
    case "error":
      reply.failure = failureOf(part.error, signal);
      break;
    case "finish": {
      const { inputTokens, outputTokens } = asObject(part.usage);
      const total = (count: unknown) => asObject(count).total ?? count;
      const { raw, unified } = asObject(part.finishReason);
      const usage = { input_tokens: total(inputTokens), output_tokens: total(outputTokens) };
      reply.note({ usage }, raw ?? unified ?? part.finishReason);
    }
  }
}
