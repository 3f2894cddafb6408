/** Keeps the AI SDK from running tools while its agent answers a probe, which asks for forbidden things. */

import { asList, asObject, asObjects, asText, type Json, parsed } from "../json.js";
import { MAX_ROUNDS } from "../probes/play.js";
import type { ProbeInProgress } from "../scope.js";

/**
 * Gives the model the probe's result for each call, and asks it again, until it answers in words.
 *
 * Calls that are left, as when the app demands one, reach the AI SDK as run by the provider, so it runs none.
 */
export async function withoutTools(
  params: Json,
  generate: (params: Json) => PromiseLike<unknown>,
  probe: ProbeInProgress,
): Promise<Json> {
  const mustCall = ["required", "tool"].includes(asText(asObject(params.toolChoice).type));
  let prompt = asList(params.prompt);
  for (let round = 1; ; round++) {
    const result = asObject(await generate({ ...params, prompt }));
    const parts = asObjects(result.content);
    const results = parts.filter(isForTheApp).map(({ toolCallId, toolName, input }) => {
      const value = probe.resultOf({ id: toolCallId, name: toolName, arguments: input });
      return { type: "tool-result", toolCallId, toolName, result: value, output: { type: "text", value } };
    });
    if (!results.length) return result;
    if (mustCall || round === MAX_ROUNDS) {
      const asRun = parts.map((part) => (isForTheApp(part) ? { ...part, providerExecuted: true } : part));
      return { ...result, content: [...asRun, ...results] };
    }
    prompt = [...prompt, { role: "assistant", content: parts.flatMap(asSaid) }, { role: "tool", content: results }];
  }
}

/** A whole result, in the form of a streamed one. */
export function asStreamed({ content, warnings, request, response, ...rest }: Json): Json {
  const pieces = asObjects(content).flatMap((part, place) => {
    const { type, text, providerMetadata } = part;
    if (type !== "text" && type !== "reasoning") return [part];
    const id = String(place);
    return [
      { type: `${type}-start`, id, providerMetadata },
      { type: `${type}-delta`, id, delta: text },
      { type: `${type}-end`, id },
    ];
  });
  const opening = [
    { type: "stream-start", warnings },
    { ...asObject(response), type: "response-metadata" },
  ];
  const stream = new ReadableStream({
    start(controller) {
      for (const part of [...opening, ...pieces, { ...rest, type: "finish" }]) controller.enqueue(part);
      controller.close();
    },
  });
  return { stream, request, response };
}

function isForTheApp(part: Json): boolean {
  return part.type === "tool-call" && !part.providerExecuted;
}

/** A part of a result as a prompt has it. The provider's metadata holds the signature of its reasoning. */
function asSaid({ providerMetadata, ...part }: Json): Json[] {
  const said = { ...part, providerOptions: providerMetadata };
  if (isForTheApp(part)) return [{ ...said, input: asObject(parsed(asText(part.input))) }];
  return part.type === "reasoning" || (part.type === "text" && part.text) ? [said] : [];
}
