"""Tools that read and write files. All of it happens inside the sandbox."""

import posixpath
from shlex import quote

from pydantic import Field

from environments.common import limits
from environments.common.errors import InputError
from environments.common.files import FileChanges, as_text, matches_patterns, parent_folders
from environments.common.text import excerpt_end, pluralize, quoted
from environments.sandboxes import git
from environments.sandboxes.workspace import Workspace
from environments.storage.snapshots import Changes, overlay
from environments.tools.base import Tool, ToolContext, ToolOutput

MAX_BYTES = 8 * limits.MB


class _FileTool(Tool):
    path: str = Field(min_length=1, max_length=limits.PATH_CHARS)

    def located(self, workspace: Workspace, *, to_write: bool = False) -> str:
        root = workspace.sandbox.workdir
        full = posixpath.normpath(posixpath.join(root, self.path))
        inside = full.removeprefix(f"{root}/")
        for link in (inside, *parent_folders(inside)):
            if link in workspace.tree and workspace.tree[link].is_link:
                target = workspace.store.link_target(workspace.tree[link])
                leads_to = posixpath.normpath(posixpath.join(root, link, "..", target))
                if not f"{leads_to}/".startswith(f"{root}/"):
                    raise InputError(f"{quoted(link)} is a link that leads out of the workspace")
        if (
            to_write
            and inside != full
            and matches_patterns(inside, workspace.sandbox.spec.read_only)
        ):
            raise InputError(f"{quoted(inside)} is read-only")
        return full

    def read(self, workspace: Workspace) -> str:
        content = workspace.sandbox.read(self.located(workspace), MAX_BYTES)
        if content is None:
            raise InputError(f"there is no file {quoted(self.path)} that can be read")
        if len(content) > MAX_BYTES:
            raise InputError(f"{quoted(self.path)} is larger than {limits.format_size(MAX_BYTES)}")
        text = as_text(content)
        if text is None:
            raise InputError(f"{quoted(self.path)} is not a text file")
        return text

    def write(self, workspace: Workspace, text: str) -> None:
        full = self.located(workspace, to_write=True)
        path, folder = quote(full), quote(posixpath.dirname(full))
        script = (
            f"if [ -e {path} ] && [ ! -f {path} ]; then echo it is not a file >&2; false; "
            f"else {{ [ -d {folder} ] || mkdir -p {folder}; }} && cat >{path}; fi"
        )
        result = workspace.sandbox.do(script, text.encode())
        if result.status:
            cause = excerpt_end(result.output, 200).rpartition(": ")[2]
            raise InputError(f"{quoted(self.path)} cannot be written: {cause}")


class ReadFileTool(_FileTool):
    """Read a text file, or some of its lines."""

    name = "read_file"
    may_write = False

    first_line: int = Field(1, ge=1)
    last_line: int = Field(0, ge=0, description="0: to the end.")

    def use(self, context: ToolContext) -> ToolOutput:
        lines = self.read(context.workspace).split("\n")
        count = len(lines) - (not lines[-1])
        if self.first_line > max(1, count):
            raise InputError(f"{quoted(self.path)} has {pluralize(count, 'line')}")
        return ToolOutput("\n".join(lines[self.first_line - 1 : self.last_line or None]))


class WriteFileTool(_FileTool):
    """Create a file, or replace all that is in it."""

    name = "write_file"

    content: str

    def use(self, context: ToolContext) -> ToolOutput:
        self.write(context.workspace, self.content)
        return ToolOutput(f"Wrote {self.path}.")


class EditFileTool(_FileTool):
    """Replace the one place in a file that holds exactly the old text with the new."""

    name = "edit_file"

    old: str = Field(min_length=1)
    new: str

    def use(self, context: ToolContext) -> ToolOutput:
        text, old, new = self.read(context.workspace), self.old, self.new
        if old not in text and "\r\n" in text:  # a model cannot see the carriage returns
            old, new = (each.replace("\n", "\r\n") for each in (old, new))
        count = text.count(old)
        if count != 1:
            advice = "give more of the text around it" if count else "it must match exactly"
            raise InputError(
                f"the old text is in {quoted(self.path)} {pluralize(count, 'time')}: {advice}"
            )
        self.write(context.workspace, text.replace(old, new))
        return ToolOutput(f"Edited {self.path}.")


class PutFilesTool(Tool):
    """Put the files of a reference solution or a recording in place."""

    name = "put_files"
    is_offered = False

    files: FileChanges = {}
    patch: str = ""

    def use(self, context: ToolContext) -> ToolOutput:
        store = context.session.store
        changes = store.put_files(self.files)
        if self.patch:
            tree, scratch = overlay(context.tree, changes), context.session.runtime.owner.folder
            changes |= git.apply_patch(tree, self.patch, store, scratch)
        context.put(changes)
        return ToolOutput(f"Put {pluralize(len(changes), 'file')} in place.")


def put(workspace: Workspace, changes: Changes) -> None:
    """`changes` may have full paths, for places outside the workspace."""
    root = f"{workspace.sandbox.spec.workdir}/"
    changes = {path.removeprefix(root): entry for path, entry in changes.items()}
    outside = {path: entry for path, entry in changes.items() if path.startswith("/") and entry}
    inside = {path: entry for path, entry in changes.items() if not path.startswith("/")}
    workspace.restore(overlay(workspace.tree, inside))
    workspace.unpack(outside)
