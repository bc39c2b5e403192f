"""Writing pulled code to the files that the folder keeps it in."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from environments.common.errors import Location
from environments.common.files import File, SpecialFile, content_of, parent_folders
from environments.formats import code_files
from environments.formats.code_files import Settings
from rewards.folder import MANIFEST, code_settings
from rewards.sync.file_writer import FileWriter

_CODE = ("source", "file", "include", "setup", "command")


@dataclass
class _CodeInFolder:
    """A config's code before the pull."""

    label: Location
    code: Settings  # with the files' contents
    written: Settings  # as environment.yaml has it, with paths
    files: dict[str, File]  # by their path in the environment's folder
    is_kept: bool = False  # a config has this code after the pull too

    @property
    def prefix(self) -> str:
        return code_files.as_prefix(str(self.written.get("folder", "")))


class CodeWriter:
    """A file is replaced only if a config read it before, and no other config still needs it."""

    def __init__(self, writer: FileWriter, old: Settings, as_written: Any) -> None:
        """`old` is the manifest as plain data. Here its code is replaced with what the YAML has."""
        self.writer = writer
        self.known: list[_CodeInFolder] = []
        self.claimed: dict[str, File] = {}
        typed = dict(code_settings(as_written))
        for location, settings in code_settings(old):
            code = _code_of(settings)
            given = typed.get(location, code)
            written = {key: given[key] for key in (*_CODE, "folder") if key in given}
            known = _CodeInFolder(_label(old, location), code, written, {})
            known.files = {known.prefix + p: f for p, f in _files_read(code, written).items()}
            self.known.append(known)
            _replace_code(settings, written)
        self.owned = {path for known in self.known for path in known.files}

    def write(self, new: Settings) -> None:
        """Write the code in the manifest `new`, and put paths in its place."""
        changed = []
        for location, settings in code_settings(new):
            label, code = _label(new, location), _code_of(settings)
            nearest = sorted(self.known, key=lambda known: known.label != label)
            if same := next((known for known in nearest if known.code == code), None):
                self.claimed |= same.files
                same.is_kept = True
                _replace_code(settings, deepcopy(same.written))
            else:
                file = code.get("file")
                alike = (
                    k for k in nearest if k.label == label or (file and k.code.get("file") == file)
                )
                changed.append((settings, code, next(alike, None)))
        prefixes = [self._place(code, known) for _, code, known in changed]
        for (_, _, known), prefix in zip(changed, prefixes, strict=True):
            if known and prefix == known.prefix:  # files that were deleted from this config
                included = {prefix + path for path in known.code.get("include", {})}
                for path in included & known.files.keys() - self.claimed.keys():
                    self.writer.remove(path)
        for (settings, code, known), prefix in zip(changed, prefixes, strict=True):
            if prefix is not None:
                _replace_code(settings, self._with_paths(code, known, prefix))

    def _place(self, code: Settings, known: _CodeInFolder | None) -> str | None:
        """Write its files, and return the folder that they are in. None: they stay in the YAML."""
        files = _files_read(code, _intended(code, known))
        prefix = known.prefix if known else ""
        if not all(self._may_be_file(prefix + path, file) for path, file in files.items()):
            return None
        prefixes = [prefix, *(f"code-{number}/" for number in range(2, 100))]
        for prefix in prefixes:
            if all(self._has_room(prefix + path, file) for path, file in files.items()):
                break
        else:
            return None
        before = {path: file for each in self.known for path, file in each.files.items()}
        for name, file in files.items():
            self.claimed[path := prefix + name] = file
            if before.get(path) != file:
                executable = (
                    getattr(file, "executable", False) if name in code.get("include", {}) else None
                )
                self.writer.write(path, content_of(file), executable=executable)
        return prefix

    def _may_be_file(self, path: str, file: File) -> bool:
        """Git, editors and CI run what is in .git, .vscode or .github, so none is written."""
        is_hidden = any(part.startswith(".") for part in path.split("/"))
        is_link = isinstance(file, SpecialFile) and file.link
        return not is_link and (path in self.owned or not is_hidden)

    def _has_room(self, path: str, file: File) -> bool:
        if path in self.claimed:
            return self.claimed[path] == file
        if MANIFEST in (path, *parent_folders(path)) or self._is_in_a_kept_folder(path):
            return False
        if path in self.owned or self.writer.is_free(path):
            return True
        present = self.writer.folder / path
        is_file = self.writer.is_inside(path) and present.is_file()
        return is_file and present.read_bytes() == content_of(file)

    def _is_in_a_kept_folder(self, path: str) -> bool:
        """A new file there would also become part of a config that has not changed."""
        return path not in self.owned and any(
            path.startswith(known.prefix + code_files.as_prefix(name))
            for known in self.known
            if known.is_kept
            for name in _names(known.written.get("include"))
        )

    def _with_paths(self, code: Settings, known: _CodeInFolder | None, prefix: str) -> Settings:
        written = _intended(code, known)
        if prefix:
            written["folder"] = (
                known.written["folder"] if known and prefix == known.prefix else prefix[:-1]
            )
        if known and "command" in code and known.code.get("command") == code["command"]:
            written["command"] = known.written["command"]
        folder = self.writer.folder / prefix
        if code_files.files_in_command(folder, code.get("command")):
            written.setdefault("include", [])
        if written.get("include") and isinstance(written["include"], list):
            typed = _names(known.written.get("include")) if known else []
            written["include"] = code_files.names_for(
                folder, list(code["include"]), str(code.get("file")), typed
            )
        return written


def _intended(code: Settings, known: _CodeInFolder | None) -> Settings:
    """How to write it: what stood in the YAML stays there, and new files become files."""
    written, before = dict(code), known.written if known else {}
    source = code.get("source", "")
    was_inline = "source" in before and "file" in before
    if "file" in code and not was_inline and "\r" not in source and source[:1] != "\ufeff":
        del written["source"]
    if "include" in code and not isinstance(before.get("include"), dict):
        written["include"] = list(code["include"])
    if known and "setup" in code and before.get("setup") != known.code.get("setup"):
        written["setup"] = before["setup"]  # the name of a script
    return written


def _files_read(code: Settings, written: Settings) -> dict[str, File]:
    """Those that `code` comes from, if the YAML has `written`."""
    files: dict[str, File] = {}
    if "source" in code and "source" not in written:
        files[code["file"]] = code["source"]
    if code.get("setup") and code["setup"] != written.get("setup"):
        files[code_files.as_prefix(written["setup"].strip())[:-1]] = code["setup"]
    if not isinstance(written.get("include"), dict):
        files |= code_files.as_files(code.get("include", {}))
    return files


def _names(include: Any) -> list[str]:
    if not include or isinstance(include, dict):
        return []
    return list(map(str, include if isinstance(include, list) else [include]))


def _code_of(settings: Settings) -> Settings:
    return {key: settings[key] for key in _CODE if key in settings}


def _replace_code(settings: Settings, written: Settings) -> None:
    for key in set(_CODE) - written.keys():
        settings.pop(key, None)
    settings.update(written)


def _label(manifest: Any, location: Location) -> Location:
    """Its location, with names in place of positions where there are names."""
    label = []
    for key in location:
        manifest = manifest[key]
        label.append(manifest.get("name", key) if isinstance(key, int) else key)
    return tuple(label)
