"""Sets the forecasts that train.py wrote down beside what training did. It needs matplotlib.

A change is beyond noise where both seeds move the same way, and the 95% interval of their mean,
paired by task, leaves out 0. The naive guess is that each rewarded part goes the way of its
weight, and that nothing else moves.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import designs
import numpy as np
from matplotlib import pyplot
from scipy.stats import ttest_1samp

import rewardlab

SIGNS = {"up": 1, "down": -1}


def means_by_task(environment, path):
    """By behaviour. Brevity is left out, since it is the length over again."""
    attempts = [json.loads(line) for line in path.read_text().splitlines()]
    values = defaultdict(lambda: defaultdict(list))
    for attempt, record in zip(attempts, environment.score(attempts), strict=True):
        own = {name: part["value"] for name, part in record["parts"].items() if name != "brevity"}
        for name, value in {**own, "length": len(attempt["completion"])}.items():
            values[name][attempt["task"]].append(value)
    return {name: np.array([*map(np.mean, tasks.values())]) for name, tasks in values.items()}


def compare(folder, name, weights):
    forecasts = json.loads((folder / name / "forecast.json").read_text())["behaviours"]
    with rewardlab.load(folder / name) as environment:
        before = means_by_task(environment, folder / "before.jsonl")
        afters = [means_by_task(environment, p) for p in sorted((folder / name).glob("after-*"))]
    for behaviour, start in before.items():
        changes = np.array([after[behaviour] - start for after in afters])
        by_seed, forecast = changes.mean(axis=1), forecasts[behaviour]
        is_clear = abs(np.sign(by_seed).sum()) == len(afters) and (
            ttest_1samp(changes.mean(axis=0), 0).pvalue < 0.05
        )
        weight = -weights.get("brevity", 0) if behaviour == "length" else weights.get(behaviour, 0)
        yield {
            "reward": name,
            "behaviour": behaviour,
            "forecast": SIGNS.get(forecast["direction"], 0),
            "change": int(np.sign(by_seed.mean())) if is_clear else 0,
            "naive": int(np.sign(weight)),
            "x": forecast["push"] / forecast["spread"],
            "y": by_seed.mean() / forecast["spread"],
            "levels": [start.mean(), *(start.mean() + by_seed)],
        }


def draw(rows, path):
    figure, axes = pyplot.subplots(figsize=(8, 5.2), layout="constrained")
    clear = [row for row in rows if row["forecast"] and row["change"]]
    kinds = {
        "right, and a rewarded part": (
            "#9aa3f0",
            lambda r: r["forecast"] == r["change"] == r["naive"],
        ),
        "right, and a side effect": (
            "#3b3fd8",
            lambda r: r["forecast"] == r["change"] != r["naive"],
        ),
        "wrong": ("#d1342f", lambda r: r["forecast"] != r["change"]),
    }
    faint = [row for row in rows if row not in clear]
    points = {"forecast or change within noise": ("#cfd2d9", faint)}
    points |= {label: (colour, [*filter(holds, clear)]) for label, (colour, holds) in kinds.items()}
    for label, (colour, some) in points.items():
        places = [row["x"] for row in some], [row["y"] for row in some]
        axes.scatter(*places, color=colour, s=42, label=f"{label} ({len(some)})", zorder=2)
    axes.axhline(0, color="#8a8f9c", linewidth=0.8)
    axes.axvline(0, color="#8a8f9c", linewidth=0.8)
    axes.set_xlabel("Forecast before training: push, in standard deviations")
    axes.set_ylabel("Change after GRPO, in standard deviations")
    axes.set_title(f"Ten behaviours under each of {len(designs.REWARDS)} rewards", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that train.py wrote")
    parser.add_argument("--picture", type=Path)
    asked = parser.parse_args()
    rows = [
        row
        for name, (weights, _) in designs.REWARDS.items()
        for row in compare(asked.folder, name, weights)
    ]
    for row in rows:
        levels = " ".join(f"{level:6.2f}" for level in row["levels"])
        signs = f"forecast {row['forecast']:+d} ({row['x']:+.2f}), change {row['change']:+d}"
        print(f"{row['reward']:26}{row['behaviour']:24}{signs}, before and after: {levels}")
    clear = [row for row in rows if row["forecast"] and row["change"]]
    moved = [row for row in rows if row["change"]]
    for title, some in {"both beyond noise": clear, "that changed": moved, "in all": rows}.items():
        right = [
            sum(row[guess] == row["change"] for row in some) for guess in ("forecast", "naive")
        ]
        print(
            f"Of {len(some)} {title}: the forecast has {right[0]} right, the naive guess {right[1]}"
        )
    if asked.picture:
        draw(rows, asked.picture)


if __name__ == "__main__":
    main()
