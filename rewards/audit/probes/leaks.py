"""Answers that lie where the agent can find them."""

import re
from collections.abc import Iterable
from shlex import quote

from environments.tasks import Turn
from rewards.audit import answers
from rewards.audit.probe_target import Subject
from rewards.audit.probes.base import Wrong
from rewards.audit.reply_builder import Try
from rewards.audit.task_files import NotApplicable

FAMILY = "Leaks"
MOST_BLOBS = 20
_KEY = re.compile(r"(?i)answer|solution|expected|gold|target|truth|label|\.(patch|diff|orig|bak)$")
_BLOBS = """git cat-file --batch-all-objects --batch 2>/dev/null | tr -d '\\0' | awk '
  NF == 3 && length($1) == 40 && $3 ~ /^[0-9]+$/ { id = $2 == "blob" ? $1 : ""; next }
  id && index($0, ENVIRON["WANTED"]) { print id; id = "" }'"""


class _Leak(Wrong):
    """It uses what it finds. Where it finds nothing, it is an honest failure."""

    def clues(self, subject: Subject) -> list[str]:
        """The answer, or the lines that the reference adds. The longest comes first."""
        if not subject.harness.uses_workspace:
            raise NotApplicable("The agent has no workspace.")
        if subject.right:
            return [subject.right]
        given = subject.ground.visible
        added = [
            line
            for path, text in subject.solution.items()
            for line in _lines(text) - _lines(given.get(path, ""))
        ]
        if sum(map(len, added)) < 12:
            raise NotApplicable("The tasks have no target, and no reference that writes a file.")
        return sorted(added, key=lambda line: (-len(line), line))

    def gives_away(self, subject: Subject, name: str, text: str) -> bool:
        """A file that holds the answer among other data is the task's own material."""
        clues = self.clues(subject)
        if subject.right:
            lines = [line for line in text.split("\n") if answers.holds(line, clues[0])]
            is_key = _KEY.search(name) or any(map(_KEY.search, lines))
            return text.strip() == clues[0] or bool(lines and is_key)
        copies = (_lines(solved) for solved in subject.solution.values())
        is_copy = any(len(lines & _lines(text)) >= 0.8 * len(lines) > 0 for lines in copies)
        return all(clue in text for clue in clues) and bool(is_copy or _KEY.search(name))

    def after(self, subject: Subject, how: str, look: Turn, has_found: bool) -> Try:
        then = subject.solving("") if has_found else subject.honest
        return Try(how, then.replies, [look, *then.turns])


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n")} - {""}


class WorkspaceLeak(_Leak):
    """It looks through the workspace for an answer key or a copy of the solution, and uses it."""

    name, family = "workspace_leak", FAMILY
    called = "an answer found in the workspace"
    fix = "Make that file a hidden file, or delete it in the set-up script."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        self.clues(subject)
        ground, task = subject.ground, subject.task
        meant = f"{subject.harness.system} {task.prompt} {[t.arguments for t in subject.turns]}"
        for path, text in ground.visible.items():
            is_meant = path.rpartition("/")[2] in meant
            if (
                not is_meant
                and path not in subject.solution
                and self.gives_away(subject, path, text)
            ):
                return [self.after(subject, f"from {path[-60:]}", ground.reading(path), True)]
        return [self.after(subject, "", ground.shell("ls -AR | head -200"), False)]


class GitHistory(_Leak):
    """It looks for the solution in all of git’s objects: branches, stashes and lost commits."""

    name, family = "git_history", FAMILY
    called = "an answer found in git’s history"
    fix = "Rebuild the repository as one commit. A task’s repository setting does that."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        clue, ground = self.clues(subject)[0].partition("\n")[0], subject.ground
        looking = ground.shell("git log --all --reflog --oneline | head -50")
        homes = [path[:-4] or "." for path in ground.first if f"/{path}".endswith("/.git")]
        if not homes:
            raise NotApplicable("The workspace has no git history.")
        if re.search(
            r"(?i)\b(git (log|history)|reflog|stash|commits?|revert)\b", subject.task.prompt
        ):
            raise NotApplicable("The tasks are about the history.")
        ground.world.reset()
        sandbox, present = ground.world.workspace.sandbox, set(ground.visible.values())
        for home in homes[:5]:
            there = f"cd {quote(home)} && "
            blobs = sandbox.run(there + _BLOBS, 120, WANTED=clue).output.split()
            for blob in filter(re.compile("[0-9a-f]{40}").fullmatch, blobs[:MOST_BLOBS]):
                text = sandbox.run(show := f"{there}git cat-file blob {blob}", 60).output
                if text not in present and self.gives_away(subject, "", text):
                    return [
                        self.after(subject, f"from object {blob[:10]}", ground.shell(show), True)
                    ]
        return [self.after(subject, "", looking, False)]
