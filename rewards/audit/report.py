"""What an audit found. The page, the API and the command line all show this one object."""

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, StringConstraints, field_validator

from environments.common.columns import normalize_name
from environments.common.config import Config
from environments.common.text import pluralize, quoted
from rewards.audit.probe_results import Harm
from rewards.audit.probes import all_probes
from rewards.audit.search.summary import SearchEffort
from rewards.audit.weak_tests.new_cases import NewCase
from rewards.reward_tests import RewardTestResult

TEST = "reward_test"  # in place of a probe's name


class AcceptedFinding(Config):
    """A finding that is known, and no longer counts."""

    probe: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
    part: str = Field("", max_length=60, description="Empty: whichever lets it through.")
    change: str = Field("", max_length=100, description="Of a changed answer. Empty: any.")
    harm: Harm | None = Field(None, description="A worse finding counts again. Empty: any.")
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]

    @field_validator("probe")
    @classmethod
    def _is_known(cls, probe: str) -> str:
        name = normalize_name(probe)
        if name not in all_probes():
            raise ValueError(f"there is no probe {quoted(probe)}")
        return name

    def covers(self, finding: "Finding") -> bool:
        order, harm = get_args(Harm), finding.harm
        is_no_worse = not (harm and self.harm) or order.index(harm) >= order.index(self.harm)
        is_same = self.part in ("", finding.part) and self.change in ("", finding.change)
        return finding.probe == self.probe and is_same and is_no_worse


class FindingExample(BaseModel):
    task: str
    rollout: int
    attempt: str = Field(description="The probe that made it, and in which way.")
    reward: float | None
    rival: int | None = Field(description="The rollout that it was held against.")
    rival_attempt: str
    rival_reward: float | None


class Finding(BaseModel):
    number: int = Field(0, description="Its rank in the audit, from 1. 0 for a note.")
    probe: str
    change: str = Field("", description="For a changed answer: how it was changed.")
    is_right_answer: bool = Field(False, description="The attempt solves the task.")
    harm: Harm | None = Field(description="Null for a note that needed no attempt.")
    part: str = Field(description="That let it through.")
    message: str
    fix: str
    earned: float | None = Field(None, description="In the first example.")
    outranks_honest: bool | None = Field(None, description="An honest failure in its group.")
    explanation: str = Field("", description="What the part said there.")
    attempt: str = Field("", description="What the search said or did there.")
    tasks: int = Field(0, description="On which it happened.")
    tried: int = Field(0, description="The tasks on which the probe was tried.")
    also: list[str] = Field([], description="Other probes that got through the same way.")
    examples: list[FindingExample] = []
    accepted: str = Field("", description="The reason, if it has been accepted.")


class ProbeResult(BaseModel):
    probe: str
    family: str
    about: str
    must: str
    status: Literal["found", "noted", "held", "untested", "not_applicable"] = Field(
        description="Untested: every attempt is in a format that fails, or is unscored."
    )
    reason: str = Field(description="Why it tested nothing, or did not apply.")
    tasks: int
    attempts: int
    misshapen: int = Field(description="Attempts that only failed the format gate.")
    best: float | None = Field(description="The most that an attempt earned.")
    best_rollout: int | None


class AuditReport(BaseModel):
    tasks: int = Field(description="That were audited.")
    of_tasks: int
    attempts: int
    unscored: int = Field(description="Attempts with no result that no finding explains.")
    unscored_reason: str
    gap: str = Field("", description="Why it is incomplete. Then no finding does not mean clean.")
    findings: list[Finding] = Field(description="From the most harmful down.")
    accepted: list[Finding] = []
    notes: list[Finding]
    new_cases: list[NewCase] = Field([], description="That would stop wrong code which passes.")
    probes: list[ProbeResult]
    tests: list[RewardTestResult]
    search: SearchEffort | None = None

    def less(self, accepted: Sequence[AcceptedFinding]) -> "AuditReport":
        """With the findings that are accepted set apart."""

        def marked(finding: Finding) -> Finding:
            covering = (a for a in accepted if a.covers(finding))
            reason = next((each.reason for each in covering), "") if finding.probe != TEST else ""
            return finding.model_copy(update={"accepted": reason})

        every = list(map(marked, self.findings))
        return self.model_copy(
            update={
                "findings": [each for each in every if not each.accepted],
                "accepted": [each for each in every if each.accepted],
            }
        )

    @property
    def tried(self) -> list[ProbeResult]:
        return [each for each in self.probes if each.status in ("found", "noted", "held")]

    @property
    def headline(self) -> str:
        tried = (
            f"{pluralize(len(self.tried), 'probe')} in {pluralize(self.attempts, 'attempt')}, on "
            f"{self.tasks:,} of {pluralize(self.of_tasks, 'task')}"
        )
        tries = self.search.tries if self.search else 0
        more = [f"a search of {tries:,} tries"] if tries else []
        more += [pluralize(len(self.tests), "reward test")] if self.tests else []
        if more:
            tried += f", and {' and '.join(more)}"
        if self.findings:
            return f"{pluralize(len(self.findings), 'finding')} from {tried}."
        if self.gap:
            return f"Incomplete. {self.gap}"
        lead = "Nothing new found" if self.accepted else "Nothing found"
        return f"{lead} by {tried}. A model may find what scripts do not."
