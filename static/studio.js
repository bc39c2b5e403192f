// The reward editor's sliders, and its choice of what to preview, which the address holds.
import { on } from "./events.js";

const editor = () => document.getElementById("editor");
const restudy = () => document.body.dispatchEvent(new Event("restudy"));

function follow(slider) {
  const box = editor().elements[slider.dataset.slides];
  const weight = Number(box.value.replace("−", "-") || (box.placeholder = 1));
  if (!Number.isFinite(weight)) return;
  const reach = Math.max(1, Math.ceil(Math.abs(weight) * 1.25));
  Object.assign(slider, { min: weight > 0 ? 0 : -reach, max: weight < 0 ? 0 : reach });
  slider.value = weight;
}

const followAll = () => document.querySelectorAll("[data-slides]").forEach(follow);

on("input", "[data-slides]", (slider) => (slider.form.elements[slider.dataset.slides].value = slider.value));
on("input", ".part-weight [type=text]", followAll);
on("change", "[data-slides]", follow); // let go near its end, it reaches further
followAll();

let scrolled = 0;
on("htmx:beforeSwap", "#editor", () => (scrolled = document.getElementById("reward-panel").scrollTop));
document.addEventListener("htmx:afterSettle", ({ target }) => {
  if (target.id !== "editor") return;
  document.getElementById("reward-panel").scrollTop = scrolled;
  followAll();
  restudy();
});

function choose(show, page) {
  const form = editor();
  form.elements.show.value = show;
  form.elements.page.value = page;
  const names = ["runs", "split", "method", "show", ...(page > 1 ? ["page"] : [])];
  const chosen = [...new FormData(form)].filter(([name, value]) => value && names.includes(name));
  history.pushState(null, "", `?${new URLSearchParams(chosen)}`);
  restudy();
}

on("change", "[data-choice] :is(input, select)", (control) => {
  const ticked = () => editor().querySelectorAll("[name=runs]:checked");
  if (!ticked().length) control.checked = true;
  const label = ticked().length > 1 ? `${ticked().length} runs` : ticked()[0].dataset.name;
  document.querySelector("[data-runs-label]").textContent = label;
  choose(editor().elements.show.value, 1);
});

on("click", "[data-show]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const asked = new URL(link.href).searchParams;
  choose(asked.get("show"), asked.get("page") ?? 1);
  document.getElementById("groups").scrollIntoView({ block: "nearest" });
});

addEventListener("popstate", () => location.reload());

// The server shows the latest draft. After Back or a reload, this tab returns to its own.
function returnToOwnDraft() {
  const key = `drafts ${location.pathname}`;
  const ownForms = JSON.parse(sessionStorage.getItem(key)) ?? [];
  sessionStorage.setItem(key, JSON.stringify([editor().elements.form.value, ...ownForms].slice(0, 20)));
  if (performance.getEntriesByType("navigation")[0].type === "navigate") return;
  [...document.querySelectorAll("[name=take]")].find((button) => ownForms.includes(button.value))?.click();
}

addEventListener("load", returnToOwnDraft);
