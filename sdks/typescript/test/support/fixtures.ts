/** The fixtures in sdks/fixtures, which the Python SDK's tests read too. */

import { readFileSync } from "node:fs";
import type { Loose } from "./loopback.js";

/** What the model says in most of them. */
export const TEXT = "你好, wide world.";

export function fixtures(name: string): Loose[] {
  return JSON.parse(readFileSync(`../fixtures/${name}.json`, "utf8"));
}

/** The first step of a case of events: its `request`, the model's answer, and the `event`. */
export function step(name: string): Loose {
  return fixtures("events").find((each) => each.name === name).steps[0];
}

/** An error that begins with an ellipsis may be of any type: each language's client has its own. */
export function comparable(event: Loose, expected: Loose): Loose {
  const varies = (name: string) => ["id", "time", "seconds"].includes(name) && !(name in expected);
  const kept: Loose = Object.fromEntries(Object.entries(event).filter(([name]) => !varies(name)));
  if (expected.error?.startsWith("…")) kept.error = kept.error.replace(/^\S+ /, "…");
  return kept;
}
