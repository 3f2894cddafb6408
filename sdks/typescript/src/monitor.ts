/** The Monitor, through which an app reports to Keelwatch. */

import { AsyncResource } from "node:async_hooks";
import { setImmediate } from "node:timers";
import { connectionTo } from "./connection.js";
import { outcomeOf } from "./failure.js";
import { wrapClient } from "./integrations/clients.js";
import { type Middleware, middlewareFor } from "./integrations/vercel.js";
import { asObject, isObject, type Json } from "./json.js";
import { type MessagesHandler, ProbeHandler, type PromptHandler } from "./probes/handler.js";
import { Reporter } from "./reporter.js";
import { type Context, currentScope, firstLabels, type Labels, nameOf } from "./scope.js";
import { snapshot } from "./snapshot.js";

const DEFAULT_URL = "http://127.0.0.1:8750";
const FLUSH_MS = 10_000;

/** `version` and `environment` default to KEELWATCH_VERSION and KEELWATCH_ENVIRONMENT. */
export interface MonitorOptions extends Labels {
  /** The server. It defaults to KEELWATCH_URL, or else to http://127.0.0.1:8750. */
  url?: string | URL | undefined;
  /** It defaults to KEELWATCH_API_KEY. */
  apiKey?: string | undefined;
  /** Who is at work outside any context. */
  agentId?: string | undefined;
  parentId?: string | undefined;
}

/** The fields of an event. What is left out of who is at work is taken from the context, and then from the Monitor. */
export interface Exchange extends Context {
  /** Null says that it was not captured. Any value but a text is sent as JSON. */
  request?: unknown;
  response?: unknown;
  /** Unique among the agent's events. One that is sent again with its id counts once. */
  id?: string | undefined;
  /** A number is seconds or milliseconds since 1970. */
  time?: Date | string | number | undefined;
  /** The model that served the call. */
  model?: string | undefined;
  messages?: readonly unknown[] | undefined;
  toolCalls?: readonly unknown[] | undefined;
  /** The tools on offer, as in a request to OpenAI or Anthropic. */
  toolDefinitions?: readonly unknown[] | undefined;
  /** Why the model call failed: a text, or what it threw. */
  error?: unknown;
  seconds?: number | undefined;
  metadata?: object | undefined;
}

/** Reports an app's model calls to Keelwatch, and stops its agents when they are quarantined. */
export class Monitor {
  readonly #reporter: Reporter;
  #stopProbes: (() => void)[] = [];

  /** It makes no request. A wrong URL or key is logged once events are sent, and they wait. */
  constructor(options: MonitorOptions = {}) {
    const { env } = process;
    const url = (nameOf(options.url) ?? nameOf(env.KEELWATCH_URL) ?? DEFAULT_URL).replace(/\/+$/, "");
    this.#reporter = new Reporter(connectionTo(url, nameOf(options.apiKey) ?? nameOf(env.KEELWATCH_API_KEY)), {
      agentId: nameOf(options.agentId),
      parentId: nameOf(options.parentId),
      ...firstLabels(options, { version: env.KEELWATCH_VERSION, environment: env.KEELWATCH_ENVIRONMENT }),
    });
  }

  /** How many events for this server and key the process has lost. */
  get dropped(): number {
    return this.#reporter.connection.sender.dropped;
  }

  /** Gives back the same OpenAI or Anthropic client, which now reports its model calls and obeys the quarantine. */
  wrap<Client extends object>(client: Client, labels?: Labels): Client {
    wrapClient(client, this.#reporter.labelled(labels));
    return client;
  }

  /** The same for a model of the Vercel AI SDK: `wrapLanguageModel({ model, middleware: monitor.middleware() })`. */
  middleware(labels?: Labels): Middleware {
    return middlewareFor(this.#reporter.labelled(labels));
  }

  /** Reports one exchange. It copies what it is given, never waits, and never throws. */
  emit(exchange: Exchange): void;
  emit(request: unknown, response?: unknown, more?: Exchange): void;
  emit(...given: [unknown, unknown?, Exchange?]): void {
    this.#reporter.report(() => {
      const [request, response, more] = given;
      const exchange = given.length === 1 && isObject(request) ? request : { ...more, request, response };
      return fieldsOf(exchange, this.#reporter.who(currentScope(), exchange));
    });
  }

  /** Rejects with CriticalDivergenceError if the agent at work, or one of its ancestors, is quarantined. */
  async check(): Promise<void> {
    await this.#reporter.check(currentScope());
  }

  /**
   * Registers a function that puts a probe to the agent at work, and gives its reply. It does not keep the process alive.
   *
   * The promise need not be awaited. It is fulfilled once the server has been told, or could not be.
   */
  onProbe(handler: PromptHandler, options?: { messages?: false }): Promise<void>;
  onProbe(handler: MessagesHandler, options: { messages: true }): Promise<void>;
  onProbe(handler: PromptHandler | MessagesHandler, { messages = false } = {}): Promise<void> {
    const [scope, { api, poller }] = [currentScope(), this.#reporter.connection];
    const agent = this.#reporter.lineage(scope).at(-1);
    if (!agent) throw new TypeError("onProbe() needs an agent. Give the Monitor an agentId, or use context()");
    const ask: MessagesHandler = messages
      ? (handler as MessagesHandler)
      : ([first]) => (handler as PromptHandler)(first?.content ?? "");
    const lineage = scope.lineage.length ? scope.lineage : [agent.agentId];
    const probes = new ProbeHandler(api, agent, { ...scope, lineage, call: undefined }, ask, messages);
    // Otherwise it would run in the app's own async context of whichever request first asked for a status.
    const answer = AsyncResource.bind(probes.answer);
    agent.answerProbes = answer;
    this.#stopProbes.push(() => {
      probes.isClosed = true;
      if (agent.answerProbes === answer) agent.answerProbes = undefined;
    });
    return poller.tell(agent);
  }

  /** Waits until all that was reported is sent, and gives whether it was. Await it before a serverless call returns. */
  async flush(timeoutMs = FLUSH_MS): Promise<boolean> {
    // A call that has just failed may be reported in this turn of the event loop.
    await new Promise((resolve) => setImmediate(resolve));
    return this.#reporter.connection.sender.flush(timeoutMs);
  }

  /** Stops answering probes, and flushes. A process that ends needs neither. */
  close(timeoutMs = FLUSH_MS): Promise<boolean> {
    for (const stop of this.#stopProbes.splice(0)) stop();
    return this.flush(timeoutMs);
  }
}

function fieldsOf(exchange: Exchange, who: Json): Json {
  const { request, response, id, time, model, messages, toolCalls, toolDefinitions, error, seconds } = exchange;
  const outcome = typeof error === "object" && error !== null ? outcomeOf(error) : { error, metadata: {} };
  const own = snapshot(exchange.metadata) ?? undefined;
  const metadata = isObject(own) || own === undefined ? { ...outcome.metadata, ...asObject(own) } : own;
  return {
    ...who,
    id: nameOf(id),
    time: time ?? who.time,
    request,
    response,
    model: nameOf(model),
    messages,
    tool_calls: toolCalls,
    tool_definitions: toolDefinitions,
    error: outcome.error,
    seconds,
    metadata: isObject(metadata) && !Object.keys(metadata).length ? undefined : metadata,
  };
}
