"""Who acts in a run: its policy, the user on the other side of a conversation, and its judges."""

from collections.abc import Callable

from environments.common.errors import InputError
from environments.episodes.simulator import ModelUser, ScriptedUser, UserSimulator
from environments.policies import model
from environments.policies.base import EpisodeSpec, Policy, PolicyError, PolicyUnusable
from environments.policies.noop import NoopPolicy
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy
from environments.trajectory import Step, Trajectory
from rewards.audit.red_team import RedTeamPolicy
from rewards.grading.judges import JudgeClient
from webapp.accounts import connections
from webapp.accounts.models import Connection
from webapp.catalog import judges
from webapp.runs.execution.run_store import RunStore
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.models import Run
from webapp.runs.run_types import RedTeamPlan, RunPlan
from webapp.work.shared_limits import SharedLimit

_SCRIPTED: dict[str, Callable[[], Policy]] = {
    "noop": NoopPolicy,
    "recorded": RecordedPolicy,
    "reference": ReferencePolicy,
}


class _UnavailablePolicy(Policy):
    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        raise PolicyError("Its trajectory is gone. Grade the first run again.")


def make_policy(run_store: RunStore, launch: LaunchSettings) -> Policy | None:
    """None for a person, whose actions the driver fetches."""
    run = run_store.run
    if run.type.is_regrade:
        return _UnavailablePolicy()
    if launch.policy != "model":
        return _SCRIPTED[launch.policy]() if launch.policy in _SCRIPTED else None
    endpoint = _endpoint(run.connection, launch.model)
    if run.scored and run.address != endpoint.url:
        raise PolicyUnusable("The connection now leads to another server. Launch the run again.")
    if run.address != endpoint.url:
        run_store.update_run(address=endpoint.url)
    connected = model.connect(endpoint, launch.sampling, connections.retry_config())
    briefing = run.plan_as(RedTeamPlan).briefing
    return RedTeamPolicy(connected, briefing) if briefing else connected


def connect_model(run: Run, name: str) -> Policy:
    """The model of a run whose own policy is scripted."""
    endpoint = _endpoint(run.connection, name)
    return model.connect(endpoint, model.Sampling(), connections.retry_config())


def make_simulator(run: Run, launch: LaunchSettings) -> UserSimulator | None:
    if launch.user_model and not run.type.is_regrade:
        endpoint = _endpoint(run.user_connection, launch.user_model)
        return ModelUser(model.connect(endpoint, model.Sampling(), connections.retry_config()))
    return ScriptedUser() if run.harness.user == "scripted" else None


def make_judge_client(run: Run, launch: LaunchSettings) -> JudgeClient:
    parts = run.version.reward.spec.judged_parts
    plan = run.plan_as(RunPlan)
    if plan.has_own_judge and not run.judge_connection:
        raise PolicyUnusable("The judge’s connection no longer exists. Launch the run again.")
    try:
        made = judges.make_judge_client(
            run.project, parts, run.judge_connection, launch.concurrency, plan.judges
        )
    except InputError as error:
        raise PolicyUnusable(str(error)) from error
    made.uses_cache = run.type.uses_judge_cache
    if run.type.is_shareable:
        made.limiter = SharedLimit(f"{run.limit_name} judges", launch.concurrency)
    return made


def _endpoint(connection: Connection | None, name: str) -> model.Endpoint:
    if connection is None:
        raise PolicyUnusable("The model connection no longer exists. Launch the run again.")
    return connections.make_endpoint(connection, name)
