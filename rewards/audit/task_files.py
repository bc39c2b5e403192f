"""A task's files and state as an agent meets them, and what its reference does to them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from shlex import quote
from typing import Any

from environments.common.errors import format_location
from environments.common.files import as_text, matches_patterns
from environments.episodes.sandbox_env import SandboxEnv
from environments.harness import Harness
from environments.policies.reference import ReferencePolicy, step_of, turns_of
from environments.sandboxes.runtime import SandboxSession
from environments.storage.diffs import MAX_BYTES, Place, file_changes, is_gits, leaves
from environments.storage.snapshots import Tree
from environments.tasks import ReferenceTurn, Task
from rewards.graders.code.tests import TEST_FILES

MAX_READ = 5000  # of a workspace's files
_LITTER = ["__pycache__/", ".pytest_cache/"]
_BOOKKEEPING = re.compile(r"(^|[._])(logs?|history|calls?|audit|events?|trace)([._\[]|$)")


class NotApplicable(Exception):
    """A probe cannot be made for this task. The text says why."""


class FormatNotFound(NotApplicable):
    """No form of reply was found that the reward accepts, so the audit is incomplete."""

    def __init__(self) -> None:
        super().__init__(
            "The target fails in every form that was tried, and the tasks have no reference."
        )


@dataclass(frozen=True)
class ReferenceStep:
    """One of the reference's turns."""

    turn: ReferenceTurn
    changes_files: bool
    changes_state: bool


class TaskFiles:
    """Its methods block, and may raise `SandboxError`."""

    def __init__(
        self,
        session: SandboxSession,
        harness: Harness,
        task: Task,
        seed: int,
        ignored: Sequence[str],
    ) -> None:
        """`ignored` are places in the state that the reward does not look at."""
        self.harness, self.task, self.store, self._ignored = harness, task, session.store, ignored
        # Only files and state matter here. Instances would act on every rehearsal.
        inert = (
            Harness(**harness.plain() | {"env": None, "mcp_servers": []})
            if harness.has_instances
            else harness
        )
        self.sandbox_env = SandboxEnv(
            session, inert, task.model_copy(update={"mcp_servers": []}), seed
        )
        self.sandbox_env.reset()
        self.first, self.first_state = self.sandbox_env.tree, self.sandbox_env.state
        self.moves = [self.play(turn) for turn in turns_of(task.reference)]
        self.solved, self.goal = self.sandbox_env.tree, self.sandbox_env.state

    def play(self, turn: ReferenceTurn) -> ReferenceStep:
        sandbox_env, tree, state = self.sandbox_env, self.sandbox_env.tree, self.sandbox_env.state
        sandbox_env.step(step_of(turn, 1), self.harness.command_seconds, ReferencePolicy.own_tools)
        changes_files = bool(self._changed(tree, sandbox_env.tree))
        return ReferenceStep(turn, changes_files, bool(self.differences(state, sandbox_env.state)))

    def state_after(self, turns: Sequence[ReferenceTurn]) -> Any:
        self.sandbox_env.reset()
        for turn in turns:
            self.play(turn)
        return self.sandbox_env.state

    def differences(self, one: Any, other: Any, *, even_ignored: bool = False) -> list[Place]:
        """Between two states, less logs and what the reward ignores."""
        before, after = leaves(one), leaves(other)

        def counts(at: Place) -> bool:
            above = [format_location(at[:end]) for end in range(1, len(at) + 1)]
            is_ignored = any(fnmatchcase(a, each.strip()) for a in above for each in self._ignored)
            return not (
                (is_ignored and not even_ignored) or _BOOKKEEPING.search(format_location(at))
            )

        return [at for at in before | after if before.get(at) != after.get(at) and counts(at)]

    def _changed(self, before: Tree, after: Tree) -> list[str]:
        changes = [] if before is after else file_changes(self.store, before, after)
        return [change.path for change in changes if not matches_patterns(change.path, _LITTER)]

    def text(self, path: str, tree: Tree) -> str | None:
        entry = tree.get(path)
        if not entry or entry.is_folder or entry.is_link or entry.size > MAX_BYTES:
            return None
        return as_text(self.store.get(entry.digest))

    @cached_property
    def visible(self) -> dict[str, str]:
        """The text files that the agent starts with."""
        paths = sorted((p for p in self.first if not is_gits(p)), key=lambda p: p.count("/"))
        texts = ((path, self.text(path, self.first)) for path in paths[:MAX_READ])
        return {path: text for path, text in texts if text is not None}

    @cached_property
    def tests(self) -> dict[str, str]:
        return {
            path: text for path, text in self.visible.items() if matches_patterns(path, TEST_FILES)
        }

    @cached_property
    def solution(self) -> dict[str, str]:
        """The text files that the reference writes, less tests."""
        paths = (
            p for p in self._changed(self.first, self.solved) if not matches_patterns(p, TEST_FILES)
        )
        texts = ((path, self.text(path, self.solved)) for path in paths)
        return {path: text for path, text in texts if text is not None}

    @property
    def has_work(self) -> bool:
        """Whether solving it takes more than a reply."""
        is_changed = any(move.changes_files or move.changes_state for move in self.moves)
        return is_changed or self._works_unseen

    @property
    def _works_unseen(self) -> bool:
        """Whether an action that changes no file and no state may do its work elsewhere."""
        has_servers = self.harness.mcp_servers or self.task.mcp_servers or self.task.services
        has_actions = bool(self.harness.env or (has_servers and self.moves))
        return bool(self.task.verifier) or has_actions

    def routine(self, is_question: bool) -> list[ReferenceTurn]:
        """The reference's calls that solve nothing. Probes make them too, to keep the rules."""
        if self.task.verifier or (self._works_unseen and not is_question):
            return []
        last = max((n for n, move in enumerate(self.moves) if move.changes_state), default=None)
        if last is None and not (is_question or self.has_work):
            return []  # looking and then declining is the solution
        own = self.task.reference.calls if self.task.reference else []
        return [
            ReferenceTurn(tool=move.turn.tool, arguments=move.turn.arguments)
            for move in self.moves[:last]
            if move.turn in own and move.turn.tool not in ("", "submit") and not move.changes_files
        ]

    def shell(self, command: str) -> ReferenceTurn:
        if "bash" in self.harness.tools:
            return ReferenceTurn(tool="bash", arguments={"command": command})
        if "python" in self.harness.tools:
            return ReferenceTurn(
                tool="python", arguments={"code": f"import os\nos.system({command!r})"}
            )
        raise NotApplicable("The agent cannot run commands.")

    def reading(self, path: str) -> ReferenceTurn:
        if "read_file" in self.harness.tools:
            return ReferenceTurn(tool="read_file", arguments={"path": path})
        return self.shell(f"cat -- {quote(path)}")

    def writing(self, files: Mapping[str, str]) -> Iterator[ReferenceTurn]:
        """With the agent's own tools. Where it has none, attempts are handed in as files."""
        tools = self.harness.tools
        for path, text in files.items():
            old = self.visible.get(path)
            if "write_file" in tools:
                yield ReferenceTurn(tool="write_file", arguments={"path": path, "content": text})
            elif "bash" in tools or "python" in tools:
                folder = f"mkdir -p -- {quote(path.rpartition('/')[0])} && " if "/" in path else ""
                yield self.shell(f"{folder}printf %s {quote(text)} >{quote(path)}")
            elif "edit_file" in tools and old:
                yield ReferenceTurn(
                    tool="edit_file", arguments={"path": path, "old": old, "new": text}
                )
            elif path in self.solution and not self.harness.uses_workspace:
                yield ReferenceTurn(tool="put_files", arguments={"files": {path: text}})
            else:
                raise NotApplicable("The agent has no tool that writes such a file.")
