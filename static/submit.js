// Sending forms: each showing of a page has an id, by which the server knows a form that comes twice.
import { on } from "./events.js";

let submissionId;

function renew() {
  submissionId = crypto.getRandomValues(new Uint32Array(4)).join("-");
}

renew();
addEventListener("pageshow", ({ persisted }) => persisted && renew()); // after Back, sending is meant

// Signing in, as in another tab, makes the token that the page came with worthless.
const csrfToken = () => document.cookie.match(/(?:^|; )rewardlab_csrf=(\w+)/)?.[1];

on("formdata", "form[method=post]", (_, { formData }) => {
  formData.set("submission_id", submissionId);
  if (csrfToken()) formData.set("csrfmiddlewaretoken", csrfToken());
});

const isByPerson = (event) => ["click", "submit"].includes(event?.type);

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb !== "post") return;
  detail.formData.delete("submission_id");
  if (isByPerson(detail.triggeringEvent)) detail.formData.set("submission_id", submissionId);
  if (!csrfToken()) return;
  detail.formData.delete("csrfmiddlewaretoken");
  detail.headers["X-CSRFToken"] = csrfToken();
});

// Once an answer has been shown, the same click is a new action. One that was lost may be sent again.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if ([200, 503].includes(detail.xhr.status) && isByPerson(detail.requestConfig.triggeringEvent)) renew();
});

// The second click of a double click may land on the button that has taken the first one's place.
on("click", "form[method=post] button:not([type=button]), button[hx-post]", (_, event) => {
  if (event.detail < 2) return;
  event.preventDefault();
  event.stopImmediatePropagation();
});
