/**
 * Gives a call of the Responses API the conversation and the request that the provider keeps for it.
 *
 * A chain of `previous_response_id` is named after its first response. Nothing shows that a first call will be
 * continued, so each gets that name, until its agent is seen to resend its history instead: the server names those.
 */

import { asObject, asObjects, asText, type Json } from "../json.js";
import { MIB } from "../limits.js";
import { asks, contentOf, flatCall, questionIn, roleOf } from "../messages.js";
import { sha256 } from "../snapshot.js";

const [MOST_LINKS, MOST_CHARS] = [20_000, 4 * MIB];

/** What a later call takes over from an earlier one. */
interface Link {
  conversation?: unknown;
  request?: string | undefined;
}

/** The latest responses. Those that were used longest ago are forgotten first. */
export class Continuations {
  readonly #links = new Map<string, Link>();
  #chars = 0;

  /** Notes a call's event, and gives the fields that it lacks. `isKept` says that the provider lets it be continued. */
  addedTo(event: Json, isKept: boolean): Json {
    const {
      response_id: own,
      previous_response_id: previous,
      provider_conversation: stored,
    } = asObject(event.metadata);
    if (!(isKept || previous || stored)) return {};
    let { conversation_id: conversation, request } = event;
    if (previous || stored) {
      const before = previous ? this.#get("response", previous) : this.#get("conversation", stored);
      conversation ||= stored || before?.conversation || previous;
      if (!asObjects(event.messages).some(asks)) request ??= before?.request;
      if (previous) this.#put({}, "chains", event.agent_id);
    } else conversation ||= this.#withoutLink(event, own);
    // A call that failed is not in the provider's history.
    if (own) {
      const isWanted = event.tool_calls && asText(request).length <= MOST_CHARS / 4;
      const link = { conversation, request: isWanted ? asText(request) || undefined : undefined };
      this.#put(link, "response", own);
      if (stored) this.#put(link, "conversation", stored);
    }
    return { conversation_id: conversation, request };
  }

  /** The conversation of a call that sends all its history, or has none. */
  #withoutLink(event: Json, own: unknown): unknown {
    const { question, answer, isResent } = openingOf(event);
    const names = ["opening", event.agent_id, event.user_id, question, answer];
    const first = this.#get(...names);
    if (isResent) this.#put({}, "resends", event.agent_id);
    if (isResent && first) return first.conversation;
    const isUnlikely = this.#get("resends", event.agent_id) && !this.#get("chains", event.agent_id);
    // A cache, or a server that gives every reply one id, would make one conversation of many.
    const conversation = isUnlikely || this.#get("response", own) ? undefined : own;
    // Two conversations that open alike cannot be told apart.
    if (!isResent && (conversation || first)) this.#put(first ? {} : { conversation }, ...names);
    return conversation;
  }

  #get(...names: unknown[]): Link | undefined {
    const key = sha256(JSON.stringify(names));
    const link = this.#links.get(key);
    if (link && this.#links.delete(key)) this.#links.set(key, link);
    return link;
  }

  #put(link: Link, ...names: unknown[]): void {
    const key = sha256(JSON.stringify(names));
    this.#forget(key);
    this.#links.set(key, link);
    this.#chars += link.request?.length ?? 0;
    for (const oldest of this.#links.keys()) {
      if (this.#links.size <= MOST_LINKS && this.#chars <= MOST_CHARS) break;
      this.#forget(oldest);
    }
  }

  #forget(key: string): void {
    this.#chars -= this.#links.get(key)?.request?.length ?? 0;
    this.#links.delete(key);
  }
}

/** The user's first words with the first answer, and whether that answer is among the messages. */
function openingOf(event: Json): { question: unknown; answer: unknown; isResent: boolean } {
  let question: string | undefined;
  const answers: Json[] = [];
  for (const message of asObjects(event.messages)) {
    if (answers.length && roleOf(message) !== "assistant") break;
    if (asks(message)) question = questionIn([message]);
    else if (question && roleOf(message) === "assistant") answers.push(message);
  }
  // An item with no role is itself the call.
  const said = answers.map((message) => contentOf(message.role ? message : { content: message }));
  const [call] = answers.length ? said.flatMap(({ calls }) => calls) : asObjects(event.tool_calls);
  const words = answers.length ? said.flatMap(({ texts }) => texts).join("") : asText(event.response);
  const answer = call ? flatCall(call).id : words.replace(/\s/g, "");
  return { question: question || event.request, answer, isResent: answers.length > 0 };
}
