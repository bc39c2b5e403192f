// The panel of annotations: its forms, its label picker, and its marks in the trajectory.
import { isTyping, on } from "./events.js";

const $ = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A passage is found again by its text, without spaces, since a selection's line breaks are not in the page.
const squeezed = (text) => text.replace(/\s+/g, "");

function occurrences(step, quote) {
  const walker = document.createTreeWalker(step, NodeFilter.SHOW_TEXT);
  const places = [];
  let text = "";
  while (walker.nextNode()) {
    for (const { 0: mark, index } of walker.currentNode.data.matchAll(/\S/g)) {
      text += mark;
      places.push([walker.currentNode, index]);
    }
  }
  const wanted = squeezed(quote);
  const found = [];
  for (let at = text.indexOf(wanted); wanted && at >= 0; at = text.indexOf(wanted, at + 1)) {
    const [node, end] = places[at + wanted.length - 1];
    const range = new Range();
    range.setStart(...places[at]);
    range.setEnd(node, end + 1);
    found.push(range);
  }
  return found;
}

function mark() {
  const noted = new Set(all("[data-on-step]").map((note) => note.dataset.onStep));
  for (const step of all(".outline-list [data-step], #viewer [data-of-step]")) {
    step.classList.toggle("noted", noted.has(step.dataset.step ?? step.dataset.ofStep));
  }
  const ranges = all("[data-quote]").flatMap(({ dataset }) => {
    const step = $(`#viewer [data-of-step="${dataset.onStep}"]`);
    const found = step ? occurrences(step, dataset.quote) : [];
    return found[dataset.occurrence] ?? found[0] ?? [];
  });
  CSS.highlights?.set("passage", new Highlight(...ranges));
}

function selected() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const range = selection.getRangeAt(0).cloneRange();
  const start = range.startContainer;
  const step = (start.closest ? start : start.parentElement).closest("#viewer [data-of-step]");
  if (!step) return null;
  if (!step.contains(range.endContainer)) range.setEnd(step, step.childNodes.length);
  const quote = range.toString().trim().slice(0, 5000);
  const earlier = occurrences(step, quote).filter((each) => each.compareBoundaryPoints(Range.START_TO_START, range) < 0);
  return quote ? { step: step.dataset.ofStep, quote, occurrence: earlier.length } : null;
}

function open(form) {
  form.hidden = false;
  form.scrollIntoView({ block: "nearest" });
  form.querySelector("[data-label-search], textarea")?.focus();
}

function compose(about) {
  const form = $("#composer");
  if (!form) return;
  const current = $("[aria-current=step]")?.dataset;
  const passage = about === "step" ? selected() : null;
  form.elements.step.value = about === "step" ? (passage?.step ?? current?.step ?? current?.ofStep ?? "") : "";
  quote(passage);
  open(form);
}

function quote(passage) {
  const { elements } = $("#composer");
  elements.quote.value = passage?.quote ?? "";
  elements.occurrence.value = passage?.occurrence ?? "";
  Object.assign($("[data-quoted]"), { textContent: passage?.quote.slice(0, 240), hidden: !passage });
}

function close(form) {
  form.hidden = true;
  document.activeElement.blur();
}

on("mousedown", "[data-annotate], [data-mention]", (_, event) => event.preventDefault()); // keeps the selection
on("click", "[data-annotate]", (button) => compose(button.dataset.annotate));
on("change", "#composer [name=step]", () => quote(null));
on("click", "[data-close]", (button) => close(button.form));
on("click", "[data-opens]", (button) => {
  const opened = document.getElementById(button.dataset.opens);
  if (opened.hidden) open(opened);
  else opened.hidden = true;
});
on("click", "[data-mention]", (button) => {
  const box = button.form.elements.text;
  const gap = /\S$/.test(box.value.slice(0, box.selectionStart)) ? " " : "";
  box.setRangeText(`${gap}${button.textContent} `, box.selectionStart, box.selectionEnd, "end");
  box.focus();
});

function offer(search) {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const chips = all("label", search.parentElement);
  for (const chip of chips) chip.hidden = !words.every((word) => chip.textContent.toLowerCase().includes(word));
  const first = words.length ? chips.find((chip) => !chip.hidden) : null;
  for (const chip of chips) chip.classList.toggle("first", chip === first);
}

const submit = (form) => form.requestSubmit(form.querySelector("button.primary"));

on("input", "[data-label-search]", offer);
on("keydown", "[data-label-search]", (search, event) => {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (!search.value.trim()) return submit(search.form);
  const first = search.parentElement.querySelector(".first input");
  if (!first) return search.select();
  first.checked = !first.checked;
  search.value = "";
  offer(search);
});

document.addEventListener("keydown", (event) => {
  const form = event.target.closest("#notes form, #review");
  const isChord = event.ctrlKey || event.metaKey;
  if (form && event.key === "Enter" && isChord) submit(form);
  else if (form && event.key === "Escape") form.id === "review" ? event.target.blur() : close(form);
  else if ($("#composer") && !isTyping(event) && !isChord && event.key.toLowerCase() === "a") {
    compose(event.key === "a" ? "step" : "whole");
  } else return;
  event.preventDefault();
});

// The server sends the whole panel anew, so the forms that are open in it are carried over.
let carried = [];
let focused = null;

on("htmx:beforeSwap", "#notes", (panel, { detail }) => {
  carried = all("form", panel).filter((form) => form !== detail.requestConfig.elt && (!form.hidden || isEdited(form)));
  focused = document.activeElement;
});

on("htmx:afterSwap", "#notes", (panel) => {
  for (const form of carried) {
    const blank = document.getElementById(form.id);
    if (blank) blank.replaceWith(form);
    else if (isEdited(form) && !form.hidden) panel.append(orphan(form));
    htmx.process(form);
  }
  if (carried.some((form) => form.contains(focused))) focused.focus();
  carried = [];
});

// Its annotation was deleted meanwhile. The text stays, to be copied.
function orphan(form) {
  form.querySelector("button.primary")?.replaceWith("Its annotation has been deleted.");
  return form;
}

function isEdited(form) {
  const isTyped = all("textarea", form).some((box) => box.value.trim() !== box.defaultValue.trim());
  return isTyped || all("[type=checkbox]", form).some((box) => box.checked !== box.defaultChecked);
}

addEventListener("beforeunload", (event) => {
  if (all("#notes form").some((form) => !form.hidden && isEdited(form))) event.preventDefault();
});

for (const type of ["viewed", "htmx:afterSettle"]) document.addEventListener(type, mark);
mark();
