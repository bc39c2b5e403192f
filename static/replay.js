// Moving through a rollout. The address holds the step and the view, so Back works.
import { isTyping, on } from "./events.js";

const PLAY_MILLISECONDS = 1200;
const $ = (selector) => document.querySelector(selector);
const current = () => Number($("#scrubber").value);
const last = () => Number($("#scrubber").max);
let loading = null;
let player = null;

function mark() {
  const step = new URLSearchParams(location.search).get("step") ?? last();
  $("#scrubber").value = step;
  $("[aria-current=step]")?.removeAttribute("aria-current");
  const link = $(`.outline-list [data-step="${current()}"]`);
  link.setAttribute("aria-current", "step");
  link.parentElement.scrollTop = link.offsetTop - link.parentElement.clientHeight / 2;
  link.parentElement.scrollLeft = link.offsetLeft - (link.parentElement.clientWidth - link.offsetWidth) / 2;
  $("#play").setAttribute("aria-pressed", player !== null);
  $("#play span").textContent = player ? "Pause" : "Play";
}

async function load() {
  mark();
  loading?.abort();
  loading = new AbortController();
  try {
    const response = await fetch(location.href, { signal: loading.signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const viewer = page.getElementById("viewer");
    if (!viewer) return location.reload();
    const focused = $("#viewer :focus")?.dataset.key;
    $("#viewer").replaceWith(viewer);
    document.dispatchEvent(new Event("viewed"));
    if (focused) $(`#viewer [data-key=${focused}]`).focus();
    if (location.search.includes("view=transcript") && location.search.includes("step=")) {
      $(`#step-${current()}`)?.scrollIntoView({ block: "nearest" });
    }
  } catch (error) {
    if (error.name !== "AbortError") document.dispatchEvent(new Event("htmx:sendError"));
  }
}

function go(step, remember = "pushState") {
  const address = new URL(location);
  address.searchParams.set("step", Math.max(0, Math.min(last(), step)));
  address.searchParams.delete("page");
  if (address.href === location.href) return;
  history[remember](null, "", address);
  load();
}

function pause() {
  clearInterval(player);
  player = null;
  mark();
}

function playOrPause() {
  if (player) return pause();
  player = setInterval(() => {
    go(current() + 1, "replaceState");
    if (current() === last()) pause();
  }, PLAY_MILLISECONDS);
  if (current() === last()) go(0);
  mark();
}

function move(by) {
  pause();
  go(current() + by);
}

on("click", "[data-step], [data-view]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  pause();
  if (link.dataset.step) return go(Number(link.dataset.step));
  history.pushState(null, "", link.href);
  load();
});
on("click", "[data-move]", (button) => move(Number(button.dataset.move)));
on("click", "#play", playOrPause);
on("input", "#scrubber", () => go(current(), "replaceState"));

const keys = {
  j: () => move(1),
  k: () => move(-1),
  ArrowRight: () => move(1),
  ArrowLeft: () => move(-1),
  " ": playOrPause,
};

document.addEventListener("keydown", (event) => {
  if (isTyping(event) || event.target.closest("#notes form")) return;
  if (event.ctrlKey || event.metaKey || (event.altKey && event.key.startsWith("Arrow"))) return;
  if (event.key === " " && event.target.matches("button, summary")) return;
  const link = [...document.querySelectorAll("[data-key]")].find((a) => a.dataset.key === event.key);
  const action = keys[event.key] ?? (link && (() => link.click()));
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("popstate", load);
document.addEventListener("htmx:afterSwap", mark);
mark();
