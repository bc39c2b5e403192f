// What every page does.
import "./files.js";
import "./forms.js";
import "./palette.js";
import "./submit.js";
import { on } from "./events.js";

const toast = document.getElementById("toast");

let answersAction = false; // a refused action's notice outlasts the page's own polling

function say(message, isForAction = false) {
  toast.querySelector("span").textContent = message;
  toast.hidden = !message;
  answersAction = isForAction;
}

on("click", "#toast button", () => say(""));

document.addEventListener("htmx:sendError", () => say("The server cannot be reached."));
document.addEventListener("refused", ({ detail }) => say(detail.cause, true));

const isRefusal = (xhr) => xhr.getResponseHeader("HX-Trigger")?.includes('"refused"');

document.addEventListener("htmx:responseError", ({ detail: { xhr } }) => {
  if (isRefusal(xhr)) return;
  if (xhr.status === 404) say("That is no longer there. It may have been deleted.");
  else say(`The server answered ${xhr.status}. Reload the page to see why.`);
});

// Back restores what was typed, which a link to the same address would not.
on("click", "[data-back]", (_, event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});

// A request from inside [data-asks] carries that query, in place of any form's fields of those names.
on("htmx:configRequest", "[data-asks]", ({ dataset }, { detail }) => {
  const asked = new URLSearchParams(dataset.asks);
  for (const name of asked.keys()) detail.formData.delete(name);
  for (const [name, value] of asked) detail.formData.append(name, value);
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const { xhr, target, requestConfig } = event.detail;
  const isByPerson = ["click", "submit", "edited", "reshape"].includes(requestConfig.triggeringEvent?.type);
  if (xhr.status < 400 && !isRefusal(xhr) && (isByPerson || !answersAction)) say("");
  if (new URL(xhr.responseURL).pathname === "/sign-in/") {
    event.preventDefault();
    say("You are signed out. Sign in again in another tab, and nothing here is lost.");
  }
  if (target.id === "live" && isInUse(target)) event.preventDefault();
});

// A live page waits while someone types in it, has left text or a menu open in it, or selects its text.
function isInUse(live) {
  const boxes = [...live.querySelectorAll("textarea, input[type=text]")].filter((box) => box.checkVisibility());
  return (
    live.querySelector(":is(select, textarea, input:not([type=range])):focus, .menu[open]") ||
    boxes.some((box) => box.value !== box.defaultValue) ||
    !getSelection().isCollapsed
  );
}

const focusAction = () => document.querySelector(".player .arguments :is(textarea, select)")?.focus();
document.addEventListener("htmx:afterSettle", focusAction);
focusAction();

// On a phone a list has no header row, so each cell after the first shows its column's name.
function labelCells() {
  for (const table of document.querySelectorAll(":is(.roomy, .found table):has(thead)")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
    const first = names.findIndex(Boolean);
    for (const cell of table.querySelectorAll("tbody td:not(.fill)")) {
      if (cell.cellIndex > first && names[cell.cellIndex]) cell.dataset.label = names[cell.cellIndex];
    }
  }
}
document.addEventListener("htmx:afterSettle", labelCells);
labelCells();

on("click", ".menu-switch", (button) => (button.ariaExpanded = button.ariaExpanded === "false"));

on("click", "[data-confirm]", (button, event) => {
  if (!confirm(button.dataset.confirm)) event.preventDefault();
});

on("click", "[data-copy]", async (button) => {
  const input = document.querySelector(button.dataset.copy);
  input.select();
  if (!navigator.clipboard) return; // only pages on localhost or https have one
  await navigator.clipboard.writeText(input.value);
  button.textContent = "Copied";
});

on("change", "[data-filters] :is(select, [name=root_cause], [name=unsolved])", (select) => select.form.requestSubmit());

// An address holds only the filters that are set.
on("formdata", "[data-tidy]", (form, { formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

on("change", "[data-tick-all]", (all) => {
  for (const box of all.form.querySelectorAll("[name=ids]")) box.checked = all.checked;
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});
