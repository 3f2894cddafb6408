// Keeps a page with `data-live` fresh, leaves the reader's place as it was, and says when the page may be out of date.
"use strict";

const REFRESH_MS = 10_000;
const ANSWER_WITHIN_MS = 10_000;
const PARTS = ["main", "sections"];
const FIELDS = "input:not([type=hidden]), textarea, select";
const KEPT = `a, button, summary, details, pre, .card, .segments, .tabs, [tabindex], ${FIELDS}`;

let freshAt = new Date();
let staleBecause = "";
let isFetching = false;
let isComposing = false;

// The reasons, and their words, are in base.html.
function tell(reason) {
  const notice = document.getElementById("stale");
  for (const words of notice.querySelectorAll("[data-reason]")) words.hidden = words.dataset.reason !== reason;
  notice.querySelector("time").textContent = `${freshAt.toISOString().slice(11, 19)} UTC`;
  notice.hidden = !reason;
  staleBecause = reason;
}

// What cannot be carried over to new elements.
function reasonToPause() {
  const main = document.getElementById("main");
  const selection = getSelection();
  const isInField = document.activeElement.matches(FIELDS);
  if (!isInField && !selection.isCollapsed && selection.containsNode(main, true)) return "selected";
  return isComposing || main.querySelector("dialog[open], form[aria-busy], select:focus") ? "busy" : "";
}

// Names that hold from one load to the next, though rows move and counts change.
function byName(part) {
  const named = new Map();
  const counts = new Map();
  for (const element of part.querySelectorAll(KEPT)) {
    const row = element.closest("tr, li")?.querySelector("a")?.getAttribute("href");
    const label = element.matches("details") ? element.querySelector("summary") : element.matches("button, summary") && element;
    const own = element.id || element.getAttribute("href") || element.name || (label ? label.textContent.replace(/[\d,\s]+/g, "") : "");
    const name = JSON.stringify([row, element.tagName, own]);
    counts.set(name, (counts.get(name) ?? 0) + 1);
    named.set(`${name}${counts.get(name)}`, element);
  }
  return named;
}

function renew(part, fresh) {
  if (part.isEqualNode(fresh)) return;
  const focused = part.contains(document.activeElement) && document.activeElement;
  const twins = byName(fresh);
  const kept = [...byName(part)]
    .filter(([name]) => twins.has(name))
    .map(([name, old]) => ({ old, twin: twins.get(name), left: old.scrollLeft, top: old.scrollTop }));
  const { scrollX, scrollY } = window;
  for (const each of kept) {
    if (each.old.matches("details")) each.twin.open = each.old.open;
    if (each.old.matches(FIELDS)) {
      // The field itself moves over, with what was typed and where the caret is.
      each.twin.replaceWith(each.old);
      each.twin = each.old;
    }
  }
  part.replaceChildren(...fresh.childNodes);
  for (const { twin, left, top } of kept) if (left || top) twin.scrollTo(left, top);
  if (focused) (kept.find(({ old }) => old === focused)?.twin ?? part).focus({ preventScroll: true });
  scrollTo(scrollX, scrollY);
}

// The page as it is now, or the reason why there is none.
async function load() {
  const waiting = new AbortController();
  const timer = setTimeout(() => waiting.abort(), ANSWER_WITHIN_MS);
  try {
    const response = await fetch(location.href, { signal: waiting.signal, redirect: "manual" });
    if (response.type === "opaqueredirect") return { reason: "ended" };
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    return response.ok && PARTS.every((id) => fresh.getElementById(id)) ? { fresh } : { reason: "failed" };
  } catch {
    return { reason: waiting.signal.aborted ? "hanging" : "failed" };
  } finally {
    clearTimeout(timer);
  }
}

async function refresh() {
  if (document.hidden || isFetching || staleBecause === "ended" || !document.querySelector("[data-live]")) return;
  isFetching = true;
  const { fresh, reason = reasonToPause() } = await load();
  isFetching = false;
  if (!reason) {
    for (const id of PARTS) renew(document.getElementById(id), fresh.getElementById(id));
    freshAt = new Date();
  }
  tell(reason);
}

function resume() {
  if (["selected", "busy"].includes(staleBecause) && !reasonToPause()) refresh();
}

setInterval(refresh, REFRESH_MS);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("selectionchange", resume);
addEventListener("close", resume, { capture: true });
addEventListener("compositionstart", () => (isComposing = true));
addEventListener("compositionend", () => (isComposing = false));
