"""Endpoints for training on a suite."""

from django.http import FileResponse
from pydantic import BaseModel, Field

from environments.common.config import Config
from webapp.accounts.models import Role
from webapp.api.paging import Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.runs import suite_run_of
from webapp.api.suites.suites import suite_of
from webapp.suites import suites
from webapp.suites.reports.summary import SuiteRunBrief, make_brief
from webapp.suites.training import monitor, trainings
from webapp.suites.training.downloads import SuiteDownloads
from webapp.suites.training.mixture import Mixture
from webapp.suites.training.monitor import MemberCurve
from webapp.training.trainings import KeepShare


class MixtureQuery(Config):
    as_of: int | None = Field(
        None, ge=1, lt=2**63, description="Pins the members' versions. By default, the latest."
    )


class SuiteHandoutQuery(MixtureQuery):
    keep_share: KeepShare = 1


class MemberShare(BaseModel):
    environment: int
    name: str
    version: int
    share: float


class MixtureFacts(BaseModel):
    name: str
    as_of: int
    members: list[MemberShare]
    left_out: dict[str, str] = Field(description="By name, why it cannot be trained on.")
    is_interactive: bool = Field(description="Some member has tools or a user.")
    max_turns: int
    max_tokens: int | None


def _mixture(call: ApiRequest, id: int, number: int, query: MixtureQuery) -> Mixture:
    return Mixture(suites.version_of(suite_of(call, id), number), query.as_of)


@endpoint(Role.VIEWER)
def get_mixture(call: ApiRequest, id: int, number: int, query: MixtureQuery) -> MixtureFacts:
    """What the client reads."""
    mixture = _mixture(call, id, number, query)
    harnesses = [each.version.harness for each in mixture.members]
    limits = [each.max_tokens or 0 for each in harnesses]
    return MixtureFacts(
        name=mixture.version.suite.name,
        as_of=mixture.as_of,
        members=[
            MemberShare(
                environment=each.version.environment_id,
                name=each.version.environment.name,
                version=each.version.number,
                share=each.share,
            )
            for each in mixture.members
        ],
        left_out=mixture.left_out,
        is_interactive=mixture.is_interactive,
        max_turns=max((each.max_turns for each in harnesses), default=1),
        max_tokens=max(limits) if limits and all(limits) else None,
    )


@endpoint(Role.VIEWER)
def get_suite_handout(
    call: ApiRequest, id: int, number: int, name: str, query: SuiteHandoutQuery
) -> FileResponse:
    """The files that an environment has for trainers. The training tasks are drawn by weight."""
    url = call.request.build_absolute_uri("/")
    files = SuiteDownloads(_mixture(call, id, number, query), url, query.keep_share)
    return FileResponse(files.open(name), as_attachment=True, filename=name)


@endpoint(Role.EDITOR, 201)
def start_suite_training(
    call: ApiRequest, id: int, body: trainings.SuiteTrainingSettings
) -> SuiteRunBrief:
    """Then start each member's training under `trainings/`, with this id as its `suite_run`."""
    return make_brief(trainings.start(suite_of(call, id), body, call.access.user))


@endpoint(Role.VIEWER)
def list_member_curves(call: ApiRequest, id: int, query: Paging) -> Page[MemberCurve]:
    suite_run, hidden = suite_run_of(call, id), call.visibility.hidden_runs
    return Page[MemberCurve].of(
        call,
        query,
        monitor.members_of(suite_run),
        lambda page: monitor.describe(suite_run, page, hidden),
    )


@endpoint(Role.EDITOR)
def finish_suite_training(call: ApiRequest, id: int) -> SuiteRunBrief:
    trainings.finish(suite_run := suite_run_of(call, id))
    return make_brief(suite_run)
