"""`rewardlab forecast`. It does not load Django."""

import json
from argparse import Namespace

import numpy as np

from environments.common.text import pluralize
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes import user_cache
from rewards.analysis.groups import Groups
from rewards.analysis.learning_signal import LearningSignal, RolloutBatch
from rewards.audit.flags import flag_names
from rewards.behaviours import usual, wording
from rewards.behaviours.forecast import BehaviourForecast
from rewards.combine import ValueMatrix
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient
from rewards.grading.runner import RolloutRunner
from webapp.cli.commands import score


def forecast(arguments: Namespace) -> None:
    with user_cache.open_runtime() as runtime:
        manifest, tasks, attempts = score.read_files(arguments, runtime)
        reward = manifest.reward
        items = pipeline.items_of(score.with_tasks(reward, tasks, attempts))
        runner = RolloutRunner(runtime, manifest.harness, reward, arguments.seed)
        judge_client = JudgeClient(runtime, score.judges_of(arguments, reward))
        pipeline.grade_all(runner, items, RecordedPolicy(), judge_client)
        played = [item.trajectory for item in items if item.trajectory]
        pairs = zip(played, items, strict=True)
        flags = [flag_names(each, item.episode.task, runtime.store) for each, item in pairs]
    results, seen = [item.result(reward) for item in items], usual.observed_in(played, flags)
    numbers = np.unique([item.episode.task.id for item in items], return_inverse=True)[1]
    nothing = np.zeros(len(items), dtype=np.int64)
    batch = RolloutBatch(Groups(numbers), seen["length"].values, nothing, nothing > 0)
    matrix = ValueMatrix.of(reward, [result.measurements for result in results])
    signal = LearningSignal(reward, matrix, batch, arguments.method)
    behaviours = usual.with_parts(reward, signal.combined.values, seen)
    forecaster = usual.forecaster_for(signal, numbers)
    forecasts = {name: forecaster.forecast(each.values) for name, each in behaviours.items()}
    kinds = {name: each.kind for name, each in behaviours.items()}
    unscored = [result.unscored_reason for result in results if result.reward is None]
    report = {
        "sentence": wording.sentence(forecasts, kinds, reward.outcome),
        "scored": len(results) - len(unscored),
        "unscored": len(unscored),
        "groups_with": forecaster.group_counts,
        "behaviours": {name: each.model_dump() for name, each in forecasts.items()},
    }
    if arguments.json:
        print(json.dumps(report))
        return
    counts = (
        f"{pluralize(len(results) - len(unscored), 'attempt')} scored, {len(unscored):,} unscored."
    )
    table = _table(forecasts, forecaster.comparable_sizes)
    lines = [str(report["sentence"]), " ".join([counts, *unscored[:1]]), "", *table]
    print(
        *("".join(filter(str.isprintable, line)) for line in [*lines, "", wording.LIMIT]), sep="\n"
    )


def _table(forecasts: dict[str, BehaviourForecast], sizes: list[str]) -> list[str]:
    """`sizes` are those that most groups reach. A larger best of n would be about other tasks."""
    shown = [n for n in sizes if n == sizes[-1] or int(n).bit_count() == 1]
    rows = [["behaviour", "now", "push", "95%", "from", *(f"best of {n}" for n in shown)]]
    for name, each in forecasts.items():
        interval = "{:+.3g} to {:+.3g}".format(*each.interval) if each.interval else ""
        push = "" if each.push is None else f"{each.push:+.4g}"
        source = each.source if each.is_clear else ""
        levels = [each.now, *map(each.best_of.get, shown)]
        now, *best = ("" if level is None else f"{level:.4g}" for level in levels)
        rows.append([name, now, push, interval, source, *best])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
