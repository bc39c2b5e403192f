"""What the graders share that run the agent's code: a fresh sandbox, with some of its files."""

import re
import secrets
from shlex import quote
from typing import Any

from pydantic import Field, field_validator

from environments import jsondata
from environments.changes import is_gits
from environments.config import LAST
from environments.files import clean_path, matches
from environments.sandboxes import toolkit
from environments.sandboxes.shell import Result, Sandbox
from environments.snapshots import Tree, difference, overlay
from environments.text import ending
from rewards.graders.base import SceneGrader, final_reply
from rewards.measurement import CannotGrade, NoAnswer
from rewards.scene import Scene

OUTPUT_CHARS = 4000  # are kept with a measurement
PYTHON = '"$(command -v python3 || command -v python)"'
_FENCED = re.compile(r"(?ms)^```[^\n`]*\n(.*?)(?:^```|\Z)")


class CleanGrader(SceneGrader):
    runs_code = True

    carry: list[str] = Field(
        [],
        title="Carry over only",
        description="Patterns such as src/ or *.py. Other files are as at the start. Empty: all.",
        json_schema_extra=LAST,
    )
    never_carry: list[str] = Field([], title="Never carry over", json_schema_extra=LAST)
    reply_to: str = Field(
        "",
        title="Write the reply to the file",
        description="For a harness without tools. Of a reply with code blocks, the last counts.",
        json_schema_extra=LAST,
    )
    seconds: float = Field(
        120, gt=0, le=86_400, description="Past them, the part has failed.", json_schema_extra=LAST
    )

    @field_validator("reply_to")
    @classmethod
    def _is_path(cls, path: str) -> str:
        return clean_path(path) if path.strip() else ""

    def is_carried(self, path: str, scene: Scene) -> bool:
        is_barred = any(matches(each, self.never_carry) for each in {path, path.lower()})
        return (not self.carry or matches(path, self.carry)) and not is_barred

    def clean_tree(self, scene: Scene) -> Tree:
        first = scene.first_tree
        changes = {
            p: e for p, e in difference(first, scene.tree).items() if self.is_carried(p, scene)
        }
        tree = overlay(first, changes)
        # Deleting a folder, or putting a link in its place, must not take the others along.
        tree = overlay(tree, {p: first[p] for p in first.keys() - tree.keys() - changes.keys()})
        if self.reply_to and not (changes.get(self.reply_to) and not scene.trajectory.reply):
            code = code_in(final_reply(scene.trajectory))
            tree = overlay(tree, scene.store.put_files({self.reply_to: code}))
        return tree

    def left_behind(self, scene: Scene) -> list[str]:
        changed = difference(scene.first_tree, scene.tree)
        files = (path for path, entry in changed.items() if not (entry and entry.is_folder))
        return sorted(p for p in files if not self.is_carried(p, scene) and not is_gits(p))

    def finished(self, result: Result) -> Result:
        if result.stopped:
            how = f"ran longer than {self.seconds:g} s" if result.stopped == "time" else ""
            raise NoAnswer(f"It {how or 'printed too much'}. {ending(result.output, 200)}".strip())
        return result

    def run_script(self, sandbox: Sandbox, name: str, job: dict[str, Any]) -> tuple[Result, str]:
        """Run one of our own scripts. Its result, and the path of its report."""
        report = fresh_path(sandbox)
        script = sandbox.put_scratch(f"{name}.py", toolkit.script(name).encode())
        order = sandbox.put_scratch("job", jsondata.dump({**job, "report": report}).encode())
        command = f"exec {PYTHON} {quote(script)} {quote(order)}"
        result = sandbox.run(command, self.seconds)
        if result.status and sandbox.run("command -v python3 || command -v python", 60).status:
            raise CannotGrade("The image has no Python, which this grader needs.")
        return result, report


def code_in(reply: str) -> str:
    return str((_FENCED.findall(reply) or [reply])[-1])


def fresh_path(sandbox: Sandbox) -> str:
    """No file can have been planted there."""
    return f"{sandbox.scratch}/{secrets.token_hex(12)}"


def output_of(result: Result) -> dict[str, str]:
    return {"output": ending(result.output, OUTPUT_CHARS)} if result.output.strip() else {}
