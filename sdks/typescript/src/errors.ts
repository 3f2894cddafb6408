/** The errors that the SDK throws on purpose. No message holds a prompt or a secret. */

const NAMED_TOOLS = 5;

/** The agent is quarantined, and stays so until an operator resets it. */
export class CriticalDivergenceError extends Error {
  override name = "CriticalDivergenceError";

  constructor(
    readonly agentId: string,
    /** The agent itself, or the ancestor with which it is stopped. */
    readonly quarantinedId: string,
    readonly reason: string,
  ) {
    const through = quarantinedId === agentId ? "" : ` with its ancestor '${quarantinedId}'`;
    super(`the agent '${agentId}' is quarantined${through}: ${reason}`);
    madeBy.set(this, new.target);
  }

  /** Not by the prototype, which `passingAs` replaces. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    const maker = madeBy.get(value as object);
    // biome-ignore lint/complexity/noThisInStatic: it is the subclass on the right of `instanceof`.
    return maker !== undefined && (maker === this || Object.prototype.isPrototypeOf.call(this, maker));
  }
}

/** A model call was not made, because it offers a tool definition that no operator has approved. */
export class UnapprovedToolError extends CriticalDivergenceError {
  override name = "UnapprovedToolError";

  constructor(
    agentId: string,
    readonly tools: readonly string[],
  ) {
    const rest = tools.length - NAMED_TOOLS;
    const named = `'${tools.slice(0, NAMED_TOOLS).join("', '")}'${rest > 0 ? ` and ${rest} more` : ""}`;
    const what = tools.length > 1 ? `definitions of the tools ${named} are` : `definition of the tool ${named} is`;
    super(agentId, agentId, `the ${what} new or changed, and not approved`);
    this.message =
      `a model call of the agent '${agentId}' was refused: ${this.reason}. An operator can review the change in its ` +
      `incident, and allow it with: keelwatch approve '${agentId.replaceAll("'", `'"'"'`)}'`;
  }
}

const madeBy = new WeakMap<object, object>();

/**
 * Makes a refusal an instance of a client's own base error too. The stream helpers and tool runners of OpenAI and
 * Anthropic replace any other error with one of theirs, and the app could not tell it from a failed call.
 */
export function passingAs(error: unknown, base: unknown): unknown {
  if (error instanceof CriticalDivergenceError && typeof base === "function") {
    Object.defineProperty(error, "constructor", { value: error.constructor, configurable: true, writable: true });
    Object.setPrototypeOf(error, base.prototype);
  }
  return error;
}
