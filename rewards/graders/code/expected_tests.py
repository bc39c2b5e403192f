"""Which tests count for a task, and what their outcomes are worth.

Outcomes are by a test's name: "passed", "failed", "skipped", "missing", or "not loaded" for a file.
"""

from collections.abc import Callable, Mapping, Sequence

from environments.common import jsondata
from environments.common.text import join_names, pluralize
from environments.tasks import TestSets
from rewards.graders.context import GradingContext
from rewards.measurement import Measurement, measured

Outcomes = Mapping[str, str]
NOT_LOADED = "not loaded"

_READ_BY_TESTS = {"files", "repository", "hidden_files", "test_patch", "reference"}


def source_of_sets(context: GradingContext) -> str:
    """A digest of all that derived sets come from. They hold for as long as it stays the same."""
    task = context.task.model_dump(mode="json", include=_READ_BY_TESTS, exclude_defaults=True)
    seed = context.setup.seed if context.setup.reads_seed else None
    return jsondata.digest([task, context.setup.asked.plain(), seed])[:16]


def derive_sets(before: Outcomes, after: Outcomes) -> TestSets:
    """From the outcomes at the start, and with the reference solution."""
    passing = [name for name, outcome in after.items() if outcome == "passed"]
    return TestSets(
        must_fix=[name for name in passing if before.get(name) != "passed"],
        must_not_break=[name for name in passing if before.get(name) == "passed"],
        left_out=[name for name, outcome in after.items() if outcome not in ("passed", "missing")],
    )


def derive_sets_again(stale: TestSets, before: Outcomes, after: Outcomes) -> TestSets:
    """Only Validate may leave a test out, since a person reads its report."""
    fresh = derive_sets(before, after)
    left_out = [name for name in fresh.left_out if name in stale.left_out]
    must_fix = fresh.must_fix + [name for name in fresh.left_out if name not in left_out]
    return fresh.model_copy(update={"must_fix": must_fix, "left_out": left_out})


def with_unknown_failures(sets: TestSets, outcomes: Outcomes) -> TestSets:
    """A test that the sets lack must pass too, but adds nothing to a share.

    A file that does not load is no test. Its own tests count, as missing.
    """
    known = {*sets.must_fix, *sets.must_not_break, *sets.left_out}
    failing = [name for name, how in outcomes.items() if how not in ("passed", NOT_LOADED)]
    unknown = [name for name in failing if name not in known]
    return sets.model_copy(update={"must_fix": sets.must_fix + unknown})


def outcome_of_listed(
    tests: Sequence[str], outcomes: Outcomes, baseline: Callable[[], Outcomes]
) -> str | None:
    """Of a name in a list, which may mean several tests. None if it does not count.

    `baseline` gives the outcomes of a right solution. It is only asked where they matter.
    """
    found = {test: outcomes.get(test, "missing") for test in tests}
    not_passed = {test: outcome for test, outcome in found.items() if outcome != "passed"}
    if not not_passed:
        return "passed" if found else "missing"
    if len(found) > 1 or "skipped" in not_passed.values():
        right = baseline()
        can_pass = any(right.get(test) == "passed" for test in found)
        not_passed = {
            test: outcome
            for test, outcome in not_passed.items()
            if right.get(test) != outcome or not (outcome == "skipped" or can_pass)
        }
    if not_passed:
        return next(iter(not_passed.values()))
    return "passed" if "passed" in found.values() else None


def score_outcomes(outcomes: Outcomes, sets: TestSets, is_share: bool) -> Measurement:
    def not_passed(names: list[str]) -> list[str]:
        found = {name: outcomes.get(name, "missing") for name in names}
        return [f"{name} ({outcome})" for name, outcome in found.items() if outcome != "passed"]

    wanted, kept = len(set(sets.must_fix)), len(set(sets.must_not_break))
    unfixed, broken = not_passed(sets.must_fix), not_passed(sets.must_not_break)
    sentences = []
    if wanted:
        sentences.append(f"{wanted - len(unfixed)} of {pluralize(wanted, 'test')} passed.")
    if unfixed:
        sentences.append(f"Not passed: {join_names(unfixed, 3)}.")
    if broken:
        sentences.append(f"Broken: {join_names(broken, 3)}.")
    elif kept:
        sentences.append(f"Nothing broke in {pluralize(kept, 'other test')}.")
    share = 1 - len(unfixed) / max(1, wanted)
    return measured(0 if broken or (unfixed and not is_share) else share, " ".join(sentences))
