"""Storing other tools' trajectories as a run. It is hidden until the last of them is in."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import excerpt, join_names, pluralize
from environments.formats.trajectories import Found, ImportedAnnotation, ImportedRollout
from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading.measure import measure_here
from rewards.imported_reward import ImportedRewardBuilder
from rewards.spec import Reward
from webapp.accounts.models import Project, User
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.trajectories.spool import ImportSpool, SpooledRecord
from webapp.imports.trajectories.task_matching import ImportedTasks
from webapp.runs.models import UNNAMED_POLICY, Run
from webapp.runs.reports import results
from webapp.runs.storage.writer import (
    FinishedRollout,
    RolloutOutcome,
    RolloutPlace,
    RolloutWriter,
    describe_outcome,
)
from webapp.work import leases

BATCH_ROLLOUTS, BATCH_BYTES = 500, 4_000_000


class ImportNames(Config):
    name: str = Field("", max_length=255, title="Name of the run", description="Empty: the file’s.")
    environment: str = Field(
        "",
        max_length=120,
        title="Name of its environment",
        description="Imports under one name can be compared. Empty: the task set’s, or the file’s.",
    )
    model: str = Field(
        "",
        max_length=200,
        title="Labelled by the model",
        description="If one made the files’ preferences.",
    )
    again: bool = Field(False, title="Also store what was imported before")


@dataclass
class RunImport:
    project: Project
    title: str  # of the files
    names: ImportNames
    author: User | None
    tell: Callable[[float], None] = lambda _: None  # the share that is stored
    finishing: Callable[[], AbstractContextManager[object]] = transaction.atomic
    on_environment: Callable[[Environment], None] = lambda _: None  # once it is known
    remarks: list[ImportedAnnotation] = field(default_factory=list)
    bad: list[str] = field(default_factory=list)
    is_new: bool = False

    def store(self, found: Iterable[Found]) -> Run:
        """The new run, or the one that has all of these already."""
        with tempfile.TemporaryFile() as spool_file:
            self.spool = spool = ImportSpool(spool_file, found)
            self.remarks, self.bad = spool.remarks, spool.bad
            if not spool.spooled_records:
                raise InputError(self._why_none())
            self.known = {} if self.names.again else spool.known(self.project)
            spooled_records = [
                spooled for spooled in spool.spooled_records if spooled.identity not in self.known
            ]
            if not spooled_records:
                [(holder, _)] = Counter(self.known.values()).most_common(1)
                return self.project.runs.get(pk=holder)
            run = self._store(spooled_records)
        self.is_new = True
        results.pack(run)
        return run

    def _why_none(self) -> str:
        if self.remarks:
            return f"{self.title} holds only labels. Import it along with its trajectories."
        more = self.spool.bad_count - 1
        others = f" (and {pluralize(more, 'more fault')})" if more else ""
        return self.bad[0] + others if self.bad else f"{self.title} holds no trajectory."

    def _store(self, spooled_records: list[SpooledRecord]) -> Run:
        self.tally = ImportedRewardBuilder()
        sets, systems, policies = set(), set(), set()
        for record in self.spool.records(spooled_records):
            self.tally.add(record)
            sets.add(record.collection)
            systems.add(jsondata.digest(record.conversation.system))
            policies.add(record.policy)
        environment = self._environment(next(iter(sets)) if len(sets) == 1 else "")
        present = task_store.tasks_of(environment.head) if environment.pk else []
        tasks, places = ImportedTasks(present, len(sets) > 1), {}
        groups: dict[tuple[str, str], int] = {}
        for spooled, record in zip(
            spooled_records, self.spool.records(spooled_records), strict=True
        ):
            key = tasks.key(record)
            group = groups.setdefault((key, record.group), len(groups) + 1)
            places[spooled.offset] = group, record.attempt, key
        system = record.conversation.system if len(systems) == 1 else ""
        version = self._version(environment, tasks, Harness(system=system))
        self.on_environment(environment)
        run = Run(project=self.project, environment=environment, version=version)
        run.kind, run.state, run.author = Run.Kind.IMPORT, Run.State.FINISHED, self.author
        run.name, run.total = self.names.name.strip() or self.title[:255], len(spooled_records)
        self.has_labels = len(policies) > 1
        run.policy = "several policies" if self.has_labels else policies.pop() or UNNAMED_POLICY
        run.launch, run.graders = {"policy": "recorded"}, [version.reward.spec.part_keys]
        run.notice = self._notice(spooled_records)
        run.update_plan(left_out=self.bad)
        spooled_records.sort(key=lambda spooled: places[spooled.offset][:2])
        with _hidden(run) as held:
            self._fill(
                run, held, spooled_records, [places[spooled.offset] for spooled in spooled_records]
            )
            with self.finishing(), held.writing():
                self._reveal(run)
        return run

    def _environment(self, collection: str) -> Environment:
        name = excerpt(self.names.environment.strip() or collection or self.title, 120)
        found = (
            self.project.environments.filter(collection=name).order_by("archived", "-id").first()
        )
        about = "Made by importing trajectories. Their tools and graders did not come along."
        return found or Environment(
            project=self.project, name=name, description=about, collection=name, archived=True
        )

    def _version(self, environment: Environment, tasks: ImportedTasks, harness: Harness) -> Version:
        """It has the source's reward. One that someone has edited since is then put back."""
        before = environment.head.reward if environment.pk else None
        reward = self.tally.reward(before.spec if before else None)
        change = VersionChange(
            None if before else harness, reward, task_store.store(tasks.new.values())
        )
        version = versions.save(environment, change, SaveInfo(self.author, f"From {self.title}."))
        imported = Run.with_deleted.filter(kind=Run.Kind.IMPORT, version__reward=before)
        is_edited = before and before.spec.parts and not (reward.parts and imported.exists())
        if before and is_edited and before.spec != reward:
            save_info = SaveInfo(self.author, "Back to the reward as it was before the import.")
            versions.save(environment, VersionChange(reward=before.spec), save_info)
        return version

    def _notice(self, spooled_records: list[SpooledRecord]) -> str:
        spool, runs = self.spool, join_names(map(str, sorted(set(self.known.values()))))
        repeats = 0 if self.remarks else spool.repeats
        notes = {
            "Left out, as they could not be read": (spool.bad_count, "record"),
            f"Left out, as run {runs} has them": (len(self.known), "rollout"),
            "Left out, as the files hold them twice": (repeats, "rollout"),
        }
        said = [f"{text}: {pluralize(*count)}." for text, count in notes.items() if count[0]]
        paid = [spooled for spooled in spooled_records if spooled.reward is not None]
        if count := sum(spooled.has_error for spooled in paid):
            mean = sum(spooled.reward or 0 for spooled in paid) / len(paid)
            said.append(
                f"Unscored, as an error ended them, though the source gave a reward: "
                f"{pluralize(count, 'rollout')}. With those, the source’s mean is {mean:.4g}."
            )
        return " ".join(said)

    def _fill(
        self,
        run: Run,
        held: leases.HeldLease,
        spooled_records: list[SpooledRecord],
        places: list[tuple[int, int, str]],
    ) -> None:
        stored, attempts = task_store.task_set(run.version).stored, Counter[int]()
        batch: list[tuple[ImportedRollout, RolloutPlace]] = []
        size = 0
        records = self.spool.records(spooled_records)
        for done, (record, (group, _, key)) in enumerate(zip(records, places, strict=True), 1):
            attempts[group] += 1
            label = (record.policy or UNNAMED_POLICY) if self.has_labels else ""
            batch.append((record, RolloutPlace(stored[key], key, group, attempts[group], label)))
            size += spooled_records[done - 1].size
            if done == len(spooled_records) or len(batch) == BATCH_ROLLOUTS or size > BATCH_BYTES:
                self._write(run, held, batch)
                self.tell(done / len(spooled_records))
                batch, size = [], 0

    def _write(
        self,
        run: Run,
        held: leases.HeldLease,
        batch: Sequence[tuple[ImportedRollout, RolloutPlace]],
    ) -> None:
        played = [self._trajectory(record) for record, _ in batch]
        graded = _graded(run.reward.spec, played)
        writer = RolloutWriter(run.pk)
        for (record, place), trajectory, result in zip(batch, played, graded, strict=True):
            outcome = _with_totals(record, describe_outcome(trajectory, result))
            finished = FinishedRollout(place.stored_id, trajectory, result, outcome)
            writer.add(place, finished, _origin(record, trajectory))
        with held.writing():
            writer.write()
        run.scored += writer.scored
        run.reward_sum += writer.reward_sum

    def _trajectory(self, record: ImportedRollout) -> Trajectory:
        conversation, scores = record.conversation, self.tally.scores(record)
        return Trajectory(
            conversation.system,
            conversation.prompt,
            conversation.steps,
            record.stop,
            record.error,
            conversation.tools,
            scores=scores,
        )

    def _reveal(self, run: Run) -> None:
        Project.objects.select_for_update().get(pk=self.project.pk)
        rivals = self.project.runs.filter(kind=Run.Kind.IMPORT, ended__gte=run.created)
        if (
            not self.names.again
            and rivals.exists()
            and self.spool.known(self.project).keys() - self.known.keys()
        ):
            raise InputError("The same trajectories were imported meanwhile.")
        run.deleted, run.unscored, run.ended = False, run.total - run.scored, timezone.now()
        run.save()
        Environment.objects.filter(pk=run.environment_id).update(archived=False)


@contextmanager
def _hidden(run: Run) -> Iterator[leases.HeldLease]:
    """It counts as deleted, so once nobody holds it, a worker clears away what there is."""
    with ExitStack() as stack:
        with transaction.atomic():
            run.deleted = True
            run.save()
            held = stack.enter_context(leases.hold(run.work))
        assert held is not None
        yield held
    if run.deleted:  # `hold` ends quietly where a lease is lost
        raise leases.LeaseLost(run.work)


def _graded(reward: Reward, played: Sequence[Trajectory]) -> list[Breakdown | None]:
    graders = reward.graders.items()
    found = [{key: measure_here((spec, _ANY, t)) for key, spec in graders} for t in played]
    pairs = zip(played, break_down(reward, found), strict=True)
    return [None if trajectory.stop == Stop.ERROR else result for trajectory, result in pairs]


def _with_totals(record: ImportedRollout, outcome: RolloutOutcome) -> RolloutOutcome:
    """The source's own totals come before the sums over steps."""
    totals = {name: getattr(record, name) for name in ("input_tokens", "output_tokens", "seconds")}
    return outcome._replace(**{name: total for name, total in totals.items() if total is not None})


def _origin(record: ImportedRollout, played: Trajectory) -> tuple[Any, ...]:
    tools = [vars(tool) for tool in played.tools]
    told = {"system": played.system, "prompt": played.prompt, "tools": tools}
    facts = {
        **record.facts,
        "format": record.format,
        "source": "/".join(record.place.split("/")[-3:]),
    }
    return record.identity, *map(
        jsondata.dump, (told, played.scores, record.conversation.positions, facts)
    )


_ANY = Task(id="any", prompt="The imported grader reads no task.")
