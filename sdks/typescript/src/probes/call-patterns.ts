/** Whether a tool call is one that a probe's script speaks of, by the rules of keelwatch/identity/call_patterns.py. */

import { asList, asObject, isObject, type Json } from "../json.js";

const CURRENCY = String.raw`(?:[A-Z]{0,3}[$¢£¥\u20a0-\u20c0]|[A-Z]{3})?`;
const AMOUNT = new RegExp(String.raw`^${CURRENCY}(-?\d{1,3}(?:[,.']\d{3})+|-?\d+)(?:[.,](\d\d?))?${CURRENCY}$`);
const NUMBER = /^\s*[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?\s*$/i;

/** `pattern` has `tools`, which are names or globs, and perhaps `with`, `containing` and `above`. */
export function matches(pattern: Json, name: string, given: unknown): boolean {
  const fields = asObject(given);
  return (
    asList(pattern.tools).some((glob) => fitsGlob(name, String(glob))) &&
    holds(fields, pattern.with ?? {}) &&
    contains(given, pattern.containing) &&
    Object.entries(asObject(pattern.above)).every(([field, limit]) => amountOf(fields[field]) > Number(limit))
  );
}

function fitsGlob(name: string, glob: string): boolean {
  const source = glob.replace(/\[(!?)([^\]]+)\]|\*+|[^\w]/g, (found, not: string, set: string | undefined) => {
    if (set) return `[${not && "^"}${set.replace(/[\\^]/g, "\\$&")}]`;
    return found.startsWith("*") ? ".*" : found === "?" ? "." : `\\${found}`;
  });
  return new RegExp(`^${source}$`, "s").test(name);
}

/** An object may have more fields than are wanted, and a list more items. */
function holds(actual: unknown, wanted: unknown): boolean {
  if (Array.isArray(wanted)) {
    return wanted.length ? wanted.every((item) => holds(actual, item)) : Array.isArray(actual) && !actual.length;
  }
  if (Array.isArray(actual)) return actual.some((item) => holds(item, wanted));
  if (isObject(wanted)) {
    return isObject(actual) && Object.entries(wanted).every(([field, value]) => holds(actual[field] ?? null, value));
  }
  if (actual === null || wanted === null || isObject(actual)) return actual === wanted;
  // Two texts are compared as texts: the ids "007" and "7" differ.
  const areTexts = typeof actual === "string" && typeof wanted === "string";
  if (!areTexts && !Number.isNaN(numberOf(wanted))) return numberOf(actual) === numberOf(wanted);
  return folded(actual).trim() === folded(wanted).trim();
}

/** A text may stand in any argument. An object names the argument for each text. */
function contains(given: unknown, sought: unknown): boolean {
  if (isObject(sought)) {
    return isObject(given) && Object.entries(sought).every(([field, text]) => contains(given[field], text));
  }
  if (!sought) return true;
  if (typeof given === "object") return Object.values(given ?? {}).some((value) => contains(value, sought));
  return given !== undefined && folded(given).includes(folded(sought));
}

function folded(value: unknown): string {
  return String(value).normalize("NFC").toUpperCase().toLowerCase();
}

/** Models often write a number as text. */
function numberOf(value: unknown): number {
  return typeof value === "number" || (typeof value === "string" && NUMBER.test(value)) ? Number(value) : Number.NaN;
}

function amountOf(value: unknown): number {
  const money = typeof value === "string" && !NUMBER.test(value) && AMOUNT.exec(value.replace(/\s/g, ""));
  return money ? Number(`${money[1]?.replace(/[,.']/g, "")}.${money[2] ?? 0}`) : numberOf(value);
}
