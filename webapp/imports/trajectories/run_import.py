"""Storing other tools' trajectories as a run. It is hidden until the last of them is in."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from django.db import transaction
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import join_names, pluralize
from environments.formats.trajectories import ImportedAnnotation
from rewards.imported_reward import ImportedRewardBuilder
from webapp.accounts.models import Project, User
from webapp.catalog import task_store
from webapp.catalog.models import Environment
from webapp.catalog.versions import SaveInfo
from webapp.imports.trajectories import rollout_writing
from webapp.imports.trajectories.destination import (
    GatheringDestination,
    ImportDestination,
    MatchedDestination,
    environment_to_match,
)
from webapp.imports.trajectories.spool import ImportSpool, SpooledRecord
from webapp.runs.launch.launching import MAX_IN_GROUP
from webapp.runs.models import UNNAMED_POLICY, Run
from webapp.runs.reports import results
from webapp.runs.storage.writer import RolloutPlace
from webapp.work import leases

_Places = dict[int, tuple[int, int, str]]
"""A record's group, its order within the group and its task, by its offset in the spool."""


class ImportNames(Config):
    name: str = Field("", max_length=255, title="Name of the run", description="Empty: the file’s.")
    environment: str = Field(
        "",
        max_length=120,
        title="Environment",
        description="The name or id of one of yours, whose reward then grades the rollouts. "
        "Any other name makes a new one. Empty: the task set’s name, or the file’s.",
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

    def store(self, spool: ImportSpool) -> Run:
        """The new run, or the one that has all of these already."""
        self.matched = environment_to_match(self.project, self.names.environment)
        self.spool, self.remarks, self.bad = spool, spool.remarks, spool.bad
        if not spool.spooled_records:
            raise InputError(self._why_none())
        self.known = {} if self.names.again else spool.known(self.project, self.matched)
        spooled_records = [
            spooled for spooled in spool.spooled_records if spooled.identity not in self.known
        ]
        run = self._store(spooled_records) if spooled_records else None
        if run is None:
            [(holder, _)] = Counter(self.known.values()).most_common(1)
            return self.project.runs.get(pk=holder)
        self.is_new = True
        if not run.is_active:
            results.pack(run)
        return run

    def _why_none(self) -> str:
        if self.remarks:
            return f"{self.title} holds only labels. Import it along with its trajectories."
        more = self.spool.bad_count - 1
        others = f" (and {pluralize(more, 'more fault')})" if more else ""
        return self.bad[0] + others if self.bad else f"{self.title} holds no trajectory."

    def _store(self, spooled_records: list[SpooledRecord]) -> Run | None:
        """None if all that match a task were imported before."""
        sets, systems, policies = self._survey(spooled_records)
        self.destination = destination = self._destination(sets)
        places = self._places(spooled_records)
        self.bad += destination.unmatched
        if not places and isinstance(destination, MatchedDestination):
            if self.known:
                return None
            raise destination.refusal()
        spooled_records = [spooled for spooled in spooled_records if spooled.offset in places]
        spooled_records.sort(key=lambda spooled: places[spooled.offset][:2])
        system = next(iter(systems)) if len(systems) == 1 else ""
        save_info = SaveInfo(self.author, f"From {self.title}.")
        version = destination.version(self.tally, system, save_info)
        self.on_environment(version.environment)
        run = rollout_writing.new_run(version, self.author, is_matched=bool(self.matched))
        run.name = self.names.name.strip() or self.title[:255]
        self.has_labels = len(policies) > 1
        run.policy = "several policies" if self.has_labels else policies.pop() or UNNAMED_POLICY
        run.notice = self._notice(spooled_records)
        run.update_plan(left_out=self.bad)
        with rollout_writing.hidden(run) as held:
            self._fill(run, held, spooled_records, places)
            with self.finishing(), held.writing():
                self._reveal(run)
        return run

    def _survey(self, spooled_records: list[SpooledRecord]) -> tuple[set[str], set[str], set[str]]:
        """Tally the scores. Gives the task sets, up to two system prompts, and the policies."""
        self.tally = ImportedRewardBuilder()
        sets, systems, policies = set[str](), set[str](), set[str]()
        for record in self.spool.outlines(spooled_records):
            self.tally.add(record)
            sets.add(record.collection)
            policies.add(record.policy)
            if len(systems) < 2:
                systems.add(record.conversation.system)
        return sets, systems, policies

    def _destination(self, sets: set[str]) -> ImportDestination:
        if self.matched:
            return MatchedDestination(self.matched.head)
        collection = next(iter(sets)) if len(sets) == 1 else ""
        name = self.names.environment.strip() or collection or self.title
        environment = GatheringDestination.environment_named(self.project, name)
        return GatheringDestination(environment, is_mixed=len(sets) > 1)

    def _places(self, spooled_records: list[SpooledRecord]) -> _Places:
        """Of the records that have a task."""
        places: _Places = {}
        groups, sizes = dict[tuple[str, str, int], int](), Counter[tuple[str, str]]()
        records = self.spool.outlines(spooled_records)
        for spooled, record in zip(spooled_records, records, strict=True):
            if key := self.destination.task_key(record):
                overflow = sizes[key, record.group] // MAX_IN_GROUP
                sizes[key, record.group] += 1
                group = groups.setdefault((key, record.group, overflow), len(groups) + 1)
                places[spooled.offset] = group, record.attempt, key
        return places

    def _notice(self, spooled_records: list[SpooledRecord]) -> str:
        spool, runs = self.spool, join_names(map(str, sorted(set(self.known.values()))))
        repeats = 0 if self.remarks else spool.repeats
        notes = {
            "Left out, as they could not be read": (spool.bad_count, "record"),
            "Left out, as they match no single task": (self.destination.unmatched_count, "rollout"),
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
        if self.matched and paid:
            mean = sum(spooled.reward or 0 for spooled in paid) / len(paid)
            said.append(
                f"The rewards are this environment’s. The source’s mean is {mean:.4g}, over "
                f"{pluralize(len(paid), 'rollout')}, and each replay shows its logged scores."
            )
        return " ".join(said)

    def _fill(
        self,
        run: Run,
        held: leases.HeldLease,
        spooled_records: list[SpooledRecord],
        places: _Places,
    ) -> None:
        stored, attempts = task_store.task_set(run.version).stored, Counter[int]()
        writer = rollout_writing.ImportWriter(run, held, self.tally)
        records = self.spool.records(spooled_records)
        for spooled, record in zip(spooled_records, records, strict=True):
            group, _, key = places[spooled.offset]
            attempts[group] += 1
            label = (record.policy or UNNAMED_POLICY) if self.has_labels else ""
            place = RolloutPlace(stored[key], key, group, attempts[group], label)
            if writer.add(record, place, spooled.size):
                self.tell(run.total / len(spooled_records))
        writer.flush()

    def _reveal(self, run: Run) -> None:
        Project.objects.select_for_update().get(pk=self.project.pk)
        rivals = self.project.runs.filter(kind=Run.Kind.IMPORT).exclude(ended__lt=run.created)
        if (
            not self.names.again
            and rivals.exists()
            and self.spool.known(self.project, self.matched).keys() - self.known.keys()
        ):
            raise InputError("The same trajectories were imported meanwhile.")
        rollout_writing.save_filled(run)
        if not self.matched:
            Environment.objects.filter(pk=run.environment_id).update(archived=False)
