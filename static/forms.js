// Editors. "edited" asks for a new preview; "reshape" asks the server for the form anew.
import { on } from "./events.js";

let dirty = document.querySelector("[data-dirty]") !== null;

let editCount = 0;

function edited(form) {
  editCount += 1;
  dirty ||= form.matches("[data-guard]");
  form.dispatchEvent(new Event("edited", { bubbles: true }));
}

// Requests wait their turn and are never aborted, which htmx would report as an error.
let sent = null;
let nextAction = "";

function reshape(form, action = "") {
  if (sent) {
    // A removal names a position, which the answer under way may change.
    const isOutdated = action.startsWith("remove-part") && /^(remove|restore)-part/.test(sent.action);
    if (action && action !== sent.action && !isOutdated) nextAction = action;
    return;
  }
  const field = form.querySelector("input[name=action]");
  if (field) field.value = action;
  dirty ||= form.matches("[data-guard]");
  form.dispatchEvent(new Event("reshape"));
  if (field) field.value = "";
}

on("input", "form :is(input, textarea, select)", (control) => {
  if (control.closest("[data-choice]")) return;
  const wasDirty = dirty;
  if (control.matches("[data-reshapes]")) reshape(control.form);
  else edited(control.form);
  if (control.matches("#answer, #task")) dirty = wasDirty;
});

// The second click of a double click would hit the button that has moved into the first one's place.
const isRepeat = (event) => event.detail > 1;

on("click", "[data-action]", (button, event) => isRepeat(event) || reshape(button.form, button.dataset.action));

on("click", "[data-remove-row]", (button, event) => {
  if (isRepeat(event)) return;
  const form = button.form;
  button.closest("tr, [data-row]").remove();
  edited(form);
});

on("click", "[data-fill]", (button) => {
  const box = document.querySelector(button.dataset.fill);
  box.value = button.value;
  box.dispatchEvent(new Event("input"));
});

// A trial in a sandbox is slow, so it runs on request, and its result goes with the next edit.
let isTrialStale = false;

on("click", "[data-try]", ({ form, dataset }) => {
  document.getElementById("trial").replaceChildren();
  form.elements.try.value = dataset.try;
  form.dispatchEvent(new Event("trial"));
});
on("htmx:beforeRequest", "#trial", () => (isTrialStale = false));
on("htmx:beforeSwap", "#trial", (_, event) => isTrialStale && event.preventDefault());
on("edited", "form:has(#trial)", () => {
  isTrialStale = true;
  document.getElementById("trial").replaceChildren();
});

// Parts are listed by name in each other's "counts" menu, and as the outcome.
on("input", ".part [name$='.name']", (box) => {
  const position = box.name.split(".")[1];
  const options = (name) => box.form.querySelectorAll(`[name$='${name}'] [value='${position}']`);
  for (const option of options("only_if")) option.textContent = `if ${box.value} passes`;
  for (const option of options("outcome")) option.textContent = box.value;
});

on("toggle", "details", (details) => {
  const memory = details.querySelector(":scope > [data-open]");
  if (memory) memory.value = details.open ? "1" : "";
});

on("keydown", "textarea.line", (box, event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  box.form.querySelector("button:not([type=button], [form])")?.click();
});

// What is typed while the form is on its way would be lost in the swap, so it is asked for again.
const contents = (form) => new URLSearchParams(new FormData(form)).toString();

document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  if (!elt.matches("#editor")) return;
  sent = { action: elt.querySelector("input[name=action]")?.value ?? "" };
  queueMicrotask(() => (sent.contents = contents(elt)));
  xhr.addEventListener("loadend", () => {
    const { action, isStale } = sent;
    const form = document.getElementById("editor");
    sent = null;
    if (isStale) return reshape(form, action);
    if (nextAction) reshape(form, nextAction);
    nextAction = "";
  });
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const form = event.detail.target;
  if (!form.matches("#editor") || !sent || contents(form) === sent.contents) return;
  event.preventDefault();
  sent.isStale = true;
});

// Where the server keeps the draft, leaving loses nothing once it has the latest edit.
on("htmx:configRequest", "#preview", (_, { detail }) => dirty && detail.formData.set("keep", 1));
on("htmx:beforeRequest", "[data-kept]", (form, { detail: { elt, xhr } }) => {
  if (elt !== form && elt.id !== "preview") return;
  const edits = editCount;
  xhr.addEventListener("load", () => (dirty &&= xhr.status >= 400 || edits !== editCount));
});

function inFolder({ elements: { folder } }) {
  const endings = folder?.dataset.only?.split(",") ?? [""];
  return [...(folder?.files ?? [])].filter(({ name }) => endings.some((each) => name.toLowerCase().endsWith(each)));
}

on("submit", "[data-upload]", (form, event) => {
  const files = [...form.elements.file.files, ...inFolder(form)];
  const status = form.querySelector("[data-status]");
  const tooLarge = files.reduce((sum, file) => sum + file.size, 0) > Number(form.dataset.upload);
  if (tooLarge || files.length > 600) {
    event.preventDefault();
    status.textContent = tooLarge ? "That is past the size limit." : "Too many files: zip them.";
  } else {
    status.textContent = "Uploading…";
  }
});

on("formdata", "[data-upload]", (form, event) => {
  event.formData.delete("folder");
  for (const file of inFolder(form)) {
    event.formData.append("folder", file);
    event.formData.append("paths", file.webkitRelativePath);
  }
});

on("submit", "[data-busy]", (form) => (form.querySelector("[data-status]").textContent = "Working…"));
on("submit", "form:not([data-leaves])", () => (dirty = false));
on("click", "[data-discard]", () => (dirty = false));
addEventListener("beforeunload", (event) => dirty && event.preventDefault());
document.querySelector("[aria-invalid=true]")?.focus();

// Choosing other rollouts loads the page anew, so what was typed in its form is carried over.
const carried = document.querySelector("[data-carried]");
const CARRIED = `carried ${location.pathname}`;
const typedIn = (form) => [...form.elements].filter((field) => field.name && field.type !== "hidden");
const keyOf = ({ name, type, value }) => (type === "checkbox" ? `${name}=${value}` : name);
const propertyOf = ({ type }) => (type === "checkbox" ? "checked" : "value");

if (carried) {
  const values = JSON.parse(sessionStorage.getItem(CARRIED)) ?? {};
  sessionStorage.removeItem(CARRIED);
  for (const field of typedIn(carried)) field[propertyOf(field)] = values[keyOf(field)] ?? field[propertyOf(field)];
  const carry = () => {
    const typed = typedIn(carried).map((field) => [keyOf(field), field[propertyOf(field)]]);
    sessionStorage.setItem(CARRIED, JSON.stringify(Object.fromEntries(typed)));
  };
  on("submit", "[data-filters]", carry);
  on("click", "[data-filters] a[href^='?']", carry);
}

// After Back, the browser restores the fields but not what was worked out from them.
addEventListener("pageshow", () => {
  if (performance.getEntriesByType("navigation")[0].type !== "back_forward") return;
  setTimeout(() => document.querySelector("form.launch")?.dispatchEvent(new Event("edited", { bubbles: true })));
});
