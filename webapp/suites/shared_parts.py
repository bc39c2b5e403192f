"""Reward parts that several members share, so that one fix reaches them all.

Members share a part where its name and its grader are the same. Nothing else links them, so each
environment's folder stays whole, and its saved versions never change.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError, explain_error
from environments.common.text import quoted
from rewards.spec import Reward
from webapp.accounts.models import User
from webapp.catalog import diffs, versions
from webapp.catalog.models import Environment, RewardVersion, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.suites import suites
from webapp.suites.models import Suite

NAMED = 8  # environments, for each variant
MAX_TARGETS = 30
LACKING = "lacking"  # in place of a variant's key: the members without a part of that name


class NamedEnvironment(BaseModel):
    id: int
    name: str


class PartVariant(BaseModel):
    key: str
    type: str = Field(description="Of its grader.")
    count: int = Field(description="The members that have it.")
    environments: list[NamedEnvironment] = Field(description=f"Up to {NAMED}, the newest first.")


class SharedPart(BaseModel):
    name: str
    variants: list[PartVariant] = Field(description="With the newest reward's first.")


class PartSharing(Config):
    part: str = Field(max_length=60, description="Its name.")
    variant: str = Field(max_length=40, description="The key of the variant that others get.")
    replace: list[str] = Field(
        [], max_length=500, description=f"The keys of the variants to replace, or “{LACKING}”."
    )


class SharingTarget(PartVariant):
    diff: list[str] = Field(description="Of the first one's reward.")
    problem: str = Field(description="Why the first one cannot take it, if it cannot.")


class SharingResult(BaseModel):
    changed: int
    problems: list[str] = Field(description="For each member that was left as it was.")


@dataclass(frozen=True)
class _Holder:
    head: Version
    part: dict[str, object] | None


def _heads(suite: Suite) -> list[Version]:
    heads = suites.member_heads(suite.head).select_related("environment", "reward")
    return list(heads.defer("harness_data", "generator", "columns").order_by("-reward"))


def _key(part: dict[str, object] | None) -> str:
    return jsondata.digest(part["grader"])[:16] if part else LACKING


def _variant(key: str, holders: list[_Holder]) -> PartVariant:
    grader = (holders[0].part or {}).get("grader")
    named = (each.head.environment for each in holders[:NAMED])
    return PartVariant(
        key=key,
        type=grader["type"] if isinstance(grader, dict) else "",
        count=len(holders),
        environments=[NamedEnvironment(id=each.pk, name=each.name) for each in named],
    )


def list_parts(suite: Suite) -> list[SharedPart]:
    """Every name that some member's reward has, the most common first."""
    found: dict[str, dict[str, list[_Holder]]] = defaultdict(lambda: defaultdict(list))
    for head in _heads(suite):
        for part in head.reward.data.get("parts", ()):
            found[part["name"]][_key(part)].append(_Holder(head, part))
    parts = [
        SharedPart(name=name, variants=[_variant(*pair) for pair in variants.items()])
        for name, variants in found.items()
    ]
    return sorted(parts, key=lambda part: -sum(each.count for each in part.variants))


class SharingPlan:
    """Giving one variant of a part to other members."""

    def __init__(self, suite: Suite, sharing: PartSharing) -> None:
        self.suite, self.sharing = suite, sharing
        self.holders: dict[str, list[_Holder]] = defaultdict(list)
        for head in _heads(suite):
            parts = head.reward.data.get("parts", ())
            part = next((each for each in parts if each["name"] == sharing.part), None)
            self.holders[_key(part)].append(_Holder(head, part))
        sources = self.holders.pop(sharing.variant, [])
        if not (sources and sources[0].part):
            raise InputError(f"No member has that variant of {quoted(sharing.part)} any more.")
        self.source, self._part = _variant(sharing.variant, sources), sources[0].part

    def reward_for(self, head: Version) -> Reward:
        """A member that has the part keeps its weight, role and condition."""
        parts = [dict(each) for each in head.reward.data.get("parts", ())]
        if own := next((each for each in parts if each["name"] == self.sharing.part), None):
            own["grader"] = self._part["grader"]
            return Reward.model_validate({**head.reward.data, "parts": parts})
        added = {**head.reward.data, "parts": [*parts, self._part]}
        return Reward.model_validate({**added, "outcome": head.reward.spec.outcome})

    def targets(self) -> Iterator[SharingTarget]:
        """The most common variants."""
        common = sorted(self.holders.items(), key=lambda pair: -len(pair[1]))
        for key, holders in common[:MAX_TARGETS]:
            head, diff, problem = holders[0].head, [], ""
            try:
                new = RewardVersion(data=self.reward_for(head).plain())
                diff = diffs.of_rewards(head.reward, new)
            except ValidationError as error:
                problem = explain_error(error)
            yield SharingTarget(**dict(_variant(key, holders)), diff=diff, problem=problem)

    def carry_out(self, author: User | None) -> SharingResult:
        result = SharingResult(changed=0, problems=[])
        note = f"Took {quoted(self.sharing.part)} from {quoted(self.source.environments[0].name)}."
        for key in dict.fromkeys(self.sharing.replace):
            for head in (each.head for each in self.holders.get(key, ())):
                environment: Environment = head.environment
                try:
                    change = VersionChange(reward=self.reward_for(head))
                    versions.save(environment, change, SaveInfo(author, note, head.number))
                except (InputError, ValidationError) as error:
                    cause = explain_error(error) if isinstance(error, ValidationError) else error
                    result.problems.append(f"{environment.name}: {cause}")
                else:
                    result.changed += 1
        return result
