// Code editors. Ace is fetched only by pages that have one, and edits the form's own textarea.

const home = new URL("django_ace/ace/", import.meta.url).href;
let loading = null;

function script(name) {
  return new Promise((onload, onerror) => {
    const src = `${home}${name}.js`;
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
}

export async function openEditor(holder, label, readOnly) {
  await (loading ??= script("ace").then(() => script("ext-modelist")));
  ace.config.set("basePath", home);
  return ace.edit(holder, {
    readOnly,
    minLines: 3,
    maxLines: 28,
    wrap: true,
    useWorker: false,
    showPrintMargin: false,
    showFoldWidgets: false,
    highlightActiveLine: false,
    enableKeyboardAccessibility: true, // Escape leaves it, since Tab indents
    textInputAriaLabel: label,
  });
}

export const modeOf = (path) => ace.require("ace/ext/modelist").getModeForPath(path).mode;

async function enhance(box) {
  const holder = Object.assign(document.createElement("div"), { className: "code-editor" });
  const language = box.dataset.code;
  delete box.dataset.code;
  const label = box.labels[0]?.textContent ?? box.getAttribute("aria-label");
  const editor = await openEditor(holder, label, box.matches(":disabled"));
  const hadFocus = document.activeElement === box;
  holder.classList.toggle("invalid", box.hasAttribute("aria-invalid"));
  box.after(holder);
  box.hidden = true;
  box.labels[0]?.addEventListener("click", () => editor.focus());
  editor.session.setValue(box.value);
  editor.session.setMode(`ace/mode/${language}`);
  editor.on("change", () => {
    box.value = editor.getValue();
    box.dispatchEvent(new Event("input"));
  });
  box.closest("details")?.addEventListener("toggle", () => editor.resize(true));
  if (hadFocus) editor.focus();
}

const enhanceAll = () => document.querySelectorAll("textarea[data-code]").forEach(enhance);
enhanceAll();
document.addEventListener("htmx:afterSettle", enhanceAll);
