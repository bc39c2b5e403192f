// Ctrl-K or ⌘K opens a list of places, which the server narrows as one types.
import { on } from "./events.js";

const palette = document.getElementById("palette");
const box = palette?.querySelector("input");
const list = document.getElementById("palette-entries");
const chosen = () => list.querySelector("[aria-selected=true]");

let shownFor = null; // the text that the list answers
let loading = null;

function choose(entry) {
  if (!entry) return;
  chosen()?.removeAttribute("aria-selected");
  entry.setAttribute("aria-selected", "true");
  box.setAttribute("aria-activedescendant", entry.id);
  entry.scrollIntoView({ block: "nearest" });
}

// One request at a time, until the list answers what the box holds.
async function catchUp() {
  while (shownFor !== box.value) {
    const text = box.value;
    const answer = await fetch(`${box.dataset.url}&${new URLSearchParams({ q: text })}`).catch(() => null);
    if (answer?.ok && !answer.redirected) list.innerHTML = await answer.text();
    else list.textContent = "The server did not answer, or you are signed out.";
    shownFor = text;
    choose(list.firstElementChild);
  }
}

const load = () => (loading ??= catchUp().finally(() => (loading = null)));

function open() {
  box.value = "";
  shownFor = null;
  palette.showModal();
  load();
}

on("click", "[data-opens-palette]", open);
on("input", "#palette input", load);
on("click", "#palette", (_, { target }) => target === palette && palette.close());

on("keydown", "#palette", async (_, event) => {
  event.stopPropagation(); // or the page behind it would act on its own keys
  if (!["ArrowDown", "ArrowUp", "Enter", "Escape"].includes(event.key) || event.isComposing) return;
  event.preventDefault();
  if (event.key === "ArrowDown") choose(chosen()?.nextElementSibling ?? list.firstElementChild);
  if (event.key === "ArrowUp") choose(chosen()?.previousElementSibling ?? list.lastElementChild);
  if (event.key === "Escape") palette.close();
  if (event.key === "Enter") {
    await load();
    chosen()?.click();
  }
});

on("click", "#palette a", () => palette.close());

on("keydown", "body", (_, event) => {
  if (!palette || event.key?.toLowerCase() !== "k" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  palette.open ? palette.close() : open();
});
