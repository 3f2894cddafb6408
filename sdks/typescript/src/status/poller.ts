/** Keeps agents' status at hand by asking the server in the background. */

import { type Api, ApiError } from "../delivery/api.js";
import { notice } from "../delivery/notices.js";
import { pause, within } from "../delivery/waiting.js";
import { asObject, asText, isObject, type Json, present } from "../json.js";
import { AGENTS, NAME_CHARS } from "../limits.js";
import { type ApprovedTools, approvedToolsIn } from "./approved-tools.js";

const [POLL_MS, FAILED_POLL_MS, TIMEOUT_MS] = [500, 1_000, 5_000];
/** How long a call waits for a status. One that is older than this tells of a process that was frozen. */
const WAIT_MS = 2_000;
const SLOW_FOR_MS = 30_000;

/** An agent's last known status, which holds for as long as the server cannot be reached. */
export interface KnownStatus {
  readonly agentId: string;
  readonly parentId: string | undefined;
  readonly environment: string | undefined;
  quarantine?: { agentId: string; reason: string } | undefined;
  /** Undefined while any may be offered. */
  approvedTools?: ApprovedTools | undefined;
  /** The label of its kernel. With it, the server leaves the kernel out of its answers. */
  kernel?: string;
  /** It is called when probes wait for the agent. */
  answerProbes?: ((hasScripts: boolean) => void) | undefined;
  /** When the server last answered, or failed to. By the wall clock, since the monotonic one may be frozen too. */
  askedAt: number;
  /** The number of the last request that was answered, so that a late answer does not undo a later one. */
  answeredIn: number;
}

/** The agents that this process has used with one server and key. */
export class StatusPoller {
  /** The one that was used longest ago comes first. */
  readonly #agents = new Map<string, KnownStatus>();
  #next: { agents: Set<KnownStatus>; asked: Promise<void> } | undefined;
  #requests = 0;
  #failures = 0;
  /** A wait ran out, and is not made again until the server answers in time. */
  #slowUntil = 0;
  #isPolling = false;

  constructor(private readonly api: Api) {}

  /** Makes no request. Undefined for a name that the server would refuse, which would cost all others their status. */
  track(agentId: string, parentId: string | undefined, environment: string | undefined): KnownStatus | undefined {
    if (!fitting(agentId)) return undefined;
    const key = JSON.stringify([agentId, parentId, environment]);
    const agent = this.#agents.get(key) ?? {
      agentId,
      parentId: fitting(parentId),
      environment: fitting(environment),
      askedAt: 0,
      answeredIn: 0,
    };
    this.#agents.delete(key);
    if (this.#agents.size >= AGENTS) this.#forgetOne();
    this.#agents.set(key, agent);
    if (!this.#isPolling) void this.#poll();
    return agent;
  }

  /** Waits until these agents' status is current, which it nearly always is already. */
  async current(agents: KnownStatus[]): Promise<void> {
    const stale = this.awaited(agents);
    if (stale.length && !(await within(WAIT_MS, this.#askSoon(stale)))) this.#slowUntil = Date.now() + SLOW_FOR_MS;
  }

  /** Those of the agents whose status a call would wait for now. */
  awaited(agents: KnownStatus[]): KnownStatus[] {
    if (Date.now() < this.#slowUntil) return [];
    return agents.filter((agent) => Math.abs(Date.now() - agent.askedAt) > WAIT_MS);
  }

  /** Tells the server of a new probe handler now. */
  async tell(agent: KnownStatus): Promise<void> {
    await within(WAIT_MS, this.#askSoon([agent]));
  }

  /** In one request with the others that are wanted in this turn of the event loop. */
  #askSoon(agents: KnownStatus[]): Promise<void> {
    const batch = this.#next?.agents ?? new Set();
    for (const agent of agents) batch.add(agent);
    const ask = () => {
      this.#next = undefined;
      return this.#ask([...batch]);
    };
    this.#next ??= { agents: batch, asked: pause(0).then(ask) };
    return this.#next.asked;
  }

  /** An app may name a new agent for each task. A quarantine is the last thing to be forgotten. */
  #forgetOne(): void {
    let chosen: string | undefined;
    for (const [key, agent] of this.#agents) {
      if (agent.answerProbes) continue;
      chosen = agent.quarantine ? (chosen ?? key) : key;
      if (!agent.quarantine) break;
    }
    if (chosen) this.#agents.delete(chosen);
  }

  async #poll(): Promise<never> {
    this.#isPolling = true;
    for (;;) {
      await pause(this.#failures ? FAILED_POLL_MS : POLL_MS);
      await this.#ask([...this.#agents.values()]);
    }
  }

  async #ask(agents: KnownStatus[]): Promise<void> {
    const started = Date.now();
    try {
      for (let at = 0; at < agents.length; at += AGENTS) await this.#refresh(agents.slice(at, at + AGENTS));
      this.#failures = 0;
    } catch (error) {
      this.#failures += 1;
      if (error instanceof ApiError && (this.#failures > 1 || error.status !== undefined)) {
        notice(`${error.message}; agents keep their last known status`);
      }
    }
    const isSlow = Date.now() - started >= WAIT_MS;
    // The process may have been frozen while it waited, and the answer is then as old as the question.
    for (const agent of agents) agent.askedAt = isSlow ? Math.max(agent.askedAt, started) : Date.now();
    this.#slowUntil = isSlow && Date.now() < this.#slowUntil ? Date.now() + SLOW_FOR_MS : 0;
  }

  async #refresh(agents: KnownStatus[]): Promise<void> {
    const [request, known] = [++this.#requests, agents.map((agent) => agent.approvedTools)];
    const answers = await this.api.post("/v1/status", JSON.stringify(agents.map(questionOf)), TIMEOUT_MS);
    const isStatus = (answer: unknown) => isObject(answer) && "quarantine" in answer;
    if (!Array.isArray(answers) || answers.length !== agents.length || !answers.every(isStatus)) {
      throw this.api.notKeelwatch();
    }
    for (const [place, agent] of agents.entries()) {
      if (request < agent.answeredIn) continue;
      const { quarantine, kernel, approved_tools, probes_waiting, has_scripts, warning } = asObject(answers[place]);
      if (typeof warning === "string") notice(warning);
      agent.answeredIn = request;
      agent.quarantine = isObject(quarantine)
        ? { agentId: asText(quarantine.agent_id) || agent.agentId, reason: asText(quarantine.reason) }
        : undefined;
      agent.kernel = asText(kernel);
      agent.approvedTools = approvedToolsIn(approved_tools, known[place]);
      if (probes_waiting) agent.answerProbes?.(Boolean(has_scripts));
    }
  }
}

function questionOf(agent: KnownStatus): Json {
  return present({
    agent_id: agent.agentId,
    parent_id: agent.parentId,
    environment: agent.environment,
    handler: agent.answerProbes !== undefined,
    kernel: agent.kernel,
    approved_tools: agent.approvedTools?.label,
  });
}

function fitting(name: string | undefined): string | undefined {
  // The server's idea of a blank is a little wider than that of `trim`.
  return name && [...name].length <= NAME_CHARS && /[^\s\x85]/.test(name) ? name : undefined;
}
