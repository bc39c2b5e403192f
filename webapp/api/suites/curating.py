"""Endpoints that choose a suite's tasks by difficulty, and that share a reward part."""

from pydantic import BaseModel, Field

from webapp.accounts.models import Role
from webapp.api.paging import Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.suites import suite_of
from webapp.suites import difficulty, shared_parts
from webapp.suites.difficulty import Band, BandChoice, BandReport, BandStudy, MoreAttempts
from webapp.suites.reports.summary import SuiteRunBrief, make_brief
from webapp.suites.shared_parts import (
    PartSharing,
    SharedPart,
    SharingPlan,
    SharingResult,
    SharingTarget,
)


class ChangedTasks(BaseModel):
    tasks: int


class SharingPreview(BaseModel):
    targets: list[SharingTarget] = Field(description="The members, by what they have now.")


@endpoint(Role.VIEWER)
def get_band(call: ApiRequest, id: int, query: Band) -> BandReport:
    """What keeping only the tasks within a band of success rates would save. Nothing changes."""
    return BandStudy(suite_of(call, id), query, call.visibility).report()


@endpoint(Role.EDITOR)
def keep_band(call: ApiRequest, id: int, body: BandChoice) -> ChangedTasks:
    """Sets the training tasks outside the band aside, in a new version of each environment."""
    study = BandStudy(suite_of(call, id), body, call.visibility)
    return ChangedTasks(tasks=study.set_aside(body.with_doubtful, call.access.user))


@endpoint(Role.EDITOR, 201)
def try_doubtful_tasks(call: ApiRequest, id: int, body: MoreAttempts) -> SuiteRunBrief:
    """Makes further attempts at the tasks whose side of the band is in doubt, and at no others."""
    study = BandStudy(suite_of(call, id), body, call.visibility)
    return make_brief(study.try_doubtful(body.attempts, call.access.user))


@endpoint(Role.EDITOR)
def bring_tasks_back(call: ApiRequest, id: int) -> ChangedTasks:
    """All that a band has set aside."""
    return ChangedTasks(tasks=difficulty.bring_back(suite_of(call, id), call.access.user))


@endpoint(Role.VIEWER)
def list_shared_parts(call: ApiRequest, id: int, query: Paging) -> Page[SharedPart]:
    return Page[SharedPart].of(call, query, shared_parts.list_parts(suite_of(call, id)))


@endpoint(Role.VIEWER)
def preview_shared_part(call: ApiRequest, id: int, body: PartSharing) -> SharingPreview:
    return SharingPreview(targets=list(SharingPlan(suite_of(call, id), body).targets()))


@endpoint(Role.EDITOR)
def share_part(call: ApiRequest, id: int, body: PartSharing) -> SharingResult:
    """Each member that changes gets a new version."""
    return SharingPlan(suite_of(call, id), body).carry_out(call.access.user)
