// The theme, dialogs and keyboard shortcuts. It runs before the first paint.
"use strict";

const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];

if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
}

function moveRow(by) {
  const rows = all("[data-row]");
  const at = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[Math.max(0, at + by)]?.querySelector("a").focus();
}

addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  else if (target.closest("[data-closes]")) target.closest("dialog").close();
  else if (target.closest("[data-theme-switch]")) switchTheme();
  else if (!target.closest("a, summary") && !String(getSelection())) target.closest("[data-row]")?.querySelector("a").click();
});

// An action waits for the stage that applies it, and must not be sent twice meanwhile.
addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  else if (event.target.method === "post") event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

let previousKey = "";
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest("input, textarea, select, dialog")) return;
  const section = previousKey === "g" && all("[data-key]").find((link) => link.dataset.key === key);
  const action = section
    ? () => section.click()
    : {
        "/": () => document.querySelector("[type=search]")?.select(),
        "?": () => document.getElementById("shortcuts")?.showModal(),
        j: () => moveRow(1),
        k: () => moveRow(-1),
        t: switchTheme,
      }[key];
  previousKey = key;
  if (action) {
    event.preventDefault();
    action();
  }
});

addEventListener("DOMContentLoaded", () => {
  // So that a reload does not say again what was done.
  const address = new URL(location);
  if (address.searchParams.has("done")) {
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
  // On a narrow screen the tab that is open may lie beyond the edge.
  for (const chosen of all(":is(.tabs, .segments) [aria-current]")) {
    const strip = chosen.parentElement;
    strip.scrollLeft = chosen.offsetLeft - strip.offsetLeft - (strip.clientWidth - chosen.offsetWidth) / 2;
  }
});
