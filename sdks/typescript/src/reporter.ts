/** The interface between a Monitor and its integrations. */

import { eventFields } from "./calls/fields.js";
import { ModelCall } from "./calls/model-call.js";
import { Reply } from "./calls/reply.js";
import type { Asked } from "./calls/request.js";
import type { Connection } from "./connection.js";
import { encodeEvent } from "./encode.js";
import { CriticalDivergenceError, UnapprovedToolError } from "./errors.js";
import { outcomeOf } from "./failure.js";
import { asObject, asObjects, type Json } from "./json.js";
import { type Context, currentScope, firstLabels, type Labels, nameOf, type Scope } from "./scope.js";
import { unapproved } from "./status/approved-tools.js";
import type { KnownStatus } from "./status/poller.js";

/** How an integration describes a model call that is about to be made. */
export interface CallPlan {
  read(): Asked;
  isStreamed: boolean;
  /** It is known to be of the Responses API. */
  isResponse?: boolean;
  /** Mends the reply once it is over. */
  revise?: ((reply: Reply, asked: Asked) => void) | undefined;
}

/** What wrappers and middleware get of a Monitor: who is at work, their status, and where events go. */
export class Reporter {
  /** `defaults` hold outside any context. `given` are those of one client or middleware, and come before it. */
  constructor(
    readonly connection: Connection,
    private readonly defaults: Context,
    private readonly given: Labels = {},
  ) {}

  labelled(labels: Labels | undefined): Reporter {
    return new Reporter(this.connection, this.defaults, firstLabels(labels));
  }

  /** The fields that say whose an event is. What is given comes first, then the context, then the defaults. */
  who(scope: Scope, given: Context = {}): Json {
    const agentId = nameOf(given.agentId) ?? scope.lineage.at(-1) ?? this.defaults.agentId;
    const ownParent = agentId === this.defaults.agentId ? this.defaults.parentId : undefined;
    return {
      agent_id: agentId,
      parent_id: nameOf(given.parentId) ?? scope.lineage[scope.lineage.indexOf(agentId ?? "") - 1] ?? ownParent,
      conversation_id: nameOf(given.conversationId) ?? scope.conversationId,
      user_id: nameOf(given.userId) ?? scope.userId,
      ...firstLabels(given, this.given, scope.labels, this.defaults),
      probe: scope.probe && true,
      time: new Date().toISOString(),
    };
  }

  /** An error in `read` counts as a dropped event, and never reaches the app. */
  report(read: () => Json): void {
    const { sender } = this.connection;
    this.#reading(() => {
      const fields = read();
      const json = fields.agent_id && encodeEvent(fields);
      if (typeof json === "string") sender.put(json);
      else if (fields.agent_id) sender.lose(1, "one is larger than 6 MiB, even with long texts cut");
      else sender.lose(1, "they have no agent. Give the Monitor an agentId, or use context()");
    });
  }

  /** The status of the agent at work, after its ancestors'. Empty with no agent. */
  lineage(scope: Scope): KnownStatus[] {
    const { agentId, parentId } = this.defaults;
    const names = scope.lineage.length ? scope.lineage : agentId ? [agentId] : [];
    const { environment } = firstLabels(this.given, scope.labels, this.defaults);
    const parentOf = (place: number) => names[place - 1] ?? (names[0] === agentId ? parentId : undefined);
    return names.flatMap((name, place) => this.connection.poller.track(name, parentOf(place), environment) ?? []);
  }

  /** Whether a call that begins now will wait for the server, while the app goes on. */
  get mustWait(): boolean {
    return this.connection.poller.awaited(this.lineage(currentScope())).length > 0;
  }

  /** Rejects if the agent at work or an ancestor is quarantined. A probe goes through. */
  async check(scope: Scope): Promise<KnownStatus | undefined> {
    const lineage = this.lineage(scope);
    const agent = lineage.at(-1);
    if (!agent || scope.probe) return agent;
    await this.connection.poller.current(lineage);
    const quarantine = lineage.findLast((each) => each.quarantine)?.quarantine;
    if (quarantine) throw new CriticalDivergenceError(agent.agentId, quarantine.agentId, quarantine.reason);
    return agent;
  }

  /** Starts a model call, or rejects with why it may not be made. Undefined if it is not ours to report. */
  async begin(plan: CallPlan): Promise<ModelCall | undefined> {
    const scope = currentScope();
    const agent = await this.check(scope);
    if (scope.call && !scope.call.isOver) return undefined;
    const [who, asked] = [this.who(scope), this.#reading(plan.read)];
    if (!asked) return undefined;
    const refusal = agent && this.#reading(() => refusalOfTools(agent, asked, who.version));
    if (refusal) {
      this.report(() => {
        const [fields, { error, metadata }] = [eventFields(asked, new Reply(), false), outcomeOf(refusal)];
        return { ...who, ...fields, error, metadata: { ...metadata, ...asObject(fields.metadata) } };
      });
      throw refusal;
    }
    return this.#call(plan, asked, who, scope);
  }

  #call({ revise, isStreamed, isResponse }: CallPlan, asked: Asked, who: Json, { probe }: Scope): ModelCall {
    return new ModelCall((reply, seconds) =>
      this.report(() => {
        if (!reply) throw new Error();
        revise?.(reply, asked);
        const event: Json = { ...who, ...eventFields(asked, reply, isStreamed), seconds };
        if (probe && probe.calls.length < 100) probe.calls.push(...asObjects(event.tool_calls));
        const isKept = asked.mayBeStored && (isResponse ?? reply.id?.startsWith("resp_") ?? false);
        return { ...event, ...this.connection.continuations.addedTo(event, isKept) };
      }),
    );
  }

  #reading<Result>(read: () => Result): Result | undefined {
    try {
      return read();
    } catch {
      this.connection.sender.lose(1, "one could not be read");
      return undefined;
    }
  }
}

function refusalOfTools(agent: KnownStatus, asked: Asked, version: unknown): UnapprovedToolError | undefined {
  const approved = agent.approvedTools;
  if (!approved || approved.awaitedVersions.includes(version)) return undefined;
  const names = unapproved(asObjects(asked.tools), approved);
  return names.length ? new UnapprovedToolError(agent.agentId, names) : undefined;
}
