"""A filter's rollouts as a file."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import IO, Any, Literal

from pydantic import Field

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats import atif_writer
from environments.formats.messages.chat import Message, to_messages, to_tools
from environments.formats.tables.writing import (
    temporary_file,
    write_csv,
    write_jsonl,
    write_parquet,
)
from environments.formats.trajectories.atif import AtifExtra
from environments.formats.trajectories.conversation import join_texts
from environments.gateway.records import as_the_model_saw_it
from environments.trajectory import ImportedScore, Stop, Trajectory
from rewards.breakdown import Breakdown
from rewards.measurement import EPSILON
from webapp.database import among, batches
from webapp.review.blinding import Visibility
from webapp.review.labels import annotation_files
from webapp.review.labels.consensus import Opinions
from webapp.review.search import filters, loading, training_data
from webapp.review.search.filters import TRAJECTORY, RolloutSearch
from webapp.review.search.loading import LoadedRollout
from webapp.review.search.training_data import REASONS, Reason
from webapp.runs.models import UNNAMED_POLICY, Rollout, Run

MAX_ROLLOUTS = 200_000

Kind = Literal[
    "atif",
    "chat",
    "preferences",
    "reward_pairs",
    "csv",
    "parquet",
    "annotations",
    "annotations_csv",
]
KINDS: dict[Kind, tuple[str, str]] = {
    "atif": ("atif.zip", "ATIF, a file for each rollout"),
    "chat": ("chat.jsonl", "Chat JSONL, for fine-tuning"),
    "preferences": ("preferences.jsonl", "Preference pairs, by reviewers"),
    "reward_pairs": ("pairs.jsonl", "Preference pairs, by reward"),
    "csv": ("rollouts.csv", "CSV, with parts and labels"),
    "parquet": ("rollouts.parquet", "Parquet, with parts and labels"),
    "annotations": ("annotations.jsonl", "Annotations, as JSONL"),
    "annotations_csv": ("annotations.csv", "Annotations, as CSV"),
}
"""Each one's file name, and its title."""

_LEAVES_OUT: dict[Kind, tuple[Reason, ...]] = {
    "chat": ("held_out", "adversarial", "flagged", "failures"),
    "reward_pairs": ("held_out", "adversarial", "flagged"),
    "preferences": ("held_out",),  # reviewers have read these, and a cheat may be the rejected one
}

_COLUMNS: dict[str, type] = {
    "rollout": int,
    "run": int,
    "environment": str,
    "task": str,
    "group": int,
    "attempt": int,
    "policy": str,
    "reward": float,
    "success": bool,
    "unscored_reason": str,
    "stop": str,
    "steps": int,
    "tool_calls": int,
    "input_tokens": int,
    "output_tokens": int,
    "verdict": str,
    "labels": list,
    "model_labels": list,
    "prompt": str,
    "reply": str,
    "flags": list,
}


class Export(RolloutSearch):
    kind: Kind
    include: list[Reason] = Field(
        [], max_length=len(REASONS), description="What the kinds for training would leave out."
    )


@dataclass(frozen=True)
class ExportSelection:
    ids: list[int]
    found: int  # by the filter
    left_out: dict[Reason, int]  # a rollout may count under several

    @property
    def left_out_text(self) -> str:
        return ", ".join(f"{reason}={count}" for reason, count in self.left_out.items())


def select(visibility: Visibility, asked: Export) -> ExportSelection:
    ids = list(asked.apply(visibility).values_list("id", flat=True)[: MAX_ROLLOUTS + 1])
    if not 0 < len(ids) <= MAX_ROLLOUTS:
        raise InputError(f"An export takes 1 to {MAX_ROLLOUTS:,} rollouts. Change the filter.")
    reasons = [reason for reason in _LEAVES_OUT.get(asked.kind, ()) if reason not in asked.include]
    left_out = training_data.find_excluded(visibility, ids, reasons)
    unwanted = set[int]().union(*left_out.values())
    counts = {reason: len(own) for reason, own in left_out.items()}
    return ExportSelection([id_ for id_ in ids if id_ not in unwanted], len(ids), counts)


def export(
    visibility: Visibility, asked: Export, selection: ExportSelection
) -> tuple[IO[bytes], str]:
    """A file that goes when it is closed, and a name for it."""
    if not selection.ids:
        raise InputError(
            f"All these rollouts are left out of training data: {selection.left_out_text}. "
            "To export them all the same, include those."
        )
    file = temporary_file(
        lambda file: _ExportSource(visibility, selection.ids).write(file, asked.kind)
    )
    return file, f"{f'run-{asked.run}' if asked.run else 'rewardlab'}-{KINDS[asked.kind][0]}"


@dataclass(frozen=True)
class _ExportSource:
    visibility: Visibility
    ids: list[int]

    def write(self, file: IO[bytes], kind: Kind) -> None:
        match kind:
            case "atif":
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
                    for whole in self._wholes():
                        archive.writestr(f"{whole.rollout.pk}.json", jsondata.dump(to_atif(whole)))
            case "chat":
                chats = (_chat(whole.trajectory) for whole in self._wholes())
                write_jsonl(file, (chat for chat in chats if chat["messages"]))
            case "preferences" | "reward_pairs":
                write_jsonl(file, self._pairs(kind == "reward_pairs"))
            case "csv":
                write_csv(file, list(self._columns()), self._rows())
            case "parquet":
                write_parquet(file, self._columns(), self._rows())
            case "annotations":
                write_jsonl(file, annotation_files.export_rows(self.visibility, self.ids))
            case "annotations_csv":
                write_csv(
                    file,
                    annotation_files.COLUMNS,
                    annotation_files.export_rows(self.visibility, self.ids),
                )

    def _batches(self) -> Iterator[list[LoadedRollout]]:
        for batch in loading.load_in_batches(self.ids):
            yield [
                LoadedRollout(
                    self.visibility.masked(each.rollout), each.trajectory, Breakdown(None, None, [])
                )
                if each.rollout.trajectory in self.visibility.hidden
                else each
                for each in batch
            ]

    def _wholes(self) -> Iterator[LoadedRollout]:
        return (whole for batch in self._batches() for whole in batch)

    def _columns(self) -> dict[str, type]:
        chosen = Rollout.objects.filter(pk__in=among(self.ids)).values("run")
        runs = Run.objects.filter(pk__in=chosen).select_related("version__reward")
        return _COLUMNS | {f"part:{p.name}": float for run in runs for p in run.reward.spec.parts}

    def _rows(self) -> Iterator[dict[str, Any]]:
        for batch in self._batches():
            found = filters.search_results(self.visibility, [whole.rollout for whole in batch])
            for whole, row in zip(batch, found, strict=True):
                rollout = whole.rollout
                same = ("group", "attempt", "reward", "success", "stop", "tool_calls")
                yield {
                    **{
                        name: getattr(rollout, name)
                        for name in (*same, "input_tokens", "output_tokens")
                    },
                    **{f"part:{each.part.name}": each.value for each in whole.breakdown.parts},
                    "rollout": rollout.pk,
                    "run": rollout.run_id,
                    "environment": rollout.run.environment.name,
                    "task": rollout.task_key,
                    "policy": row.policy,
                    "unscored_reason": rollout.reason,
                    "steps": rollout.step_count,
                    "flags": rollout.flags.split(),
                    "verdict": row.verdict,
                    "labels": row.labels,
                    "model_labels": row.model_labels,
                    "prompt": whole.trajectory.prompt,
                    "reply": whole.trajectory.reply,
                }

    def _pairs(self, by_reward: bool) -> Iterator[dict[str, Any]]:
        pairs = list(self._by_reward() if by_reward else self._by_reviewers())
        if not pairs:
            raise InputError(
                "No group among these rollouts has two different rewards."
                if by_reward
                else "Reviewers have not preferred any of these rollouts to another of them."
            )
        for batch in batches(pairs, loading.CONCURRENCY // 2):
            ids = dict.fromkeys(id_ for pair in batch for id_ in pair)
            found = {
                each.rollout.pk: each for part in loading.load_in_batches(ids) for each in part
            }
            yield from (_pair(found[better], found[worse], by_reward) for better, worse in batch)

    def _by_reward(self) -> Iterator[tuple[int, int]]:
        """Each group's best against its worst."""
        groups = defaultdict(list)
        scored = Rollout.objects.filter(pk__in=among(self.ids), reward__isnull=False).order_by("id")
        for run, group, trajectory, *ranked in scored.values_list(
            "run", "group", TRAJECTORY, "reward", "id"
        ):
            if trajectory not in self.visibility.hidden:
                groups[run, group].append(ranked)
        for members in groups.values():
            if max(members)[0] > min(members)[0] + EPSILON:
                yield max(members)[1], min(members)[1]

    def _by_reviewers(self) -> Iterator[tuple[int, int]]:
        ids = dict(Rollout.objects.filter(pk__in=among(self.ids)).values_list(TRAJECTORY, "id"))
        opinions = Opinions.of(self.visibility.annotations.filter(rival__isnull=False))
        for unit, verdict in opinions.consensus.items():
            a = ids.get(unit.trajectory)
            b = ids.get(unit.rival)
            if a and b and verdict in ("a", "b"):
                yield (a, b) if verdict == "a" else (b, a)


def _pair(better: LoadedRollout, worse: LoadedRollout, by_reward: bool) -> dict[str, Any]:
    """As TRL takes it: the prompt is what the two share before either speaks."""
    chosen = _chat(better.trajectory)
    rejected = _chat(worse.trajectory)["messages"]
    messages = chosen.pop("messages")
    both = zip(messages, rejected, strict=False)
    told = len(to_messages(replace(as_the_model_saw_it(better.trajectory), steps=[])))
    shared = min(told, len(list(takewhile(lambda pair: pair[0] == pair[1], both))))
    return {
        "prompt": messages[:shared],
        "chosen": messages[shared:],
        "rejected": rejected[shared:],
        **chosen,
        "task": better.rollout.task_key,
        "decided_by": "reward" if by_reward else "reviewers",
    }


def _chat(trajectory: Trajectory) -> dict[str, Any]:
    """It ends on the assistant's turn. Output that answers no call is the user's."""
    trajectory, steps = as_the_model_saw_it(trajectory), []
    for step in trajectory.steps:
        ids = {call.id for call in step.tool_calls}
        loose = [result.content for result in step.results if result.call_id not in ids]
        results = [result for result in step.results if result.call_id in ids]
        steps.append(replace(step, results=results, user=join_texts(*loose, step.user)))
    messages: list[Message] = to_messages(replace(trajectory, steps=steps))
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return {"messages": messages} | ({"tools": to_tools(trajectory)} if trajectory.tools else {})


def to_atif(whole: LoadedRollout) -> dict[str, Any]:
    rollout = whole.rollout
    task = whole.rollout.stored.task
    facts = dict(rollout.source.facts) if rollout.source else {}
    is_error = whole.trajectory.stop == Stop.ERROR
    extra = AtifExtra(
        identity=loading.identity(rollout),
        environment=rollout.run.environment.name,
        task=rollout.task_key,
        statement=task.prompt_text if task.prompt_text != whole.trajectory.prompt else "",
        target=task.target,
        brief=task.user.brief if task.user else "",
        group=f"{rollout.run_id}:{rollout.group}",
        attempt=rollout.attempt,
        stop=whole.trajectory.stop,
        error=rollout.reason if is_error or whole.breakdown.parts else "",
        seconds=rollout.seconds,
        reward=rollout.reward,
        success=rollout.success,
        parts={
            each.part.name: ImportedScore(
                each.value, each.measurement.explanation, each.measurement.extracted or ""
            )
            for each in ([] if is_error else whole.breakdown.parts)
        },
        facts={name: text for name, text in facts.items() if name not in ("format", "source")},
    )
    policy = rollout.label or rollout.run.policy
    tokens = rollout.input_tokens, rollout.output_tokens
    return atif_writer.write(
        whole.trajectory, extra, "" if policy == UNNAMED_POLICY else policy, tokens
    )
