/** Who is at work: the agent, its ancestors, the conversation, the user and the labels, for all that a function does. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Json } from "./json.js";

/** What a release is told by, beside its prompt, model and tools. */
export interface Labels {
  /** The app's build. A new one announces a release. */
  version?: string | undefined;
  /** Such as `staging`. Without one, production. */
  environment?: string | undefined;
  /** The kind of model call, such as `router`. */
  step?: string | undefined;
}

/** Who is at work. What is left out is taken from the context around it. */
export interface Context extends Labels {
  agentId?: string | undefined;
  /** The agent that started this one, if that is not the one of the context around it. */
  parentId?: string | undefined;
  conversationId?: string | undefined;
  userId?: string | undefined;
}

/** The probe that a handler is answering. */
export interface ProbeInProgress {
  /** The tool calls that models have asked for. */
  readonly calls: Json[];
  /** What a model is told in the place of a tool's own result. */
  resultOf(call: Json): string;
}

export interface Scope {
  /** The outermost agent first, and the one at work last. */
  readonly lineage: readonly string[];
  readonly conversationId?: string | undefined;
  readonly userId?: string | undefined;
  readonly labels: Labels;
  readonly probe?: ProbeInProgress | undefined;
  /** The model call that is being made, which whatever lies below it must not report again. */
  readonly call?: { readonly isOver: boolean } | undefined;
}

const NOBODY: Scope = { lineage: [], labels: {} };
const storage = new AsyncLocalStorage<Scope>();

export function currentScope(): Scope {
  return storage.getStore() ?? NOBODY;
}

export function inScope<Result>(scope: Scope, work: () => Result): Result {
  return storage.run(scope, work);
}

/**
 * Runs `work`, and all that it awaits or schedules, as this agent, conversation or user.
 *
 * An agent that is entered inside another becomes its child, and does not take its `step`.
 */
export function context<Result>(who: Context | string, work: () => Result): Result {
  const given = typeof who === "string" ? { agentId: who } : (who ?? {});
  const outer = currentScope();
  let { lineage } = outer;
  const agentId = nameOf(given.agentId);
  for (const name of agentId ? [nameOf(given.parentId), agentId] : []) {
    // Control that returns to an ancestor does not make it its own descendant.
    if (name) lineage = lineage.includes(name) ? lineage.slice(0, lineage.indexOf(name) + 1) : [...lineage, name];
  }
  const isAnotherAgent = outer.lineage.length > 0 && lineage.at(-1) !== outer.lineage.at(-1);
  const scope = {
    lineage,
    conversationId: nameOf(given.conversationId) ?? outer.conversationId,
    userId: nameOf(given.userId) ?? outer.userId,
    labels: firstLabels(given, isAnotherAgent ? { ...outer.labels, step: undefined } : outer.labels),
    probe: outer.probe,
    call: lineage.at(-1) === outer.lineage.at(-1) ? outer.call : undefined,
  };
  return inScope(scope, work);
}

/** Whether the code that asks is answering one of Keelwatch's probes. A tool with effects should then not run. */
export function isProbe(): boolean {
  return currentScope().probe !== undefined;
}

/** Each label from the first of these that has it. */
export function firstLabels(...sources: (Labels | undefined)[]): Labels {
  const first = (label: keyof Labels) => sources.map((source) => nameOf(source?.[label])).find(Boolean);
  return { version: first("version"), environment: first("environment"), step: first("step") };
}

/** From what an app gives, which may be a number, a database's id or a blank. */
export function nameOf(value: unknown): string | undefined {
  try {
    return value === null || value === undefined ? undefined : String(value).toWellFormed().trim() || undefined;
  } catch {
    return undefined;
  }
}
