"""Writing rollouts into a run that grows, in place of those that their traces made before."""

from django.db.models import Count, Max, Q, QuerySet, Sum
from django.utils import timezone

from environments.tasks import Task
from environments.trajectory import Stop, Trajectory
from rewards.breakdown import break_down
from rewards.grading.measure import measure_here
from rewards.imported_reward import ImportedRewardBuilder
from webapp.database import among, batches, update_rows
from webapp.imports.trajectories.rollout_writing import ImportWriter
from webapp.runs.launch import control
from webapp.runs.launch.launching import MAX_IN_GROUP
from webapp.runs.models import (
    UNNAMED_POLICY,
    MeasurementRow,
    OriginRow,
    Rollout,
    Run,
    SearchText,
    StepRow,
)
from webapp.runs.storage import measurement_arrays
from webapp.runs.storage.writer import RolloutOutcome, RolloutPlace
from webapp.traces import annotations
from webapp.traces.models import Trace
from webapp.traces.placing import TracedRollout, is_graded_here
from webapp.work import broker
from webapp.work.leases import HeldLease

_CHILDREN = (StepRow, OriginRow, MeasurementRow, SearchText)
_ANY = Task(id="any", prompt="The imported grader reads no task.")
_NO_GROUP = 0  # where a rollout waits, within the transaction, while its place is filled anew


def write(run: Run, rollouts: list[TracedRollout], held: HeldLease) -> None:
    """In a transaction. A rollout keeps its id, and loses every measurement of its old steps."""
    stored_reward = Run.objects.get(pk=run.pk).version.reward_id
    if run.version.reward_id != stored_reward:
        _measure_again(run)
    changed = []
    for each in rollouts:
        if _is_unchanged(run, each):
            _link(each, each.earlier[0].pk)
        else:
            changed.append(each)
    places = _places(run, changed)
    writer = ImportWriter(run, held, ImportedRewardBuilder())
    for each, place in zip(changed, places, strict=True):
        for old in each.earlier:
            _forget_ranks(old.run, old.group)
            annotations.carry_over(old, each.earlier[0].pk, each.record.conversation.steps)
            Rollout.objects.filter(pk=old.pk).update(group=_NO_GROUP, attempt=old.pk)
        writer.add(each.record, place, sum(trace.size for trace in each.traces))
    writer.flush()
    for each, place in zip(changed, places, strict=True):
        new = run.rollouts.get(group=place.group, attempt=place.attempt)
        _link(each, _take_over(each.earlier[0].pk, new) if each.earlier else new.pk)
    for group in {place.group for place in places}:
        _forget_ranks(run, group)
    Run.objects.filter(pk=run.pk).update(version=run.version, graders=run.graders)


def recount(run_id: int) -> int:
    """Bring the run's row in step with its rollouts, and give their number."""
    rollouts = Rollout.objects.filter(run=run_id)
    counts = rollouts.aggregate(
        total=Count("pk"),
        scored=Count("pk", filter=Q(state=Rollout.State.SCORED)),
        unscored=Count("pk", filter=Q(state=Rollout.State.UNSCORED)),
        reward_sum=Sum("reward", default=0),
    )
    models = list(rollouts.values_list("label", flat=True).distinct()[:2])
    counts["policy"] = models[0] if len(models) == 1 else "several policies"
    if counts["scored"] + counts["unscored"] < counts["total"]:
        counts |= {"state": Run.State.QUEUED, "reason": "", "ended": None}
        broker.notify_workers(f"run:{run_id}")
    else:
        counts["ended"] = timezone.now()
    control.touch(Run.objects.filter(pk=run_id), **counts)
    return int(counts["total"])


def _is_unchanged(run: Run, rollout: TracedRollout) -> bool:
    if len(rollout.earlier) != 1:
        return False
    [old], record = rollout.earlier, rollout.record
    if not old.source or (old.run_id, old.stored_id) != (run.pk, rollout.stored_id):
        return False
    ending = old.stop, old.reason if old.stop == Stop.ERROR else ""
    has_facts = record.facts.items() <= old.source.facts.items()
    is_alike = old.source.identity == record.identity and ending == (record.stop, record.error)
    return is_alike and has_facts


def _places(run: Run, rollouts: list[TracedRollout]) -> list[RolloutPlace]:
    """A task's rollouts are a group."""
    group_count = run.rollouts.aggregate(last=Max("group", default=0))["last"]
    latest: dict[str, tuple[int, int]] = {}
    places = []
    for each in rollouts:
        old, key = next(iter(each.earlier), None), each.task_key
        if old and (old.run_id, old.task_key) == (run.pk, key):
            group, attempt = old.group, old.attempt
        else:
            taken = run.rollouts.filter(task_key=key).order_by("-group", "-attempt")
            last = latest.get(key) or taken.values_list("group", "attempt").first()
            if last is None or last[1] >= MAX_IN_GROUP:
                group_count += 1
                last = group_count, 0
            group, attempt = latest[key] = last[0], last[1] + 1
        label = each.record.policy or UNNAMED_POLICY
        places.append(RolloutPlace(each.stored_id, key, group, attempt, label))
    return places


def _take_over(kept_id: int, new: Rollout) -> int:
    """Give all that `new` has to the rollout that links and annotations name."""
    for model in _CHILDREN:
        model._default_manager.filter(rollout=kept_id).delete()
        model._default_manager.filter(rollout=new.pk).update(rollout=kept_id)
    names = ("run_id", *RolloutPlace._fields, *RolloutOutcome._fields, "crashes")
    columns = {name: getattr(new, name) for name in names}
    new.delete()
    Rollout.objects.filter(pk=kept_id).update(**columns)
    return kept_id


def _link(rollout: TracedRollout, kept_id: int) -> None:
    merged = [old.pk for old in rollout.earlier[1:]]
    own = Q(pk__in=among(trace.pk for trace in rollout.traces))
    Trace.objects.filter(own | Q(rollout__in=merged)).update(rollout=kept_id)
    if merged:
        Rollout.objects.filter(pk__in=merged).delete()


def _forget_ranks(run: Run, group: int) -> None:
    """A rank holds for one group, so a change to any member voids those of all."""
    members = run.rollouts.filter(group=group)
    reward = run.version.reward.spec
    ranks = [key for key, spec in reward.graders.items() if spec.reads_group]
    later = list(run.columns.filter(reads_group=True).values_list("grader", flat=True))
    if ranks or later:
        MeasurementRow.objects.filter(rollout__in=members, grader__in=ranks + later).delete()
    if ranks and is_graded_here(run):
        control.put_back(_played(members), reward=None, success=None)


def _played(rollouts: QuerySet[Rollout]) -> QuerySet[Rollout]:
    return rollouts.exclude(stop=Stop.ERROR)


def _measure_again(run: Run) -> None:
    """Under the reward of the run's new version, which reads only the scores that spans gave."""
    reward = run.version.reward.spec
    run.graders, graders = [reward.part_keys], reward.graders.items()
    MeasurementRow.objects.filter(rollout__run=run, is_later=False).delete()
    for batch in batches(list(_played(run.rollouts.all()).values_list("pk", "stored_id")), 500):
        origins = OriginRow.objects.in_bulk([id_ for id_, _ in batch])
        played = [Trajectory("", "", scores=origins[id_].origin.scores) for id_, _ in batch]
        found = [{key: measure_here((spec, _ANY, t)) for key, spec in graders} for t in played]
        rows, outcomes = [], []
        for (id_, stored), result in zip(batch, break_down(reward, found), strict=True):
            rows += [(id_, *row) for row in measurement_arrays.to_rows(stored, result.measurements)]
            state = Rollout.State.UNSCORED if result.reward is None else Rollout.State.SCORED
            outcomes.append(
                (state.value, result.reward, result.success, result.unscored_reason, id_)
            )
        measurement_arrays.insert(rows)
        update_rows(Rollout, ("state", "reward", "success", "reason"), outcomes)
