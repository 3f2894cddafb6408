/**
 * Makes an OpenAI or Anthropic client report its model calls, and obey the agent's status.
 *
 * The hooks sit on the one client, below its resources and helpers, where every way to call a model passes. So the app
 * gets the client's own promises, streams and errors.
 */

import { setImmediate } from "node:timers";
import type { ModelCall } from "../calls/model-call.js";
import { anthropicMessages, chatCompletions, type Dialect, type Reply, responses } from "../calls/reply.js";
import { type Asked, readRequest } from "../calls/request.js";
import { passingAs } from "../errors.js";
import { type Failure, failureOf } from "../failure.js";
import { asObject, asText, isObject, type Json } from "../json.js";
import type { Reporter } from "../reporter.js";
import { tapped } from "./tap.js";

const PATHS: [string, Dialect][] = [
  ["/completions", chatCompletions],
  ["/responses", responses],
  ["/v1/messages", anthropicMessages],
];
const TIMED_OUT: Failure = { kind: "APIConnectionTimeoutError", message: "Request timed out." };

/** What a client has once a request is accepted. */
interface Answered {
  response: Response;
  options: Json;
  controller: AbortController;
  streamIdleTimeout?: number | null;
}

/** The methods that the clients of both makers have below their public ones. */
interface Client {
  makeRequest(options: Json | Promise<Json>, ...rest: unknown[]): Promise<Answered>;
  retryRequest(options: Json, ...rest: unknown[]): Promise<Answered>;
  withOptions?(...options: unknown[]): object;
}

/** One call of a client's method, over all the requests that the client's own retries make of it. */
interface Attempts {
  readonly call: ModelCall;
  readonly dialect: Dialect;
  readonly isStreamed: boolean;
  /** Of the last answer. */
  headers?: Headers;
  /** The last body broke, and the client may yet ask again. */
  isBroken?: boolean;
}

const reporters = new WeakMap<object, Reporter>();

/** A client that is wrapped already keeps its hooks, and reports to the later Monitor. */
export function wrapClient(client: object, reporter: Reporter): void {
  const { makeRequest, retryRequest } = asObject(client);
  if (typeof makeRequest !== "function" || typeof retryRequest !== "function") {
    throw new TypeError("wrap() takes an OpenAI or Anthropic client. For the Vercel AI SDK, use middleware()");
  }
  if (!reporters.has(client)) hook(client as Client, () => reporters.get(client) ?? reporter);
  reporters.set(client, reporter);
}

function hook(client: Client, reporter: () => Reporter): void {
  const { makeRequest, retryRequest, withOptions } = client;
  const { OpenAIError, AnthropicError } = client.constructor as unknown as Json;
  const answered = new WeakMap<Json, Attempts>();

  async function follow(attempts: Attempts, options: Json, request: Promise<Answered>): Promise<Answered> {
    const answer = await request.catch((error: unknown) => {
      const failure = failureOf(error, options.signal);
      if (failure) attempts.call.end(failure);
      else attempts.call.cancel();
      throw error;
    });
    try {
      answered.set(answer.options, attempts);
      observe(answer, attempts);
    } catch {
      attempts.call.end();
    }
    return answer;
  }

  define(client, "makeRequest", async (given: Json | Promise<Json>, retries: unknown, ...rest: unknown[]) => {
    let options = await given;
    // A retry has the count of those that remain, which the first request leaves out.
    const dialect = retries === null || retries === undefined ? dialectOf(options) : undefined;
    if (dialect && reporter().mustWait) options = withBodyAsItIs(options);
    const attempts =
      dialect &&
      (await begin(reporter(), options, dialect, "apiVersion" in client).catch((refusal: unknown) => {
        throw passingAs(refusal, OpenAIError ?? AnthropicError);
      }));
    const request = makeRequest.call(client, options, retries, ...rest);
    return attempts ? follow(attempts, options, request) : request;
  });

  define(client, "retryRequest", (options: Json, ...rest: unknown[]) => {
    const attempts = answered.get(options);
    const request = retryRequest.call(client, options, ...rest);
    if (!attempts?.isBroken) return request;
    attempts.isBroken = false;
    return follow(attempts, options, request);
  });

  if (withOptions) {
    define(client, "withOptions", (...options: unknown[]) => {
      const copy = withOptions.apply(client, options);
      wrapClient(copy, reporter());
      return copy;
    });
  }
}

function define(client: Client, name: keyof Client, value: unknown): void {
  Object.defineProperty(client, name, { value, configurable: true, writable: true });
}

/** With no body, Anthropic's middleware is resuming a call, whose reply it joins to the one that is being read. */
function dialectOf({ method, path, body }: Json): Dialect | undefined {
  const [route = ""] = asText(path).split("?");
  return method === "post" && body ? PATHS.find(([ending]) => route.endsWith(ending))?.[1] : undefined;
}

/** A bare client reads the body at once. So the app may use the same objects for its next call while this one waits. */
function withBodyAsItIs(options: Json): Json {
  const copy = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(copy);
    if (!isObject(value) || Object.getPrototypeOf(value) !== Object.prototype || "toJSON" in value) return value;
    return { ...value, ...Object.fromEntries(Object.entries(value).map(([name, field]) => [name, copy(field)])) };
  };
  try {
    return { ...options, body: copy(options.body) };
  } catch {
    // The client has its own words for a body that is no JSON.
    return options;
  }
}

async function begin(reporter: Reporter, options: Json, dialect: Dialect, isAzure: boolean) {
  const isStreamed = Boolean(options.stream);
  const seen: { dialect: Dialect; isStreamed: boolean; headers?: Headers } = { dialect, isStreamed };
  const call = await reporter.begin({
    read: () => readRequest(asObject(options.body)),
    isStreamed,
    isResponse: dialect === responses,
    revise: dialect === responses ? reviserFor(seen, isAzure) : undefined,
  });
  return call && Object.assign(seen, { call });
}

/** Azure's Responses API gives the deployment's name as the model. A plain OpenAI client can be pointed at it too. */
function reviserFor(seen: { headers?: Headers }, isAzure: boolean) {
  return (reply: Reply, asked: Asked) => {
    const served = seen.headers?.get("x-ms-served-model")?.trim();
    const namesDeployment = (isAzure || seen.headers?.has("apim-request-id")) && reply.model === asked.model;
    reply.model = served || (namesDeployment ? undefined : reply.model);
  };
}

function observe(answer: Answered, attempts: Attempts): void {
  const { call, dialect, isStreamed } = attempts;
  const { response, controller, options, streamIdleTimeout } = answer;
  let hasBroken = false;
  const broke = (error: unknown) => {
    if (hasBroken) return;
    hasBroken = true;
    // A client aborts both when its time is up and when the app leaves a stream.
    const isLate = !isStreamed || call.silence + 5 >= (streamIdleTimeout ?? Number.POSITIVE_INFINITY);
    const isOwnAbort = controller.signal.aborted && !asObject(options.signal).aborted;
    const failure = isOwnAbort ? (isLate ? TIMED_OUT : undefined) : failureOf(error, options.signal);
    if (isStreamed) return call.end(failure);
    attempts.isBroken = true;
    setImmediate(() => attempts.isBroken && (failure ? call.end(failure) : call.cancel()));
  };
  attempts.headers = response.headers;
  call.hear();
  answer.response = tapped(response, call, dialect, isStreamed, broke);
  call.onAbort(controller.signal, () => broke(controller.signal.reason));
}
