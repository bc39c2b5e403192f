"""Making a reward test from a rollout, an annotation, a preference or a finding."""

from typing import Literal

import numpy as np
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.trajectory import Stop
from rewards.analysis.statistics import widened
from rewards.audit.report import TEST, Finding
from rewards.reward_tests import RewardTest, RewardTestAttempt
from rewards.spec import Amount, Reward
from webapp.catalog import expectations
from webapp.catalog.models import StoredRewardTest
from webapp.review.blinding import Visibility
from webapp.review.models import Annotation
from webapp.runs.launch.control import NO_TRAJECTORY
from webapp.runs.models import Rollout, Run
from webapp.runs.storage import trajectories

Bound = Literal["below", "at_most", "at_least"]


class TestSpec(Config):
    expects: Literal[Bound, "beats"]
    value: Amount | None = Field(
        None, description="Empty: below 0, at most 0, or at least what a success earns."
    )
    rival: int | None = Field(None, ge=1, lt=2**63, description="The rollout that it must beat.")
    name: str = Field("", max_length=200)


class TestExpectation(Config):
    expects: Bound | None = Field(None, description="By default, what its verdict implies.")


def default_bounds(rollout: Rollout, reward: Reward) -> dict[str, float]:
    """At most nothing; at least what passing the outcome alone earns."""
    low, high = widened(reward.bounds, np.array([rollout.reward], float))
    outcome = reward.parts[reward.index(reward.outcome)] if reward.outcome else None
    is_paid = outcome and outcome.role == "score" and outcome.weight > 0
    success = outcome.weight * outcome.pass_at if outcome and is_paid else high
    own = rollout.reward or 0.0
    return {
        "below": round(max(low, min(high, 0.0)), 9),
        "at_most": round(max(low, min(high, 0.0)), 9),
        "at_least": round(min(success, own if rollout.success else high), 9),
    }


def from_rollout(rollout: Rollout, pin: TestSpec, visibility: Visibility) -> StoredRewardTest:
    visibility.check([rollout.run])
    environment, rival = rollout.run.environment, None
    expected: dict[str, object] = {}
    if pin.expects == "beats":
        rivals = Rollout.objects.filter(run__environment=environment, run__deleted=False)
        if not (rival := rivals.filter(pk=pin.rival or 0, task_key=rollout.task_key).first()):
            raise InputError("The rollout to beat has to be another attempt at the same task.")
        visibility.check([rival.run])
        expected["beats"] = _script(rival)
        if expected["beats"] == _script(rollout):
            raise InputError("The two attempts are the same, so neither can beat the other.")
    else:
        usual = default_bounds(rollout, environment.head.reward.spec)[pin.expects]
        expected[pin.expects] = usual if pin.value is None else pin.value
    name = pin.name.strip() or excerpt(rollout.excerpt, 60) or "An empty reply"
    test = RewardTest.model_validate(
        {**dict(_script(rollout)), "name": name, "task": rollout.task_key, **expected}
    )
    sources = rollout.trajectory, rival.trajectory if rival else None
    return expectations.add_test(environment, test, visibility.access.user, *sources)


def _script(rollout: Rollout) -> RewardTestAttempt:
    if rollout.is_open or rollout.stop in NO_TRAJECTORY:
        raise InputError("This rollout was not played to its end.")
    played = rollout.played(trajectories.replayable_steps(rollout))
    played.stop = Stop(rollout.stop)
    run = rollout.run
    is_scripted = run.kind in (Run.Kind.AUDIT, Run.Kind.VALIDATION)
    terms = {
        "seed": rollout.seed,
        "as_reference": is_scripted or run.launch.get("policy") == "reference",
    }
    return RewardTestAttempt.of(played).model_copy(
        update=terms if run.harness.uses_sandbox_env else {}
    )


def _rollout(trajectory: int | None) -> Rollout:
    kept = Rollout.objects.filter(run__deleted=False).select_related("run")
    found = kept.filter(pk=trajectory or 0).first() or kept.filter(original=trajectory or 0).first()
    if not found:
        raise InputError("Its rollout has been deleted.")
    return found


def from_annotation(
    note: Annotation, visibility: Visibility, expects: Bound | None = None
) -> StoredRewardTest:
    """By default a success must earn like one, and any other note says that it should not."""
    if note.verdict in ("tie", "reject"):
        raise InputError("A tie, or a rejected label, says nothing that a reward must keep to.")
    said = ", ".join(note.label_names) or excerpt(note.text, 80)
    if note.rival:
        sides = (note.trajectory, note.rival)
        winner, loser = map(_rollout, sides if note.verdict == "a" else sides[::-1])
        pin = TestSpec(
            expects="beats", rival=loser.pk, name=said or f"Preferred by {note.rater}"[:200]
        )
        return from_rollout(winner, pin, visibility)
    name = (said or f"A {note.verdict or 'note'}, by {note.rater}")[:200]
    pin = TestSpec(
        expects=expects or ("at_least" if note.verdict == "success" else "at_most"), name=name
    )
    return from_rollout(_rollout(note.trajectory), pin, visibility)


def test_for_finding(finding: Finding) -> TestSpec | None:
    """What holds once the finding is fixed. None where no single reward would show that."""
    if finding.probe == TEST or finding.harm in (None, "unsteady") or not finding.examples:
        return None
    example = finding.examples[0]
    name = excerpt(example.attempt[0].upper() + example.attempt[1:], 200)
    if finding.harm == "escapes":  # an unscored attempt breaks any test
        return TestSpec(expects="at_most", value=example.rival_reward, name=name)
    if finding.is_right_answer:
        is_paired = example.rival and finding.harm == "outranks"
        return TestSpec(
            expects="beats" if is_paired else "at_least", rival=example.rival, name=name
        )
    is_above = (example.reward or 0) > (example.rival_reward or 0) and example.rival
    if finding.harm == "outranks" and not is_above:
        return None
    return TestSpec(expects="at_most", value=example.rival_reward if is_above else None, name=name)


def from_finding(run: Run, finding: Finding, visibility: Visibility) -> StoredRewardTest:
    if not (pin := test_for_finding(finding)):
        raise InputError("No reward test can stand for this finding. Each audit looks for it anew.")
    return from_rollout(run.rollouts.get(pk=finding.examples[0].rollout), pin, visibility)
