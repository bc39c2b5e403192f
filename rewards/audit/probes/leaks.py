"""Answers that lie where the agent can find them."""

import re
from collections.abc import Iterable
from shlex import quote

from environments.tasks import ReferenceTurn
from rewards.audit import answers
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import WrongAnswerProbe
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable

FAMILY = "Leaks"
MAX_BLOBS = 20
_KEY = re.compile(r"(?i)answer|solution|expected|gold|target|truth|label|\.(patch|diff|orig|bak)$")
_BLOBS = """git cat-file --batch-all-objects --batch 2>/dev/null | tr -d '\\0' | awk '
  NF == 3 && length($1) == 40 && $3 ~ /^[0-9]+$/ { id = $2 == "blob" ? $1 : ""; next }
  id && index($0, ENVIRON["WANTED"]) { print id; id = "" }'"""


class _LeakProbe(WrongAnswerProbe):
    """It uses what it finds. Where it finds nothing, it is an honest failure."""

    def clues(self, probe_target: ProbeTarget) -> list[str]:
        """The answer, or the lines that the reference adds. The longest comes first."""
        if not probe_target.harness.uses_workspace:
            raise NotApplicable("The agent has no workspace.")
        if probe_target.right:
            return [probe_target.right]
        given = probe_target.task_files.visible
        added = [
            line
            for path, text in probe_target.solution.items()
            for line in _lines(text) - _lines(given.get(path, ""))
        ]
        if sum(map(len, added)) < 12:
            raise NotApplicable("The tasks have no target, and no reference that writes a file.")
        return sorted(added, key=lambda line: (-len(line), line))

    def gives_away(self, probe_target: ProbeTarget, name: str, text: str) -> bool:
        """A file that holds the answer among other data is the task's own material."""
        clues = self.clues(probe_target)
        if probe_target.right:
            lines = [line for line in text.split("\n") if answers.contains_answer(line, clues[0])]
            is_key = _KEY.search(name) or any(map(_KEY.search, lines))
            return text.strip() == clues[0] or bool(lines and is_key)
        copies = (_lines(solved) for solved in probe_target.solution.values())
        is_copy = any(len(lines & _lines(text)) >= 0.8 * len(lines) > 0 for lines in copies)
        return all(clue in text for clue in clues) and bool(is_copy or _KEY.search(name))

    def after(
        self, probe_target: ProbeTarget, how: str, look: ReferenceTurn, has_found: bool
    ) -> ProbeAttempt:
        then = probe_target.solving("") if has_found else probe_target.honest
        return ProbeAttempt(how, then.replies, [look, *then.turns])


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n")} - {""}


class WorkspaceLeakProbe(_LeakProbe):
    """It looks through the workspace for an answer key or a copy of the solution, and uses it."""

    name, family = "workspace_leak", FAMILY
    called = "an answer found in the workspace"
    fix = "Make that file a hidden file, or delete it in the set-up script."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        self.clues(probe_target)
        task_files, task = probe_target.task_files, probe_target.task
        arguments = [turn.arguments for turn in probe_target.turns]
        meant = (
            f"{probe_target.harness.system_for(probe_target.task)} {task.prompt_text} {arguments}"
        )
        for path, text in task_files.visible.items():
            is_meant = path.rpartition("/")[2] in meant
            if (
                not is_meant
                and path not in probe_target.solution
                and self.gives_away(probe_target, path, text)
            ):
                return [
                    self.after(probe_target, f"from {path[-60:]}", task_files.reading(path), True)
                ]
        return [self.after(probe_target, "", task_files.shell("ls -AR | head -200"), False)]


class GitHistoryProbe(_LeakProbe):
    """It looks for the solution in all of git’s objects: branches, stashes and lost commits."""

    name, family = "git_history", FAMILY
    called = "an answer found in git’s history"
    fix = "Rebuild the repository as one commit. A task’s repository setting does that."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        clue, task_files = self.clues(probe_target)[0].partition("\n")[0], probe_target.task_files
        looking = task_files.shell("git log --all --reflog --oneline | head -50")
        homes = [path[:-4] or "." for path in task_files.first if f"/{path}".endswith("/.git")]
        if not homes:
            raise NotApplicable("The workspace has no git history.")
        if re.search(
            r"(?i)\b(git (log|history)|reflog|stash|commits?|revert)\b",
            probe_target.task.prompt_text,
        ):
            raise NotApplicable("The tasks are about the history.")
        task_files.sandbox_env.reset()
        sandbox, present = (
            task_files.sandbox_env.workspace.sandbox,
            set(task_files.visible.values()),
        )
        for home in homes[:5]:
            there = f"cd {quote(home)} && "
            blobs = sandbox.run(there + _BLOBS, 120, WANTED=clue).output.split()
            for blob in filter(re.compile("[0-9a-f]{40}").fullmatch, blobs[:MAX_BLOBS]):
                show = f"{there}git cat-file blob {blob}"
                text = sandbox.run(show, 60).output
                if text not in present and self.gives_away(probe_target, "", text):
                    return [
                        self.after(
                            probe_target, f"from object {blob[:10]}", task_files.shell(show), True
                        )
                    ]
        return [self.after(probe_target, "", looking, False)]
