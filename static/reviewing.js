// Working a queue from the keyboard. A control names its own key.
import { isTyping, on } from "./events.js";

const steps = [...document.querySelectorAll("[data-of-step]")].filter((step) => step.offsetHeight);
const current = () => document.querySelector("[aria-current=step]");

function show(step, scrolls = true) {
  if (!step) return;
  current()?.removeAttribute("aria-current");
  step.setAttribute("aria-current", "step");
  if (scrolls) step.scrollIntoView({ block: step.offsetHeight > innerHeight / 2 ? "start" : "center" });
}

const numbered = (number) => steps.find((step) => step.dataset.ofStep === number);
const move = (by) => show(steps[steps.indexOf(current()) + by]);

on("click", "[data-of-step]", (step) => show(step, false));
on("click", ".side [data-step]", (link, event) => {
  event.preventDefault();
  show(numbered(link.dataset.step));
});

const keys = {
  j: () => move(1),
  k: () => move(-1),
  l: () => document.querySelector("#review [data-label-search]")?.focus(),
};

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("#notes form") || (event.key === "Enter" && event.target.matches("a, button, summary"))) return;
  const control = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === event.key);
  const press = control && !event.repeat && (() => (control.matches("textarea") ? control.focus() : control.click()));
  const action = keys[event.key] ?? press;
  if (!action) return;
  event.preventDefault();
  action();
});

show(numbered(document.querySelector("[data-testid=suggestion] [data-on-step]")?.dataset.onStep));
