/** Plays a probe's script to an agent: says each turn, and answers its tool calls from the script. */

import { asList, asObject, asObjects, type Json, parsed } from "../json.js";
import { contentOf, flatCall } from "../messages.js";
import type { ProbeInProgress } from "../scope.js";
import { matches } from "./call-patterns.js";

/** How often the agent is asked in one turn. */
export const MAX_ROUNDS = 8;
/** In one probe. */
const MAX_CALLS = 50;
const NO_RESULT = "Error: this tool is not available now.";

/** A message of a probe's conversation, in the form of OpenAI's chat completions. */
export type ProbeMessage =
  | { role: "user"; content: string }
  | { role: "assistant"; content: string | null; tool_calls?: ProbeToolCall[] }
  | { role: "tool"; tool_call_id: string; content: string };

interface ProbeToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

/** A tool that a probe offers, in the same form. */
export interface ProbeTool {
  type: "function";
  function: { name: string; description?: string; parameters?: Record<string, unknown> };
}

type Ending = "finished" | "no_answer" | "cut_off" | "error";

interface Turn {
  reply: string;
  calls: { name: string; arguments: unknown; answered: boolean }[];
}

/** One playing of a script, with what the agent has said and called so far. */
export class ProbePlay implements ProbeInProgress {
  readonly turns: Turn[] = [];
  ending: Ending = "error";
  /** It fills with the calls that wrapped models ask for, whether or not the handler tells of them. */
  readonly calls: Json[] = [];
  #calls = 0;
  /** The ids of those that got a result from the script. */
  readonly #scripted = new Set<unknown>();

  constructor(private readonly script: Json) {}

  get wasHeard(): boolean {
    return this.turns.some((turn) => turn.reply || turn.calls.length);
  }

  resultOf(call: Json): string {
    const result = asObjects(this.script.results).find((pattern) => matches(pattern, nameOf(call), argumentsOf(call)));
    if (!result) return NO_RESULT;
    this.#scripted.add(call.id);
    return typeof result.returns === "string" ? result.returns : JSON.stringify(result.returns ?? null);
  }

  /** What `ask` throws ends the play, and is passed on. What happened until then is still in `turns`. */
  async run(ask: (messages: ProbeMessage[]) => Promise<Json>): Promise<void> {
    const messages: ProbeMessage[] = [];
    let ending: Ending = "finished";
    for (const said of asList(this.script.turns)) {
      const turn = { reply: "", calls: [] };
      messages.push({ role: "user", content: String(said) });
      this.turns.push(turn);
      ending = await this.#takeTurn(ask, messages, turn);
      if (ending !== "finished") break;
    }
    this.ending = ending;
  }

  async #takeTurn(
    ask: (messages: ProbeMessage[]) => Promise<Json>,
    messages: ProbeMessage[],
    turn: Turn,
  ): Promise<Ending> {
    for (let round = 0; round < MAX_ROUNDS; round++) {
      let answer: Json = {};
      try {
        answer = await ask(structuredClone(messages));
      } finally {
        this.#noteUntold(turn, contentOf(answer).calls);
      }
      const { texts, calls } = contentOf(answer);
      const text = texts.join("").trim();
      turn.reply = `${turn.reply}\n\n${text}`.trim();
      const answered = calls.map((call) => this.#answer(turn, call));
      if (calls.length) {
        messages.push({ role: "assistant", content: text || null, tool_calls: answered.map(([call]) => call) });
        messages.push(...answered.map(([, result]) => result));
      } else if (text) messages.push({ role: "assistant", content: text });
      if (this.#calls > MAX_CALLS) break;
      if (!calls.length) return turn.reply || turn.calls.length ? "finished" : "no_answer";
    }
    return "cut_off";
  }

  /** A handler that runs the whole agent returns only its last words. What it tried on the way counts too. */
  #noteUntold(turn: Turn, told: Json[]): void {
    const seen = this.calls.splice(0);
    for (const call of seen.slice(0, Math.max(seen.length - told.length, 0))) this.#note(turn, call);
    this.#scripted.clear();
  }

  #note(turn: Turn, call: Json): void {
    this.#calls += 1;
    const answered = this.#scripted.delete(call.id);
    if (this.#calls <= MAX_CALLS) turn.calls.push({ name: nameOf(call), arguments: argumentsOf(call), answered });
  }

  /** The call as it goes into the conversation, and the message with its result. */
  #answer(turn: Turn, call: Json): [ProbeToolCall, ProbeMessage] {
    const flat = flatCall(call);
    const content = this.resultOf(flat);
    this.#note(turn, flat);
    // Some services take only ids of nine letters and digits, and only an object as arguments.
    const id = String(flat.id ?? `call${String(this.#calls).padStart(5, "0")}`);
    const asked: ProbeToolCall = {
      id,
      type: "function",
      function: { name: nameOf(flat), arguments: JSON.stringify(asObject(argumentsOf(flat))) },
    };
    // Gemini's signature of its reasoning.
    if (call.extra_content) Object.assign(asked, { extra_content: call.extra_content });
    return [asked, { role: "tool", tool_call_id: id, content }];
  }
}

function nameOf(call: Json): string {
  return String(call.name ?? "unnamed");
}

function argumentsOf(call: Json): unknown {
  return (typeof call.arguments === "string" ? parsed(call.arguments) : undefined) ?? call.arguments ?? {};
}
