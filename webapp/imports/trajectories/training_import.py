"""Storing a trainer's log as a training, or adding its new steps to the one that has the rest."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from django.utils import timezone

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import join_names, pluralize
from environments.formats.trajectories.trainer_logs import TrainerRollout
from rewards.analysis.curves import MetricSums
from rewards.imported_reward import ImportedRewardBuilder
from rewards.spec import Reward
from webapp.accounts.models import Project
from webapp.catalog import task_store
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo
from webapp.database import batches, insert_rows
from webapp.imports.trajectories import rollout_writing
from webapp.imports.trajectories.destination import (
    GatheringDestination,
    ImportDestination,
    MatchedDestination,
    environment_to_match,
)
from webapp.imports.trajectories.log_groups import LogGrouping
from webapp.imports.trajectories.log_reward import find_reward
from webapp.imports.trajectories.log_spool import LoggedStep, LogSpool
from webapp.imports.trajectories.run_import import RunImport
from webapp.imports.trajectories.spool import MAX_NAMED, earlier_imports
from webapp.runs.launch.launching import MAX_ROLLOUTS
from webapp.runs.models import Run
from webapp.runs.reports import results
from webapp.runs.run_types import ImportPlan
from webapp.runs.storage.writer import RolloutPlace
from webapp.training import monitor
from webapp.training.models import IdempotencyRecord, TrainingGroup, TrainingSession
from webapp.work import broker, leases

_GROUP = ("training_id", "number", "step", "held_out", "task_key", "name", "is_kept", "members")


class TrainingImport:
    """The training's run is an import, which is why it takes no requests of a trainer."""

    def __init__(self, job: RunImport, spool: LogSpool, bad: list[str], bad_count: int) -> None:
        """`job` has the names and the callbacks. `bad` has the causes of what was not read."""
        self.job, self.spool, self.bad, self.bad_count = job, spool, bad, bad_count
        self.matched = environment_to_match(job.project, job.names.environment)
        self.steps = spool.steps()
        self.groupings = {
            side: LogGrouping([step for step in self.steps if step.is_held_out == side])
            for side in {step.is_held_out for step in self.steps}
        }
        everything = ((step, rows) for step in self.steps for rows in self._groups(step))
        self.reward = find_reward(spool, everything)
        self.tally = ImportedRewardBuilder()
        self.message = ""
        self._written = 0

    def store(self) -> Run:
        earlier, known = ([], {}) if self.job.names.again else self._earlier()
        self.new = [step for step in self.steps if step.label not in known]
        changed = [step for step in self.steps if known.get(step.label, step.digest) != step.digest]
        self.bad += [
            f"{step.file}: {step.label} was imported before, with other rollouts. To import the "
            "log as it is now, ask to store it again (--again)."
            for step in changed[:MAX_NAMED]
        ]
        if not self.new:
            self.message = f"These steps were imported before, as training {earlier[0].pk}."
            return earlier[0]
        for step in self.steps:
            for row in range(len(step.offsets)):
                self.tally.add(self._load(step, row)[0])
        self.total = sum(len(step.offsets) for step in self.new)
        counts = f"{pluralize(self.total, 'rollout')} of "
        counts += pluralize(len({step.number for step in self.new}), "step")
        if run := next(filter(self._can_take_more, earlier), None):
            self._extend(run)
            self.message = f"Added {counts} to training {run.pk}."
        else:
            run = self._create(earlier)
            self.message = f"Imported {counts} as training {run.pk}."
        if not run.is_active:
            results.pack(run)
        return run

    def _groups(self, step: LoggedStep) -> Iterator[Sequence[int]]:
        return self.groupings[step.is_held_out].groups(step)

    def _load(self, step: LoggedStep, row: int) -> tuple[TrainerRollout, int]:
        record, size = self.spool.load(step, row)
        self.reward.apply(record)
        return record, size

    def _earlier(self) -> tuple[list[Run], dict[str, str]]:
        """The imports of this same training, the latest first, and the digests of their steps."""
        runs = earlier_imports(self.job.project, self.matched)
        receipts = IdempotencyRecord.objects.filter(training__run__in=runs)
        sharing: set[int] = set()
        for steps in batches(self.steps):
            found = receipts.filter(digest__in=[step.digest for step in steps])
            sharing.update(found.values_list("training", flat=True))
        earlier, known = [], dict[str, str]()
        for run in runs.filter(pk__in=sharing).select_related("training"):
            stored = dict(receipts.filter(training=run.pk).values_list("request", "digest"))
            changed = [
                step for step in self.steps if stored.get(step.label) not in (None, step.digest)
            ]
            # Two trainings with one seed begin alike, and then differ. But the last file of one
            # training may have been half written when it was imported.
            last = run.training.step
            if not changed or (last > 2 and all(step.number == last for step in changed)):
                earlier.append(run)
                known |= stored
        return earlier, known

    def _can_take_more(self, run: Run) -> bool:
        """Only if its figures keep their meaning."""
        logged = monitor.reward_of(run.training)
        return (
            run.total + self.total <= MAX_ROLLOUTS
            and _shape(logged) == _shape(self.reward.spec(self.tally.ranges))
            and bool(self.matched or _shape(run.reward.spec) == _shape(self.tally.reward()))
        )

    def _find_tasks(self, destination: ImportDestination) -> Version:
        self.destination, self.keys, systems = (
            destination,
            dict[str, list[str | None]](),
            set[str](),
        )
        for step in self.new:
            keys = self.keys[step.label] = []
            for rows in self._groups(step):
                record = self._load(step, rows[0])[0]
                keys.append(destination.task_key(record, len(rows)))
                if len(systems) < 2:
                    systems.add(record.conversation.system)
        self.bad += destination.unmatched
        save_info = SaveInfo(self.job.author, f"From {self.job.title}.")
        system = systems.pop() if len(systems) == 1 else ""
        version = destination.version(self.tally, system, save_info)
        self.job.on_environment(version.environment)
        self.stored = task_store.task_set(version).stored
        return version

    def _create(self, earlier: list[Run]) -> Run:
        job = self.job
        if self.matched:
            matching = MatchedDestination(self.matched.head)
            version = self._find_tasks(matching)
            if matching.unmatched_count == self.total:
                raise matching.refusal()
        else:
            name = job.names.environment.strip() or job.title
            environment = GatheringDestination.environment_named(job.project, name)
            version = self._find_tasks(GatheringDestination(environment))
        run = rollout_writing.new_run(version, job.author, is_matched=bool(self.matched))
        run.name = job.names.name.strip() or job.title[:255]
        run.policy = f"trainer:{min(self.spool.formats)}"
        if earlier:
            run.notice = (
                f"The earlier steps are in training {earlier[0].pk}. These stand apart, as their "
                "parts or weights differ. To have all in one, import again with --again."
            )
        self._describe(run)
        with rollout_writing.hidden(run) as held:
            training = TrainingSession.objects.create(
                run=run, version=version, keep_share=1, idle_seconds=0, seen=timezone.now()
            )
            for step in self.new:
                self._write(training, step, held)
            with job.finishing(), held.writing():
                Project.objects.select_for_update().get(pk=job.project.pk)
                if not job.names.again and self._earlier()[0] != earlier:
                    raise InputError("The same steps were imported meanwhile.")
                training.save()
                rollout_writing.save_filled(run)
                if not self.matched:
                    Environment.objects.filter(pk=run.environment_id).update(archived=False)
        return run

    def _extend(self, run: Run) -> None:
        """A step at a time, so after a crash the next import goes on where this one ended."""
        revision, is_done = run.revision, False
        with leases.hold(run.work) as held:
            if not held or not Run.objects.filter(pk=run.pk, revision=revision).exists():
                raise InputError(
                    f"Training {run.pk} is being graded or added to. Import again after that."
                )
            training = run.training
            if self.matched:
                self._find_tasks(MatchedDestination(run.version))
            else:
                version = self._find_tasks(GatheringDestination(run.environment))
                run.version = training.version = version
                if version.reward.spec.part_keys not in run.graders:  # a range has grown
                    run.graders.append(version.reward.spec.part_keys)
            self._describe(run)
            training.seen = timezone.now()
            for step in self.new:
                with held.writing():
                    self._write(training, step, held)
                    training.save()
                    rollout_writing.save_filled(run)
            is_done = True
        if not is_done:
            raise leases.LeaseLost(run.work)
        if run.is_active:
            broker.notify_workers(run.work)

    def _write(self, training: TrainingSession, step: LoggedStep, held: leases.HeldLease) -> None:
        """The caller saves the training and its run."""
        writer = rollout_writing.ImportWriter(training.run, held, self.tally)
        reward, sums, keys = monitor.reward_of(training), MetricSums(), self.keys[step.label]

        def group_rows() -> Iterator[tuple[object, ...]]:
            for rows, key in zip(self._groups(step), keys, strict=True):
                training.group_count += 1
                number, members = training.group_count, []
                for attempt, row in enumerate(rows, 1):
                    record, size = self._load(step, row)
                    members.append(self.reward.metrics(record))
                    if key:
                        place = RolloutPlace(self.stored[key], key, number, attempt, step.label)
                        writer.add(record, place, size)
                sums.add_group(reward, members)
                self._written += len(rows)
                self.job.tell(self._written / self.total)
                where = training.pk, number, step.number, step.is_held_out
                yield *where, key or "", "", bool(key), jsondata.dump(members)

        for rows in batches(group_rows()):
            with held.writing():
                insert_rows(TrainingGroup, _GROUP, rows)
        writer.flush()
        with held.writing():
            training.points.create(
                step=step.number, held_out=step.is_held_out, group_count=len(keys), sums=sums.cells
            )
            training.receipts.create(request=step.label, digest=step.digest)
        training.received += len(step.offsets)
        training.step = max(training.step, step.number)

    def _describe(self, run: Run) -> None:
        """What earlier imports into it said stays."""
        steps = self.new
        merged = sum(self.groupings[step.is_held_out].count_merged(step) for step in steps)
        trained = [step for step in steps if not step.is_held_out]
        reused = sum(first.replies == second.replies for first, second in pairwise(trained))
        unmatched = self.destination.unmatched_count
        notes = {
            "Left out, as they could not be read as the log": (self.bad_count, "record"),
            "Left out, as the files hold them twice": (self.spool.repeats, "rollout"),
            "In the curves but not kept, as they match no single task": (unmatched, "rollout"),
            "Taken as one group, as the log does not tell its groups apart": (
                merged,
                "repeated prompt",
            ),
            "With the same completions as the step before": (reused, "step"),
        }
        said = [f"{text}: {pluralize(*count)}." for text, count in notes.items() if count[0]]
        if unshown := list(self.spool.has_value.keys() - self.reward.names):
            said.append(f"Left out, as a reward has too few parts: {join_names(sorted(unshown))}.")
        if said and run.pk:
            said.insert(0, f"From step {steps[0].number:,} on:")
        run.notice = " ".join([run.notice, *said]).strip()
        run.update_plan(
            left_out=list(dict.fromkeys([*run.plan_as(ImportPlan).left_out, *self.bad])),
            logged_reward=self.reward.spec(self.tally.ranges).plain(),
            weights_found=self.reward.finding,
        )


def _shape(reward: Reward) -> list[tuple[str, str, float]]:
    return [(part.name, part.role, part.weight) for part in reward.parts]
