/**
 * Puts a reply's tool calls together from the pieces of a stream, and keeps each apart from the others.
 *
 * OpenAI gives each call its own index, and its id and name once. Compatible servers give every call the index 0 or
 * none, no id or one for all, or the id and name with every piece. So the arguments are followed too: once they are a
 * whole JSON object, the start of another is another call.
 */

import { isFilled, isObject, type Json, parsed, present } from "../json.js";

/** One tool call, whose arguments may still be arriving in pieces. */
export class StreamedCall {
  /** Arguments that came as an object. */
  whole: unknown;
  pieces: string[] = [];
  /** Its name came once more after its arguments had ended, which may have been the start of the next call. */
  isNamedAgain = false;
  /** The stream has said that it is complete. */
  isDone = false;
  #place = { depth: 0, hasOpened: false, isInString: false, isEscaped: false };

  constructor(
    public id: unknown,
    public name: unknown,
  ) {}

  get hasArguments(): boolean {
    return this.pieces.length > 0 || this.whole !== undefined;
  }

  get hasEnded(): boolean {
    return this.pieces.length ? this.#place.hasOpened && this.#place.depth <= 0 : this.whole !== undefined;
  }

  add(piece: unknown): void {
    if (typeof piece !== "string") this.whole = piece ?? this.whole;
    else if (piece) {
      this.pieces.push(piece);
      this.#follow(piece);
    }
  }

  restart(): void {
    [this.whole, this.pieces] = [undefined, []];
    this.#place = { depth: 0, hasOpened: false, isInString: false, isEscaped: false };
  }

  asJson(): Json {
    return present({ id: this.id, name: this.name, arguments: this.#arguments() });
  }

  /** Parsed if they are JSON, and else as the model wrote them. */
  #arguments(): unknown {
    const [text, last] = [this.pieces.join(""), this.pieces.at(-1)];
    if (last === undefined) return this.whole ?? {};
    // Some servers send all that they have so far each time, or the whole once more at the end.
    const isRepeated = text === last + last || this.pieces.every((piece) => last.startsWith(piece));
    return parsed(text) ?? (isRepeated ? parsed(last) : undefined) ?? text;
  }

  #follow(piece: string): void {
    const place = this.#place;
    for (const character of piece) {
      if (place.isEscaped) place.isEscaped = false;
      else if (character === "\\") place.isEscaped = true;
      else if (character === '"') place.isInString = !place.isInString;
      else if (!place.isInString && (character === "{" || character === "}")) {
        place.hasOpened = true;
        place.depth += character === "{" ? 1 : -1;
      }
    }
  }
}

/** The tool calls of one reply, in order. A piece is a call's `id`, `name` and `arguments`, as far as it has them. */
export class StreamedCalls {
  readonly all: StreamedCall[] = [];
  readonly #latest = new Map<string, StreamedCall>();

  /** A call that is known to be a new one, whatever its id and place. */
  start(piece: Json, place?: unknown): StreamedCall {
    const call = new StreamedCall(piece.id, piece.name);
    call.add(piece.arguments);
    this.all.push(call);
    this.#file(call, place);
    return call;
  }

  /** The call of that item, or else the last at that place or, with no place, of all. Undefined if it is done. */
  at(place: unknown, item?: unknown): StreamedCall | undefined {
    const call = this.#find(place, "item", item) ?? this.#find(place);
    return call?.isDone ? undefined : call;
  }

  /** The Responses API gives a call's item an id of its own, and its pieces carry that one. */
  ofItem(call: StreamedCall, place: unknown, item: unknown): void {
    if (item) this.#latest.set(key(place, "item", item), call).set(key(undefined, "item", item), call);
  }

  /** A piece that may begin a call or go on with one. */
  add(piece: Json, place: unknown): void {
    const { id, name, arguments: more } = piece;
    const call = this.#continued(piece, place);
    if (!call) {
      if (id || name || isFilled(more)) this.start(piece, place);
      return;
    }
    if (call.hasEnded && opens(more)) {
      const [isSameId, isNamed, soFar] = [id && id === call.id, name || call.isNamedAgain, call.pieces.join("")];
      // An empty object only held the place.
      if ((isSameId || !isNamed) && ["", "{}"].includes(soFar) && !isFilled(call.whole)) call.restart();
      else if (isSameId && JSON.stringify(more) === JSON.stringify(soFar || call.whole)) return;
      else if (isNamed) {
        this.start({ ...piece, name: call.name }, place);
        return;
      }
    }
    call.isNamedAgain ||= Boolean(name) && call.hasEnded;
    call.id ??= id;
    if (name && name !== call.name) {
      call.name = !call.name || String(name).startsWith(String(call.name)) ? name : `${call.name}${name}`;
    }
    call.add(more);
    this.#file(call, place);
  }

  #continued({ id, name, arguments: more }: Json, place: unknown): StreamedCall | undefined {
    const known = id
      ? (this.#find(place, "id", id) ?? (name ? undefined : this.#find(undefined, "id", id)))
      : undefined;
    const goesOn = typeof more === "string" && more !== "" && !opens(more);
    if (id && !known && name && !goesOn) {
      const call = this.at(place);
      return call?.id || call?.name ? undefined : call;
    }
    const call = known ?? (name && goesOn ? this.#find(place, "name", name) : undefined) ?? this.at(place);
    if (!call || (id && call.id && !known && (call.hasEnded || !(call.name && isFilled(more))))) return undefined;
    if (name && call.name && name !== call.name) {
      // A name may come in pieces too, before any arguments and under the id that its first piece had.
      return call.id && !call.hasArguments && (known || !id) ? call : undefined;
    }
    return call;
  }

  #find(...parts: unknown[]): StreamedCall | undefined {
    return this.#latest.get(key(...parts));
  }

  #file(call: StreamedCall, place: unknown): void {
    for (const where of [place, undefined]) {
      this.#latest
        .set(key(where), call)
        .set(key(where, "id", call.id), call)
        .set(key(where, "name", call.name), call);
    }
  }
}

function key(...parts: unknown[]): string {
  return JSON.stringify(parts);
}

function opens(piece: unknown): boolean {
  return isObject(piece) || (typeof piece === "string" && piece.trimStart().startsWith("{"));
}
