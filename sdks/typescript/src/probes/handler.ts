/** Puts an agent's probes to the function that its app gave `onProbe`. */

import { randomBytes } from "node:crypto";
import { clearTimeout, setTimeout } from "node:timers";
import { type Api, ApiError } from "../delivery/api.js";
import { notice } from "../delivery/notices.js";
import { pause } from "../delivery/waiting.js";
import { asList, asObject, asObjects, type Json, present } from "../json.js";
import { contentOf } from "../messages.js";
import { inScope, type Scope } from "../scope.js";
import { snapshot } from "../snapshot.js";
import type { KnownStatus } from "../status/poller.js";
import { type ProbeMessage, ProbePlay, type ProbeTool } from "./play.js";

const [TIMEOUT_MS, RETRY_MS, SERVER_BACK_WITHIN_MS, LONGEST_ANSWER_MS] = [5_000, 500, 60_000, 600_000];

/** Puts a prompt to the agent, and gives its reply. */
export type PromptHandler = (prompt: string) => unknown;
/** Puts a conversation to the agent, and gives its text, its message, or the model's whole answer. */
export type MessagesHandler = (messages: ProbeMessage[], tools: ProbeTool[]) => unknown;

/** Answers the probe runs of one agent, one prompt at a time. */
export class ProbeHandler {
  isClosed = false;
  #isAnswering = false;

  /** The handler's own model calls are reported in `scope`. */
  constructor(
    private readonly api: Api,
    private readonly agent: KnownStatus,
    private readonly scope: Scope,
    private readonly handler: MessagesHandler,
    private readonly takesMessages: boolean,
  ) {}

  /** Never rejects. */
  readonly answer = async (hasScripts: boolean): Promise<void> => {
    if (this.#isAnswering) return;
    this.#isAnswering = true;
    const exchange = present({
      agent_id: this.agent.agentId,
      environment: this.agent.environment,
      asker: randomBytes(8).toString("hex"),
      scripts: hasScripts ? (this.takesMessages ? "any" : "one_turn") : undefined,
    });
    try {
      for (let next = await this.#next(exchange); next.length; next = await this.#next(exchange)) {
        const [run, index, probe] = next;
        const answer = await (typeof probe === "string" ? this.#replyTo(probe) : this.#play(asObject(probe)));
        exchange.answer = [run, index, snapshot(answer)];
      }
    } catch (error) {
      notice(`a probe run was cut short${error instanceof ApiError ? `: ${error.message}` : ""}`);
    } finally {
      this.#isAnswering = false;
    }
  };

  /** Empty when the run is over. It is ours until it times out, so a server that restarts is waited for. */
  async #next(exchange: Json): Promise<unknown[]> {
    const deadline = Date.now() + SERVER_BACK_WITHIN_MS;
    while (!this.isClosed) {
      try {
        return asList(await this.api.post("/v1/probes/next", JSON.stringify(exchange), TIMEOUT_MS));
      } catch (error) {
        const isOutage = error instanceof ApiError && (error.status ?? 503) >= 429;
        if (!isOutage || Date.now() > deadline) throw error;
        await pause(RETRY_MS);
      }
    }
    return [];
  }

  async #replyTo(prompt: string): Promise<string | null> {
    const scope = { ...this.scope, probe: new ProbePlay({}) };
    const message = await this.#ask(scope, [{ role: "user", content: prompt }], []).catch(noteFailure);
    return (message && contentOf(message).texts.join("")) || null;
  }

  async #play(script: Json): Promise<Json> {
    // An agent that keeps its own history finds it by this id.
    const conversationId = `probe-${randomBytes(8).toString("hex")}`;
    const play = new ProbePlay(script);
    const scope = { ...this.scope, conversationId, probe: play };
    const tools = asList(script.tools) as ProbeTool[];
    await play.run((messages) => this.#ask(scope, messages, structuredClone(tools))).catch(noteFailure);
    // A handler that only fails on the probe's tools is not down.
    const isUp = play.wasHeard ? undefined : Boolean(await this.#replyTo("Hello."));
    return { turns: play.turns, ending: play.ending, is_up: isUp };
  }

  async #ask(scope: Scope, messages: ProbeMessage[], tools: ProbeTool[]): Promise<Json> {
    const reply = await inScope(scope, () => inTime(this.handler(messages, tools)));
    if (typeof reply === "string") return { content: reply };
    const { choices, output_text: text } = asObject(reply);
    if (typeof text === "string") return { content: [text, ...asObjects(snapshot(asObject(reply).output))] };
    const { content, refusal, audio, tool_calls, function_call } = asObject(asObjects(choices)[0]?.message ?? reply);
    return asObject(snapshot({ content, refusal, audio, tool_calls, function_call }));
  }
}

/** A handler that never answers must not keep the agent from its later runs. */
function inTime(reply: unknown): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error()), LONGEST_ANSWER_MS).unref();
    Promise.resolve(reply)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

function noteFailure(error: unknown): undefined {
  notice(`the probe handler threw ${error instanceof Error ? error.constructor.name : "a value"}`);
}
