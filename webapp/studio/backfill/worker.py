"""A worker's side of a backfill: text graders first, then sandboxes and judges, group by group."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from django.db.models import F
from django.utils import timezone

from environments.common.errors import InputError
from environments.policies.base import EpisodeSpec
from environments.policies.noop import NoopPolicy
from environments.tasks import Split
from environments.trajectory import Trajectory
from rewards.analysis.groups import Ints
from rewards.combine import Flags
from rewards.grading.judges import CONCURRENCY, JudgeClient
from rewards.grading.measure import in_pool
from rewards.grading.pipeline import GradingItem, GradingPipeline
from rewards.grading.runner import RolloutRunner
from rewards.measurement import Measurement, Status
from rewards.spec import Reward
from webapp.catalog import judges
from webapp.database import DatabaseThread, among
from webapp.runs.models import Run
from webapp.runs.reports.results import RunResults
from webapp.runs.storage import measurement_arrays, staleness, trajectories
from webapp.runs.storage.measurement_arrays import Found
from webapp.studio import selection
from webapp.studio.backfill import backfills
from webapp.studio.backfill.gaps import StoredMeasurements, rollouts_to_measure
from webapp.studio.models import Backfill
from webapp.work.leases import HeldLease, LeaseLost
from webapp.work.runtime import get_runtime

FIRST_BATCH, LARGEST_BATCH = 400, 3200
WATCH_SECONDS = 0.25


def measure(backfill_id: int, held: HeldLease) -> None:
    if not (order := backfills.active_backfills().filter(pk=backfill_id).first()):
        return
    _BackfillWorker(order, held).work()
    _end(backfill_id, held, Backfill.State.DONE, "")


def fail(backfill_id: int, held: HeldLease, message: str) -> None:
    _end(backfill_id, held, Backfill.State.FAILED, message)


def _end(backfill_id: int, held: HeldLease, state: str, message: str) -> None:
    with held.writing():
        backfills.active_backfills().filter(pk=backfill_id).update(state=state, message=message)


class _BackfillWorker:
    def __init__(self, order: Backfill, held: HeldLease) -> None:
        self.order, self.held = order, held
        self.row = backfills.active_backfills().filter(pk=order.pk)
        runs = selection.runs_numbered(order.environment, order.runs)
        self.selection = selection.select(runs, cast(Split, order.split) or None)
        self.rewards = [Reward.model_validate(data) for data in order.rewards]
        self.specs = {key: spec for reward in self.rewards for key, spec in reward.graders.items()}
        self.keys = order.graders.keys() & self.specs.keys()

    def work(self) -> None:
        if any(self.specs[key].runs_code for key in self.keys):
            staleness.check_images()
        wanted = self._wanted()
        total = sum(int(flags.sum()) for flags in wanted.values())
        with self.held.writing():
            self.row.update(
                state=Backfill.State.WORKING, started=timezone.now(), done=0, total=total
            )
        texts = {key: flags for key, flags in wanted.items() if self.specs[key].reads_text}
        for positions in self._batches(texts):
            self._read_texts(texts, positions)
        if slow := {k: flags for k, flags in self._wanted().items() if k not in texts}:
            with self.held.writing():  # the gates may have spared some
                self.row.update(total=F("done") + sum(int(flags.sum()) for flags in slow.values()))
            parts = [p for r in self.rewards for p in r.judged_parts if p.grader.key in slow]
            judge_client = judges.make_judge_client(self.order.project, parts)
            judge_client.may_ask = self.order.scope != "free"
            asyncio.run(self._run_sandboxes_and_judges(slow, judge_client))

    def _wanted(self) -> dict[str, Flags]:
        found = rollouts_to_measure(
            [StoredMeasurements(self.selection, r) for r in self.rewards], self.order.scope == "all"
        )
        in_sample = self.selection.in_sample
        return {k: found[k] & in_sample if self.order.graders[k] else found[k] for k in self.keys}

    def _queue(self, wanted: dict[str, Flags]) -> Ints:
        """The rollouts that lack something, in their groups' turn."""
        chosen = self.selection
        positions = np.flatnonzero(np.any([*wanted.values(), chosen.is_played & False], axis=0))
        return positions[np.argsort(chosen.turns[chosen.groups.of[positions]], kind="stable")]

    def _batches(self, wanted: dict[str, Flags]) -> Iterator[Ints]:
        queue, size = self._queue(wanted), FIRST_BATCH
        while len(queue):
            yield queue[:size]
            queue, size = queue[size:], min(2 * size, LARGEST_BATCH)

    def _read_texts(self, wanted: dict[str, Flags], positions: Ints) -> None:
        for results, own, places in self.selection.by_run(positions):
            pairs, keys = trajectories.load(results, places), self.keys & wanted.keys()
            cells = [(n, key) for key in keys for n in np.flatnonzero(wanted[key][own]).tolist()]
            waiting = iter(cells)
            for ready in in_pool([(self.specs[key], *pairs[n]) for n, key in cells]):
                found = zip(ready, waiting, strict=False)
                self._store(results, [(places[n], {key: each}) for each, (n, key) in found])

    def _store(self, results: RunResults, found: Sequence[tuple[int, Found]]) -> None:
        rows = [
            (int(results.ids[place]), *row)
            for place, each in found
            for row in measurement_arrays.to_rows(int(results.tasks[place]), each)
        ]
        run = results.run
        staleness.note_images(measured for _, each in found for measured in each.values())
        with self.held.writing():
            unmoved = Run.objects.filter(pk=run.pk, revision=run.revision)
            if not unmoved.update(revision=F("revision")):  # it locks the run against a retry
                raise InputError(f"Run {run.pk} was retried or deleted meanwhile.")
            measurement_arrays.add(run, rows, self.specs)
            self.row.update(done=F("done") + sum(row[3] != Status.SKIPPED for row in rows))
        self._check_wanted()

    def _check_wanted(self, status_message: str | None = None) -> None:
        """Whether it is still wanted, and for which graders."""
        self.held.check()
        if not (order := self.row.only("graders", "message").first()):
            raise LeaseLost(self.held.work)
        self.keys = self.keys & order.graders.keys()
        if status_message not in (None, order.message):
            with self.held.writing():
                self.row.update(message=status_message)

    async def _run_sandboxes_and_judges(
        self, wanted: dict[str, Flags], judge_client: JudgeClient
    ) -> None:
        groups = iter(dict.fromkeys(self.selection.groups.of[self._queue(wanted)].tolist()))
        self.database = DatabaseThread()
        self._runners: dict[tuple[int, int], RolloutRunner] = {}

        async def grade_groups() -> None:
            for group in groups:
                await self._do_group(wanted, group, judge_client)
                if judge_client.unusable:
                    raise InputError(judge_client.unusable)

        try:
            async with asyncio.TaskGroup() as tasks:
                graders = [tasks.create_task(grade_groups()) for _ in range(CONCURRENCY)]
                while (await asyncio.wait(graders, timeout=WATCH_SECONDS))[1]:
                    activity = max(
                        (runner.activity for runner in self._runners.values()), default=""
                    )
                    await self.database.call(
                        self._check_wanted, judge_client.status_message or activity
                    )
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await judge_client.close()
            await self.database.close()

    async def _do_group(
        self, wanted: dict[str, Flags], group: int, judge_client: JudgeClient
    ) -> None:
        members = self.selection.groups.members(group)
        [(results, own, places)] = self.selection.by_run(members[self.selection.is_played[members]])
        keys = {key for key in self.keys & wanted.keys() if wanted[key][own].any()}
        episodes, played, stored, runners = await self.database.call(self._load, results, places)
        known = [
            {key: each for key, each in row.items() if not (key in keys and wanted[key][at])}
            for at, row in zip(own, stored, strict=True)
        ]
        for runner in runners:
            items = [
                GradingItem(episode, trajectory=trajectory, known=row)
                for episode, trajectory, row in zip(episodes, played, known, strict=True)
            ]
            pipeline = GradingPipeline[GradingItem](runner, judge_client, only=keys)
            await pipeline.run(items, NoopPolicy())
            for row, item in zip(known, items, strict=True):
                found = item.result(runner.reward).measurements
                row |= {key: each for key, each in found.items() if key in keys}
        if not judge_client.unusable:
            new = (
                {key: row[key] for key in keys & row.keys() if _is_news(row[key], old.get(key))}
                for row, old in zip(known, stored, strict=True)
            )
            await self.database.call(self._store, results, list(zip(places, new, strict=True)))

    def _load(
        self, results: RunResults, places: list[int]
    ) -> tuple[list[EpisodeSpec], list[Trajectory], list[Found], list[RolloutRunner]]:
        run, runners = results.run, []
        for index, reward in enumerate(self.rewards):
            if (run.pk, index) not in self._runners:
                runner = RolloutRunner(
                    get_runtime(), run.grading_harness, reward, run.launch.get("seed", 0)
                )
                self._runners = {**self._runners, (run.pk, index): runner}
            runners.append(self._runners[run.pk, index])
        ids = results.ids[places].tolist()
        seeds = dict(run.rollouts.filter(pk__in=among(ids)).values_list("id", "environment_seed"))
        stored = measurement_arrays.load_latest_measurements(ids, self.specs)
        pairs, origins = trajectories.load(results, places), trajectories.load_origins(run, ids)
        episodes = [
            EpisodeSpec(task, origin=origins.get(id_), environment_seed=seeds.get(id_))
            for id_, (task, _) in zip(ids, pairs, strict=True)
        ]
        return episodes, [trajectory for _, trajectory in pairs], stored, runners


def _is_news(found: Measurement, old: Measurement | None) -> bool:
    return old is None or (found is not old and found.status != Status.SKIPPED)
