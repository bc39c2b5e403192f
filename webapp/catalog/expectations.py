"""An environment's reward tests and accepted findings. They hold for all its versions."""

from dataclasses import dataclass, field

from django.db import transaction

from environments.common.errors import InputError, field_error
from environments.common.text import quoted
from rewards.audit.report import AcceptedFinding
from rewards.reward_tests import MAX_TESTS, RewardTest
from webapp.accounts.models import User
from webapp.catalog import manifest_size, task_store
from webapp.catalog.models import Acceptance, Environment, StoredRewardTest


@dataclass(frozen=True)
class Expectations:
    tests: list[RewardTest] = field(default_factory=list)
    accepted: list[AcceptedFinding] = field(default_factory=list)

    @classmethod
    def of(cls, environment: Environment) -> "Expectations":
        return cls([each.test for each in environment.reward_tests.all()], accepted(environment))

    def bring(self, environment: Environment) -> None:
        """In place of those that came with its folder before. Those that were made here stay."""
        for model, given in ((StoredRewardTest, self.tests), (Acceptance, self.accepted)):
            rows = model.objects.filter(environment=environment)
            present = {row.pk: row.data for row in rows}
            wanted = [each.plain() for each in given]
            gone = [pk for pk, data in present.items() if data not in wanted]
            if gone:
                rows.filter(pk__in=gone, from_folder=True).delete()
            for data in (data for data in wanted if data not in present.values()):
                model.objects.create(environment=environment, data=data, from_folder=True)


def accepted(environment: Environment) -> list[AcceptedFinding]:
    return [each.accepted for each in environment.acceptances.all()]


def add_test(
    environment: Environment,
    test: RewardTest,
    author: User | None,
    rollout: int | None = None,
    rival: int | None = None,
) -> StoredRewardTest:
    """One that expects the same of the same attempt is not made twice."""
    if not task_store.find(environment.head, [test.task]):
        raise field_error((("task",), f"the latest version has no task {quoted(test.task)}"))
    present = list(environment.reward_tests.all())
    data = test.plain()
    if twin := next((each for each in present if {**each.data, "name": test.name} == data), None):
        return twin
    if len(present) >= MAX_TESTS:
        raise InputError(f"An environment can hold {MAX_TESTS} reward tests.")
    return environment.reward_tests.create(data=data, author=author, rollout=rollout, rival=rival)


@transaction.atomic
def accept(environment: Environment, given: AcceptedFinding, author: User | None) -> Acceptance:
    for each in environment.acceptances.all():
        old = each.accepted
        if (old.probe, old.part, old.change) == (given.probe, given.part, given.change):
            each.delete()
    manifest_size.check(environment, accepted=[*accepted(environment), given])
    return environment.acceptances.create(data=given.plain(), author=author)
