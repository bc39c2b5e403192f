"""How the kinds of run differ. Other code asks `run.type` for a trait, and not for the kind.

What a worker does before and after a run's rollouts needs the apps above this one, so those
hooks are listed in `webapp/jobs.py`.
"""

from typing import Any

from pydantic import BaseModel

from environments.agents.spec import AgentSpec
from environments.trajectory import Stop


class RunPlan(BaseModel):
    """What a run needs beside its launch settings. It is stored in `Run.plan`."""

    judges: dict[str, int] | None = None  # the id that each connection's name had at the launch
    has_own_judge: bool = False  # `Run.judge_connection` was set, and may have been deleted since


class LaunchPlan(RunPlan):
    agent: AgentSpec | None = None  # as it was at the launch
    shares_limit_of: str = ""  # such as a suite's work, whose rollouts in flight count together
    attempts_before: int = 0  # that earlier runs made at these tasks, whose seeds are not repeated


class ForkPlan(RunPlan):
    action: dict[str, Any] | None = None  # the edited step
    script: list[dict[str, Any]] = []  # the original steps after it, if they are repeated
    stop: Stop | None = None  # how it ends after the script


class RegradePlan(RunPlan):
    played_kind: str = ""  # of the run that played the rollouts, which may be deleted


class ImportPlan(RunPlan):
    left_out: list[str] = []  # why each record or annotation was
    is_matched: bool = False  # to the tasks of an environment, whose own reward grades it
    # Of a trainer's log, which has a `TrainingSession` too:
    logged_reward: dict[str, Any] | None = None  # the trainer's, which its monitor shows
    weights_found: str = ""  # how that reward was worked out, where the log lacks it


class RedTeamPlan(RunPlan):
    briefing: str = ""  # what the model is told about the reward
    queue: int | None = None  # that holds its high scorers


class AuditPlan(RunPlan):
    settings: dict[str, Any] = {}
    red_team_model: str = ""  # that proposes cheats through `Run.connection`
    # The rest is known once the probes are fitted.
    recording: int | None = None  # that holds the probes' scripts
    applied: list[str] = []  # the probes that fit some task
    reasons: dict[str, str] = {}  # why each other probe does not apply
    unfitted: str = ""  # why a task could not be started
    lack_format: list[str] = []  # probes whose reason is that no accepted form of reply was found
    failing_targets: list[str] = []  # the tasks for which none was
    tests: list[tuple[int | None, dict[str, Any]]] = []  # each reward test, after its group
    search: dict[str, Any] | None = None  # its summary
    terms: dict[str, dict[str, Any]] = {}  # of reward tests' attempts, by "group attempt"
    new_cases: dict[str, dict[str, dict[str, Any]]] = {}  # by task, and then by their attempts


class RunType:
    """Each subclass sets the traits in which it differs from these."""

    kind: str
    plan_model: type[RunPlan] = RunPlan

    is_shareable = False  # several workers may play its rollouts
    is_urgent = False  # someone is waiting, so it does not queue for a sandbox
    is_interactive = False  # a person takes the steps
    is_open_ended = False  # no worker drives it: it grows as rollouts are sent
    is_imported = False  # another tool played and graded its rollouts
    is_regrade = False  # it grades another run's trajectories, and plays nothing
    needs_conclusion = False  # it is incomplete if cancelled, even with every rollout scored
    may_have_origins = True  # its rollouts may be imported ones, or come from such
    uses_judge_cache = True
    tries_to_solve = True  # its rollouts are honest attempts at their tasks
    has_mean = True  # its mean reward says something about its policy
    is_studio_default = False  # the studio prefers it where no run is chosen
    retry_refusal = ""  # why it cannot be retried
    regrade_refusal = ""  # why it cannot be graded again

    def has_its_rollouts(self, plan: dict[str, Any]) -> bool:
        """Until then, no other worker may help."""
        return True


class LaunchRun(RunType):
    kind = "launch"
    plan_model = LaunchPlan
    is_shareable = True
    may_have_origins = False
    is_studio_default = True


class ForkRun(RunType):
    kind = "fork"
    plan_model = ForkPlan
    is_urgent = True


class PlayRun(RunType):
    kind = "play"
    plan_model = ForkPlan  # a person may take over in the middle of a rollout
    is_urgent = True
    is_interactive = True


class RegradeRun(RunType):
    kind = "regrade"
    plan_model = RegradePlan
    is_shareable = True
    is_regrade = True
    is_studio_default = True


class ValidationRun(RunType):
    kind = "validation"
    is_shareable = True
    tries_to_solve = False


class ImportRun(RunType):
    kind = "import"
    plan_model = ImportPlan
    is_imported = True
    is_studio_default = True
    retry_refusal = "Imported rollouts cannot be run again. Grade them again, or use the studio."


class AuditRun(RunType):
    kind = "audit"
    plan_model = AuditPlan
    is_shareable = True
    needs_conclusion = True
    uses_judge_cache = False  # it asks whether a verdict repeats
    tries_to_solve = False
    has_mean = False
    regrade_refusal = "Probes are fitted to one reward. Start another audit."

    def has_its_rollouts(self, plan: dict[str, Any]) -> bool:
        return bool(plan.get("recording"))  # before the probes are fitted, others hold their places


class RedTeamRun(RunType):
    kind = "red_team"
    plan_model = RedTeamPlan
    is_shareable = True
    tries_to_solve = False


class TrainingRun(RunType):
    kind = "training"
    is_open_ended = True
    needs_conclusion = True
    may_have_origins = False
    has_mean = False
    is_studio_default = True
    retry_refusal = "A training shows what its trainer was told. Grade it again instead."


RUN_TYPES = {run_type.kind: run_type() for run_type in RunType.__subclasses__()}


def kinds_with(**traits: bool) -> list[str]:
    """For queries, as in `runs.filter(kind__in=kinds_with(is_shareable=True))`."""
    return [
        kind
        for kind, run_type in RUN_TYPES.items()
        if all(getattr(run_type, trait) == value for trait, value in traits.items())
    ]
