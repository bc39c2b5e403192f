"""Endpoints for audits, accepted findings and reward tests."""

from datetime import datetime

from pydantic import AliasPath, BaseModel, Field

from environments.common.config import Config
from rewards.audit.report import AcceptedFinding, AuditReport
from rewards.reward_tests import RewardTest, RewardTestResult
from rewards.spec import Reward
from webapp.accounts.models import Role
from webapp.api.catalog.environments import SavedVersion, environment_of
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.runs.runs import rollout_of
from webapp.audits import audits, new_cases, reward_tests, test_creation
from webapp.catalog import expectations
from webapp.catalog.models import Acceptance, StoredRewardTest
from webapp.runs.models import Run


class AuditOut(BaseModel):
    id: int = Field(description="Of its run, which lists the attempts and can be cancelled.")
    state: str
    version: int
    message: str
    report: AuditReport | None = Field(description="Once it has finished.")

    @classmethod
    def of(cls, run: Run) -> "AuditOut":
        report = audits.report_of(run)
        message = report.headline if report else run.reason
        return cls(
            id=run.pk, state=run.state, version=run.version.number, message=message, report=report
        )


class _SavedOut(ApiOutput):
    id: int
    author: str | None = Field(None, validation_alias=AliasPath("author", "username"))
    created: datetime


class AcceptanceOut(_SavedOut):
    accepted: AcceptedFinding


class RewardTestOut(_SavedOut):
    rollout: int | None = Field(description="That it was made from.")
    test: RewardTest


class AcceptanceRequest(Config):
    reason: str


class TestRequest(Config):
    reward: Reward | None = Field(None, description="A draft. By default, the latest version.")
    judge: bool = Field(False, description="Ask the judges. Without it, their tests are not run.")


class TestedOut(RewardTestResult):
    id: int


class TestResults(BaseModel):
    all_hold: bool
    tests: list[TestedOut]


@endpoint(Role.EDITOR, 201)
def start_audit(call: ApiRequest, id: int, body: audits.AuditSettings) -> AuditOut:
    return AuditOut.of(audits.start(environment_of(call, id), body, call.access.user))


@endpoint(Role.VIEWER)
def list_audits(call: ApiRequest, id: int, query: Paging) -> Page[AuditOut]:
    found = audits.list_audits(environment_of(call, id)).exclude(pk__in=call.visibility.hidden_runs)
    return Page[AuditOut].of(call, query, found, lambda runs: map(AuditOut.of, runs))


@endpoint(Role.VIEWER)
def get_audit(call: ApiRequest, id: int) -> AuditOut:
    return AuditOut.of(_audit(call, id))


@endpoint(Role.EDITOR, 201)
def accept_finding(
    call: ApiRequest, id: int, number: int, body: AcceptanceRequest
) -> AcceptanceOut:
    """In this audit and in later ones, until the same probe does worse harm."""
    made = audits.accept(_audit(call, id), number, body.reason, call.access.user)
    return AcceptanceOut.model_validate(made)


@endpoint(Role.EDITOR, 201)
def add_new_cases(call: ApiRequest, id: int, body: new_cases.CaseChoice) -> SavedVersion:
    """Add cases that the audit offers to their tasks, as one new version."""
    return SavedVersion.of(call, audits.add_cases(_audit(call, id), body, call.access.user))


@endpoint(Role.VIEWER)
def list_acceptances(call: ApiRequest, id: int, query: Paging) -> Page[AcceptanceOut]:
    return Page[AcceptanceOut].of(call, query, environment_of(call, id).acceptances.all())


@endpoint(Role.EDITOR)
def withdraw_acceptance(call: ApiRequest, id: int) -> None:
    call.load(Acceptance.objects.filter(environment__project=call.access.project), pk=id).delete()


@endpoint(Role.VIEWER)
def list_reward_tests(call: ApiRequest, id: int, query: Paging) -> Page[RewardTestOut]:
    found = reward_tests.visible_tests(environment_of(call, id), call.visibility)
    return Page[RewardTestOut].of(call, query, found)


@endpoint(Role.EDITOR, 201)
def create_reward_test(call: ApiRequest, id: int, body: RewardTest) -> RewardTestOut:
    made = expectations.add_test(environment_of(call, id), body, call.access.user)
    return RewardTestOut.model_validate(made)


@endpoint(Role.VIEWER)
def run_reward_tests(call: ApiRequest, id: int, body: TestRequest) -> TestResults:
    """Those that need a sandbox or a judge are run only for an editor."""
    head, reach = environment_of(call, id).head, reward_tests.reach_of(call.access, body.judge)
    tested = reward_tests.run(head, body.reward or head.reward.spec, reach, call.visibility)
    tests = [TestedOut(id=each.stored.pk, **dict(each.verdict)) for each in tested]
    return TestResults(all_hold=all(each.holds for each in tests), tests=tests)


@endpoint(Role.EDITOR)
def delete_reward_test(call: ApiRequest, id: int) -> None:
    call.load(
        StoredRewardTest.objects.filter(environment__project=call.access.project), pk=id
    ).delete()


@endpoint(Role.EDITOR, 201)
def pin_rollout(call: ApiRequest, id: int, body: test_creation.TestSpec) -> RewardTestOut:
    return RewardTestOut.model_validate(
        test_creation.from_rollout(rollout_of(call, id), body, call.visibility)
    )


@endpoint(Role.EDITOR, 201)
def pin_annotation(
    call: ApiRequest, id: int, query: test_creation.TestExpectation
) -> RewardTestOut:
    """A preference gives “beats”, a verdict of success “at least”, and any other “at most”."""
    made = test_creation.from_annotation(
        call.load(call.visibility.annotations, pk=id), call.visibility, query.expects
    )
    return RewardTestOut.model_validate(made)


@endpoint(Role.EDITOR, 201)
def pin_finding(call: ApiRequest, id: int, number: int) -> RewardTestOut:
    run = _audit(call, id)
    made = test_creation.from_finding(run, audits.finding_of(run, number), call.visibility)
    return RewardTestOut.model_validate(made)


def _audit(call: ApiRequest, id: int) -> Run:
    return call.load(call.access.project.runs.filter(kind=Run.Kind.AUDIT), pk=id)
