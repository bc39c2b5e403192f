from dataclasses import replace
from typing import Literal

from pydantic import Field

from environments.config import code
from environments.errors import InputError
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.spec import Script
from environments.text import excerpt
from environments.verifier import number_in
from rewards.graders.base import Between, outside
from rewards.graders.clean import CleanGrader, fresh_path, output_of
from rewards.measurement import Measurement, Status, measured
from rewards.scene import Scene


class Command(CleanGrader):
    """Runs a command in a fresh sandbox, with the agent's files and the hidden ones.

    It cannot stop code that exits with 0 before the checks have run, or that prints a number of
    its own. The tests grader stops the first, and the cases grader both.
    """

    type = "command"

    run: Script = Field(min_length=1, title="Command", json_schema_extra=code("sh"))
    value: Literal["exit_status", "number"] = Field(
        "exit_status",
        description="1 for exit status 0, or the number that it writes to $SCORE_FILE or else "
        "prints last.",
    )
    between: Between = (0, 1)

    def examine(self, scene: Scene) -> Measurement:
        return scene.in_sandbox(self.clean_tree(scene), scene.start.hidden, self._run)

    def _run(self, sandbox: Sandbox) -> Measurement:
        file = fresh_path(sandbox)
        result = self.finished(sandbox.run(self.run, self.seconds, SCORE_FILE=file))
        last_line = result.output.strip().rpartition("\n")[2]
        said = f"Exit status {result.status}. {excerpt(last_line, 200)}".strip()
        if self.value == "exit_status":
            found = measured(self.between[result.status == 0], said)
        elif result.status:
            found = Measurement(Status.FAILED, None, said)
        else:
            found = self._reported(sandbox.read(file, 1000) or last_line.encode())
        return replace(found, details=output_of(result))

    def _reported(self, content: bytes) -> Measurement:
        try:
            number = number_in(content)
        except InputError as error:
            return Measurement(Status.FAILED, None, f"It reported no number: {error}.")
        if fault := outside(number, self.between):
            return Measurement(Status.FAILED, None, fault)
        return measured(number, f"It reported {number:g}.")
