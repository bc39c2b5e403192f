"""Making a suite, and saving its members and weights as versions."""

from collections.abc import Mapping
from typing import Self

from django.db import transaction
from django.db.models import F, QuerySet
from pydantic import Field, field_validator, model_validator

from environments.common.config import MULTILINE, Config
from environments.common.errors import InputError, field_error
from environments.common.text import pluralize, quoted
from environments.tasks import tag_list
from rewards.folder import Name
from rewards.suite_folder import MAX_MEMBERS, Weight
from webapp.accounts.models import Project
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import Conflict, SaveInfo
from webapp.database import among
from webapp.suites.models import Suite, SuiteVersion
from webapp.suites.reports import checks


class SuiteDetails(Config):
    name: Name
    description: str = Field("", json_schema_extra=MULTILINE)


class SuiteMember(Config):
    environment: int = Field(ge=1, lt=2**63)
    weight: Weight = 1


class MemberChoice(Config):
    environments: list[SuiteMember] = Field([], max_length=MAX_MEMBERS)
    tags: list[str] = Field(
        [], max_length=50, description="Each environment with one of these joins, with weight 1."
    )

    @field_validator("tags")
    @classmethod
    def _tag_list(cls, tags: list[str]) -> list[str]:
        return list(tag_list(tags))

    @model_validator(mode="after")
    def _has_each_once(self) -> Self:
        if len({each.environment for each in self.environments}) < len(self.environments):
            raise field_error((("environments",), "one is listed twice"))
        return self

    def weights(self, project: Project) -> dict[int, float]:
        found = {each.environment: each.weight for each in self.environments}
        for tag in self.tags:
            if not (tagged := tagged_with(project, tag)):
                raise field_error((("tags",), f"no environment has the tag {quoted(tag)}"))
            found |= {id_: 1.0 for id_ in tagged if id_ not in found}
        return found


def tagged_with(project: Project, tag: str) -> list[int]:
    rows = project.environments.filter(archived=False).order_by("name", "id")
    wanted = tag.casefold()
    return [pk for pk, tags in rows.values_list("pk", "tags") if wanted in map(str.casefold, tags)]


@transaction.atomic
def create(
    project: Project, details: SuiteDetails, weights: Mapping[int, float], save_info: SaveInfo
) -> Suite:
    suite = project.suites.create(name=details.name, description=details.description)
    save(suite, weights, save_info)
    return suite


def describe(suite: Suite, details: SuiteDetails) -> None:
    suite.name, suite.description = details.name, details.description
    suite.save(update_fields=["name", "description"])


@transaction.atomic
def save(suite: Suite, weights: Mapping[int, float], save_info: SaveInfo) -> SuiteVersion:
    """The new version, or the present one if nothing differs."""
    _check(suite.project, weights)
    Suite.objects.filter(pk=suite.pk).update(name=F("name"))  # which locks its row
    head = suite.versions.first()
    if head and head.weights == weights:
        return head
    if head and save_info.base not in (None, head.number):
        raise Conflict(
            f"Someone changed the suite after version {save_info.base}, which you started from. "
            f"The latest is version {head.number}."
        )
    before = head.weights if head else {}
    suite.head = suite.versions.create(
        number=head.number + 1 if head else 1,
        author=save_info.author,
        note=save_info.note,
        summary=_summary(before, weights),
        members=list(weights.items()),
    )
    suite.head_number = suite.head.number
    suite.save(update_fields=["head_number"])
    checks.catch_up([id_ for id_ in weights if id_ not in before])
    return suite.head


def _check(project: Project, weights: Mapping[int, float]) -> None:
    if not any(weights.values()):
        raise InputError("A suite needs an environment whose weight is above 0.")
    if len(weights) > MAX_MEMBERS:
        raise InputError(f"A suite can hold {MAX_MEMBERS:,} environments at most.")
    known = project.environments.filter(pk__in=among(weights)).values_list("pk", flat=True)
    if missing := weights.keys() - set(known):
        raise InputError(f"This project has no environment {min(missing)}.")


def _summary(before: Mapping[int, float], after: Mapping[int, float]) -> str:
    counts = {
        "added": len(after.keys() - before.keys()),
        "removed": len(before.keys() - after.keys()),
        "given another weight": sum(before.get(id_, new) != new for id_, new in after.items()),
    }
    return ", ".join(f"{pluralize(n, 'environment')} {verb}" for verb, n in counts.items() if n)


def version_of(suite: Suite, number: int | None) -> SuiteVersion:
    if number is None:
        return suite.head
    if version := suite.versions.filter(number=number).first():
        return version
    raise InputError(f"There is no version {number} of this suite.")


def environments_of(version: SuiteVersion) -> QuerySet[Environment]:
    """Without those that have been deleted."""
    return Environment.objects.filter(pk__in=among(version.weights))


def present_weights(version: SuiteVersion) -> dict[int, float]:
    present = set(environments_of(version).values_list("pk", flat=True))
    return {id_: weight for id_, weight in version.weights.items() if id_ in present}


def member_heads(version: SuiteVersion) -> QuerySet[Version]:
    """Each member's latest version."""
    own = Version.objects.filter(environment__in=environments_of(version))
    return own.filter(number=F("environment__head_number")).order_by()
