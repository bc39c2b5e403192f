// The file tree. Its files travel as JSON in one hidden field, so their bytes stay as they are.

import { modeOf, openEditor } from "./code.js";

const trees = new Map(); // by the name of their field

const textOf = (file) => (typeof file === "string" ? file : file?.text);
const filesIn = (field) => new Map(Object.entries(JSON.parse(field?.value || "{}")));

function about(file) {
  if (file === null) return "The reference deletes this file.";
  if (typeof file === "string") return "";
  if (file.link) return `A link to ${file.link}`;
  return file.base64 === undefined ? "" : "A binary file.";
}

const listed = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

// Puts each file beside any other that has its path. Gives the pairs of paths that clashed.
function addBeside(files, added) {
  const clashes = [];
  for (const [path, file] of added) {
    const isFree = !files.get(path) || JSON.stringify(files.get(path)) === JSON.stringify(file);
    let place = path;
    for (let n = 2; !isFree && (files.has(place) || added.some(([other]) => other === place)); n++) {
      place = path.replace(/(?<=[^/])(\.[^./]*)?$/, `_${n}$1`);
    }
    files.set(place, file);
    if (place !== path) clashes.push([path, place]);
  }
  return clashes;
}

// The one folder that holds all these files, if there is one.
function topFolder(added) {
  const folder = added[0][0].match(/^[^/]+\//)?.[0];
  return folder && added.every(([path]) => path.startsWith(folder)) ? folder : null;
}

class FileTree {
  constructor(root) {
    this.url = root.dataset.files;
    delete root.dataset.files;
    this.$ = (selector) => root.querySelector(selector);
    this.field = this.$("[type=hidden]");
    this.files = filesIn(this.field);
    trees.set(this.field.name, this);
    this.$("[data-new]").onclick = () => this.add();
    this.$("[data-delete]").onclick = () => this.remove();
    this.$("[type=file]").onchange = ({ target }) => this.upload(target);
    this.$("[data-path]").onchange = ({ target }) => this.rename(target.value.trim());
    this.$("[data-path]").onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      this.editor.focus();
    };
    this.label = `${root.getAttribute("aria-label")}: content`;
    this.show(this.paths().find((path) => !path.endsWith("__init__.py")) ?? this.paths()[0]);
  }

  paths() {
    return [...this.files.keys()].sort();
  }

  // An offer was made for the files as they were, so any change ends it.
  store() {
    this.$("[data-offers]").replaceChildren();
    this.field.value = JSON.stringify(Object.fromEntries(this.files));
    this.field.dispatchEvent(new Event("input"));
  }

  say(message = "") {
    this.$("[role=status]").textContent = message;
  }

  offer(text, label, act) {
    const note = Object.assign(document.createElement("p"), { className: "notice accent small" });
    const button = Object.assign(document.createElement("button"), { type: "button", className: "small" });
    button.textContent = label;
    button.onclick = act;
    note.append(Object.assign(document.createElement("span"), { textContent: text }), button);
    this.$("[data-offers]").append(note);
  }

  setFiles(files, shown) {
    this.files = files;
    this.say();
    this.store();
    this.show(files.has(shown) ? shown : this.paths()[0]);
  }

  draw() {
    let open = [];
    const rows = this.paths().flatMap((path) => {
      const names = path.split("/");
      const row = (tag, text, depth) => {
        const made = Object.assign(document.createElement(tag), { textContent: text });
        made.style.paddingLeft = `${8 + 12 * depth}px`;
        return made;
      };
      const folders = names.slice(0, -1);
      const first = folders.findIndex((name, depth) => open[depth] !== name);
      open = folders;
      const link = Object.assign(row("a", names.at(-1), folders.length), { href: "#", title: path });
      if (path === this.path) link.setAttribute("aria-current", "true");
      link.onclick = (event) => {
        event.preventDefault();
        this.show(path).then(() => this.$("[aria-current]").focus());
      };
      const fresh = first < 0 ? [] : folders.slice(first);
      return [...fresh.map((name, n) => row("span", `${name}/`, first + n)), link];
    });
    this.$(".tree").replaceChildren(...rows);
  }

  async show(path) {
    this.path = path;
    this.$(".file-panes").hidden = path === undefined;
    if (path === undefined) return;
    this.draw();
    this.$("[data-path]").value = path;
    const holder = this.$(".code-editor");
    this.editor = await (this.opening ??= openEditor(holder, this.label, this.field.matches(":disabled")));
    if (path !== this.path) return;
    const file = this.files.get(path);
    holder.hidden = textOf(file) === undefined;
    this.$("[data-about]").textContent = about(file);
    const session = ace.createEditSession(textOf(file) ?? "");
    session.setOptions({ useWorker: false, wrap: true });
    session.setMode(modeOf(path)); // only now, or the mode would start a worker, which our policy forbids
    session.on("change", () => {
      const text = session.getValue();
      this.files.set(path, file.executable ? { ...file, text } : text);
      this.store();
    });
    this.editor.setSession(session);
  }

  add() {
    let path = "new_file.py";
    for (let n = 2; this.files.has(path); n++) path = `new_file_${n}.py`;
    this.files.set(path, "");
    this.store();
    this.show(path);
    this.$("[data-path]").select();
    this.$("[data-path]").focus();
  }

  // An empty reference file that is named after a starting file begins as a copy of it.
  rename(path) {
    if (!path || this.files.has(path)) {
      this.$("[data-path]").value = this.path;
      return this.say(path && path !== this.path ? `There is a ${path} already.` : "");
    }
    const file = this.files.get(this.path);
    const isCopy = file === "" && this.field.name === "reference.files";
    const starting = isCopy ? filesIn(this.field.form.elements.files).get(path) : undefined;
    this.files.delete(this.path);
    this.files.set(path, starting ?? file);
    this.say();
    this.store();
    this.show(path);
  }

  remove() {
    const [path, before] = [this.path, new Map(this.files)];
    const place = this.paths().indexOf(path);
    this.files.delete(path);
    this.setFiles(this.files, this.paths()[Math.min(place, this.files.size - 1)]);
    this.offer(`${path} is deleted.`, "Undo", () => this.setFiles(before, path));
  }

  // `uploads` has a list of paths and files for each file or zip that was chosen.
  receive(uploads) {
    const [before, files] = [this.files, new Map(this.files)];
    const clashes = uploads.flatMap((added) => addBeside(files, added));
    this.setFiles(files, clashes[0]?.[1] ?? uploads[0][0][0]);
    if (clashes.length) {
      const [taken, given] = [0, 1].map((side) => listed(clashes.map((pair) => pair[side])));
      this.offer(`You had ${taken} already, so the upload is kept as ${given}.`, "Replace instead", () =>
        this.setFiles(new Map([...before, ...uploads.flat()]), clashes[0][0]),
      );
    }
    const folder = uploads.length === 1 && topFolder(uploads[0]);
    if (folder) {
      this.offer(`The zip’s files are in the folder ${folder.slice(0, -1)}.`, "Take them out of it", () => {
        this.files = before;
        this.receive([uploads[0].map(([path, file]) => [path.slice(folder.length), file])]);
      });
    }
  }

  async upload(picker) {
    const body = new FormData();
    body.set("csrfmiddlewaretoken", picker.form.elements.csrfmiddlewaretoken.value);
    for (const file of picker.files) body.append("files", file);
    picker.value = "";
    const failed = { error: "The files could not be sent." };
    const answer = await fetch(this.url, { method: "POST", body }).then((r) => r.json()).catch(() => failed);
    // The form may have been redrawn meanwhile, with another tree in place of this one.
    const tree = trees.get(this.field.name);
    if (answer.error) tree.say(answer.error);
    else if (answer.uploads.length) tree.receive(answer.uploads.map(Object.entries));
  }
}

const enhanceAll = () => document.querySelectorAll("[data-files]").forEach((root) => new FileTree(root));
enhanceAll();
document.addEventListener("htmx:afterSwap", enhanceAll);
