from dataclasses import replace

from pydantic import Field

from environments.common.text import excerpt, join_names, quoted
from environments.episodes.stages import describe_stage
from environments.episodes.verifier import fingerprint
from environments.tasks import Task
from rewards.graders.base import Between, ContextGrader, describe_out_of_bounds
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, Status, measured


class VerifierGrader(ContextGrader):
    """The reward that a Harbor task's own tests wrote.

    They run in the agent's container, once or after each stage, and its processes are stopped first
    unless the tests need them. So they cannot stop an agent that has replaced a program they use,
    or a process of its own that is left running for them. Changed tests need a new run.
    """

    type = "verifier"
    code_version = 2
    has_test_runner = True

    name: str = Field(
        "", description="Of a value in reward.json. Empty: “reward”, or the only one."
    )
    between: Between = (0, 1)

    def check(self, task: Task) -> None:
        if task.verifier is None:
            raise GraderError("The task has no tests of its own, as Harbor's have.")

    def examine(self, context: GradingContext) -> Measurement:
        verdict = context.trajectory.steps[-1].verdict if context.trajectory.steps else None
        self.check(context.task)
        if verdict is None or verdict["tests"] != fingerprint(context.task):
            raise GraderError(
                "These tests need the agent's own container, which is gone. Launch a new run."
            )
        if "values" in verdict:
            found = self._chosen(verdict["values"])
            if stages := verdict.get("stages"):
                by_stage = " ".join(map(describe_stage, stages))
                found = replace(found, explanation=f"{found.explanation} {excerpt(by_stage, 2000)}")
        else:
            status = Status.FAILED if "failed" in verdict else Status.ERROR
            found = Measurement(status, None, verdict[status.value])
        return replace(
            found, details={"output": verdict["output"]} if verdict.get("output") else {}
        )

    def _chosen(self, values: dict[str, float]) -> Measurement:
        said = f"The tests gave {join_names((f'{name} {v:g}' for name, v in values.items()), 12)}."
        if self.name and self.name not in values:
            return Measurement(Status.ERROR, None, f"There is no {quoted(self.name)}. {said}")
        if not self.name and "reward" not in values and len(values) > 1:
            advice = "None is called “reward”, so name one in the grader."
            return Measurement(Status.ERROR, None, f"{said} {advice}")
        value = values.get(self.name or "reward", next(iter(values.values())))
        if fault := describe_out_of_bounds(value, self.between):
            advice = "Name one value in the grader, or widen its values."
            return Measurement(Status.ERROR, None, f"{said} {fault} {advice}")
        return measured(value, said)
