/** Checks a call's tools against the approved ones. The digests must be those of keelwatch/records/tool_definitions.py. */

import { asList, asObject, asText, isObject, type Json, present, without } from "../json.js";
import { NAME_CHARS } from "../limits.js";
import { sha256 } from "../snapshot.js";

const SCHEMA = ["parameters", "input_schema", "inputSchema", "parameters_json_schema"];

const MONTH = String.raw`(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?`;
const DAY = String.raw`\d\d?(?:st|nd|rd|th)?`;
// The server's digits and word boundaries are those of any script.
const DATE = new RegExp(
  [
    String.raw`(?<![\p{L}\p{N}_])(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?`,
    String.raw`(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|(?:${MONTH} ${DAY},?|${DAY} ${MONTH}) \d{4})`,
    String.raw`(?:[T ]\d\d:\d\d[\d:.]{0,10})?`,
  ]
    .join("")
    .replaceAll("\\d", "\\p{Nd}"),
  "gu",
);

/** The tool definitions that an agent which requires approval may offer. */
export interface ApprovedTools {
  label: string;
  salt: string;
  digests: Set<unknown>;
  /** The names of tools that are different in every call. */
  anyDefinition: Set<string>;
  /** The versions under which anything may be offered, since their release is approved already. */
  awaitedVersions: unknown[];
}

/** Out of a status, which leaves out the digests if they are the `known` ones. */
export function approvedToolsIn(given: unknown, known: ApprovedTools | undefined): ApprovedTools | undefined {
  if (!isObject(given)) return undefined;
  if (!isObject(given.digests)) return known;
  const byName = Object.entries(given.digests);
  return {
    label: asText(given.label),
    salt: asText(given.salt),
    digests: new Set(byName.flatMap(([, digests]) => asList(digests))),
    anyDefinition: new Set(byName.filter(([, digests]) => !asList(digests).length).map(([name]) => name)),
    awaitedVersions: asList(given.awaited_versions),
  };
}

/** The names of those that are new or changed. */
export function unapproved(tools: Json[], approved: ApprovedTools): string[] {
  return digestsOf(tools, approved.salt)
    .filter(([name, digest]) => !approved.digests.has(digest) && !approved.anyDefinition.has(name))
    .map(([name]) => name);
}

/** Each tool's name and digest, in one spelling, so that a tool is the same to OpenAI's two APIs and to Anthropic's. */
export function digestsOf(tools: Json[], salt: string): [string, string][] {
  const named = new Map<string, string>();
  const flat = tools.map(flattened).map((tool) => ({ tool, text: canonical(tool) }));
  for (const { tool, text } of flat.sort((a, b) => byCodePoint(a.text, b.text))) {
    let name = String((tool.name ?? tool.server_label ?? tool.type) || "unnamed").slice(0, NAME_CHARS);
    // A second definition must not hide behind the first of its name.
    while (named.has(name) && named.get(name) !== text) {
      name = `${name.slice(0, NAME_CHARS - 9)} ${digestOf(text, name).slice(0, 8)}`;
    }
    named.set(name, text);
  }
  return [...named].sort(([a], [b]) => byCodePoint(a, b)).map(([name, text]) => [name, digestOf(text, salt)]);
}

/** Dates are left out: a calendar's tool often says what day it is. */
function digestOf(text: string, salt: string): string {
  return sha256(salt + text.replace(DATE, "<date>")).slice(0, 24);
}

function flattened(definition: Json): Json {
  const fields = { ...definition, ...asObject(definition.function ?? definition.custom) };
  const schema = SCHEMA.map((name) => fields[name]).find((value) => value !== null && value !== undefined);
  const type = fields.type === "function" ? undefined : fields.type;
  return present({
    ...without(fields, "function", "custom", "cache_control", ...SCHEMA),
    type,
    parameters: inOrder(schema),
  });
}

/** Apps build `required` and `enum` from sets, whose order may differ from one process to the next. */
function inOrder(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(inOrder);
  if (!isObject(schema)) return schema;
  const ordered = ([name, value]: [string, unknown]) =>
    (name === "required" || name === "enum") && Array.isArray(value)
      ? [name, value.toSorted((a, b) => byCodePoint(canonical(a), canonical(b)))]
      : [name, inOrder(value)];
  return Object.fromEntries(Object.entries(schema).map(ordered));
}

/** As Python writes the JSON that we send, with sorted keys and no spaces. */
function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (isObject(value)) {
    const names = Object.keys(value).sort(byCodePoint);
    return `{${names.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`).join(",")}}`;
  }
  if (typeof value !== "number" || value === 0) return JSON.stringify(value);
  if (Math.abs(value) < 1e-4) return value.toExponential().replace(/e-(\d)$/, "e-0$1");
  // The server stores an integer that is wider than 64 bits as text.
  const isWide = Math.abs(value) < 1e21 && (value <= -(2 ** 63) || value >= 2 ** 64);
  return isWide ? `"${value}"` : String(value);
}

function byCodePoint(a: string, b: string): number {
  return Buffer.compare(Buffer.from(a), Buffer.from(b));
}
