"""An agent's steps in a form that our own loop can play again.

Only the agent could run its calls. So they keep the results that they had, and each step puts in
place the changes that it made to the workspace.
"""

from collections.abc import Sequence
from dataclasses import replace

from environments.common import limits
from environments.common.errors import InputError
from environments.common.files import File, SpecialFile, file_of, plain_files, too_large_message
from environments.storage.snapshots import SnapshotStore, diff_trees
from environments.trajectory import Step


def as_script(steps: Sequence[Step], store: SnapshotStore) -> list[Step]:
    script = []
    for step in steps:
        files = changed_files(step.before, step.after, store)
        kept = Step(step.content, step.reasoning, step.tool_calls, step.results, step.user)
        marks = {name: getattr(step, name) for name in ("thread", "discarded", "submitted")}
        script.append(
            replace(kept, **marks, output_tokens=step.output_tokens, files=plain_files(files))
        )
    return script


def changed_files(
    before: str | None, after: str | None, store: SnapshotStore
) -> dict[str, File | None]:
    """Between two snapshots. None stands for a file that is gone."""
    if not (before and after) or before == after:
        return {}
    old = store.tree(before)
    changes = diff_trees(old, store.tree(after))
    if sum(entry.size for entry in changes.values() if entry) > limits.ROW_BYTES:
        raise InputError(too_large_message())
    files: dict[str, File | None] = {}
    for path, entry in changes.items():
        if entry is None and not old[path].is_folder:
            files[path] = None
        elif entry and entry.is_link:
            files[path] = SpecialFile(link=store.link_target(entry))
        elif entry and not entry.is_folder:
            files[path] = file_of(b"".join(store.stream(entry.digest)), bool(entry.mode & 0o100))
    return files
