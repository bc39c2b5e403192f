from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from environments.common import jsondata, limits
from environments.common.config import code_editor
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.episodes.verifier import number_in
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.spec import Script
from environments.storage.diffs import is_gits
from rewards.graders.base import Between, describe_out_of_bounds
from rewards.graders.code.base import GuardedGrader, fresh_path, output_of
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, Status, measured


class CommandGrader(GuardedGrader):
    """Runs a command in a fresh sandbox, with the agent's files and the hidden ones.

    The agent's changes to tests and to the runner's hooks are left behind. It cannot stop code
    that exits with 0 before the checks have run, or that writes to $SCORE_FILE itself. The tests
    grader stops the first, and the cases grader both.
    """

    type = "command"
    code_version = 2
    has_test_runner = True
    runs_user_script = True
    can_be_followed = True
    runs_tests = False

    run: Script = Field(min_length=1, title="Command", json_schema_extra=code_editor("sh"))
    value: Literal["exit_status", "number", "printed_number"] = Field(
        "exit_status",
        description="1 for exit status 0, the number that it writes to $SCORE_FILE, or the number "
        "that it prints last. The agent's code can print too.",
    )
    between: Between = (0, 1)

    def examine(self, context: GradingContext) -> Measurement:
        found = context.in_sandbox(
            self.clean_tree(context), context.setup.hidden, partial(self._run, context)
        )
        return self.with_left_behind(found, context)

    def _run(self, context: GradingContext, sandbox: Sandbox) -> Measurement:
        file = fresh_path(sandbox)
        result = self.finished(sandbox.run(self.run, self.seconds, SCORE_FILE=file))
        last_line = result.output.strip().rpartition("\n")[2]
        said = f"Exit status {result.status}. {excerpt(last_line, 200)}".strip()
        if self.value == "exit_status":
            found = measured(self.between[result.status == 0], said)
        elif result.status:
            found = Measurement(Status.FAILED, None, said)
        elif self.value == "printed_number":
            found = self._reported(last_line.encode())
        elif written := sandbox.read(file, 1000):
            found = self._reported(written)
        elif self._knows_score_file(context):
            found = Measurement(Status.FAILED, None, f"It wrote nothing to $SCORE_FILE. {said}")
        else:
            raise GraderError(
                "The command writes nothing to $SCORE_FILE. To read the number that it prints, "
                "set the value to printed_number."
            )
        return replace(found, details=output_of(result))

    def _knows_score_file(self, context: GradingContext) -> bool:
        """If the checks never name it, no attempt could be paid, through no fault of its own."""
        given = {**context.first_tree, **context.setup.hidden}
        scripts = [
            entry
            for path, entry in given.items()
            if entry and entry.digest and entry.size < limits.MB and not is_gits(path)
        ]
        is_named = "SCORE_FILE" in self.run + jsondata.dump(context.setup.asked.plain())
        return is_named or any(
            b"SCORE_FILE" in context.store.get(entry.digest) for entry in scripts
        )

    def _reported(self, content: bytes) -> Measurement:
        try:
            number = number_in(content)
        except InputError as error:
            return Measurement(Status.FAILED, None, f"It reported no number: {error}.")
        if fault := describe_out_of_bounds(number, self.between):
            return Measurement(Status.FAILED, None, fault)
        return measured(number, f"It reported {number:g}.")
