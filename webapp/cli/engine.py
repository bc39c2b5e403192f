"""The process behind `rewardlab.load`. It does not load Django.

Each line of its input is a call in JSON, and gets a line in answer.
"""

import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from environments.common import jsondata, process_pool
from environments.common.errors import InputError, errors_at, explain_error
from environments.common.plugins import PluginError
from environments.common.text import quoted
from environments.formats.attempts import read_attempts
from environments.formats.messages import prompts
from environments.formats.tables import TableRow
from environments.policies.recorded import TrainerPolicy
from environments.sandboxes import user_cache
from environments.sandboxes.runtime import SandboxRuntime
from rewards import training
from rewards.folder import EnvironmentFolder
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient
from rewards.grading.runner import RolloutRunner
from rewards.task_checks import check_tasks
from webapp.cli import allow_repositories_in
from webapp.cli.commands import score

Row = dict[str, Any]

EXIT_SECONDS = 5  # for closing sandboxes, once it is told to end


class Engine:
    """Its public methods are what the parent may call."""

    def __init__(self, path: Path, runtime: SandboxRuntime, seed: int, judge_flags: Row) -> None:
        folder = EnvironmentFolder.open(path)
        folder.count()
        self.runtime, self.seed, self.manifest = runtime, seed, folder.manifest
        self.harness, self.reward = self.manifest.harness, self.manifest.reward
        self.judges = score.judges_of(Namespace(**judge_flags), self.reward)
        self.tasks = {task.id: task for task in folder.tasks(runtime)}
        tasks = [jsondata.digest(task.plain()) for task in self.tasks.values()]
        self.digest = jsondata.digest([self.harness.plain(), self.reward.plain(), tasks])

    def facts(self) -> Row:
        harness = self.harness
        has_tools = bool(harness.tool_specs or harness.has_instances)
        return {
            "name": self.manifest.name,
            "parts": [part.name for part in self.reward.parts],
            "ranks_groups": self.reward.reads_groups,
            "is_interactive": has_tools or harness.answers_replies,
            "max_turns": harness.max_turns,
            "max_tokens": harness.max_tokens,
        }

    def rows(self, split: str) -> list[Row]:
        tasks = self.tasks.values()
        chosen = (task for task in tasks if task.split == split and not task.set_aside)
        rows = [training.dataset_row(self.harness, task) for task in chosen]
        has_images = any(prompts.image_urls(task.messages) for task in tasks)
        return list(map(training.with_prompt_in_parts, rows)) if has_images else rows

    def score(self, attempts: list[Row], seed: int | None) -> list[Row]:
        parsed = list(read_attempts(_as_table(attempts)))
        seed = self.seed if seed is None else seed
        return list(
            score.records(self.manifest, self.tasks, parsed, self.runtime, seed, self.judges)
        )

    def score_rollouts(
        self, attempts: list[Row], group_size: int | None, trains: bool
    ) -> list[Row]:
        """As a server scores a trainer's batch."""
        if not self.reward.parts:
            raise InputError("This environment’s reward has no parts yet.")
        given = [self._checked(row, trains) for row in _as_table(attempts)]
        tasks = [self.tasks[attempt.task_id] for attempt in given]
        check_tasks(self.reward, {task.id: task for task in tasks}.values())
        groups = training.number_groups([task.id for task in tasks], group_size or len(tasks))
        if self.reward.reads_groups:
            training.check_whole_groups(tasks, groups, group_size)
        items = [
            pipeline.GradingItem(attempt.episode_spec(self.harness, task), group)
            for attempt, task, group in zip(given, tasks, groups, strict=True)
        ]
        runner = RolloutRunner(self.runtime, self.harness, self.reward, self.seed)
        pipeline.grade_all(runner, items, TrainerPolicy(), JudgeClient(self.runtime, self.judges))
        results = [item.result(self.reward) for item in items]
        return [
            {**result.record(), "reason": result.unscored_reason, "group": group}
            for result, group in zip(results, groups, strict=True)
        ]

    def _checked(self, row: TableRow, trains: bool) -> training.TrainerAttempt:
        with errors_at(row.place):
            attempt = training.TrainerAttempt.model_validate(row.values)
        task = self.tasks.get(attempt.task_id)
        if task is None:
            raise InputError(f"There is no task {quoted(attempt.task_id)}.")
        if trains:
            training.check_trainable(task)
        training.check_digest(attempt.digest, self.harness, task)
        return attempt


def _as_table(attempts: list[Row]) -> Iterator[TableRow]:
    for index, values in enumerate(attempts):
        yield TableRow(index + 1, f"attempts.{index}", jsondata.clean(values))


class _Calls:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.engine: Engine | None = None

    def answer(self, line: bytes) -> Row:
        call = json.loads(line)
        try:
            if self.engine is None:
                return {"result": self._open(**call["arguments"])}
            try:
                return {"result": getattr(self.engine, call["method"])(**call["arguments"])}
            finally:
                user_cache.tidy(self.engine.runtime)
        except (InputError, PluginError, ValidationError) as error:
            return {"error": explain_error(error)}
        except Exception:
            return {"error": f"The engine failed.\n{traceback.format_exc()}"}

    def _open(self, folder: str, seed: int, judge_flags: Row, digest: str = "") -> str:
        allow_repositories_in(Path(folder))
        runtime = self.stack.enter_context(user_cache.open_runtime())
        engine = Engine(Path(folder), runtime, seed, judge_flags)
        if digest not in ("", engine.digest):
            raise InputError(
                f"{folder} was edited after it was loaded, so its rewards could differ from "
                "those given so far. Undo the edit, or load it again."
            )
        self.engine = engine
        return engine.digest


def main() -> None:
    gc.set_threshold(50_000)  # as the command does
    # Nothing that is printed here, or by a process of ours, may end up among the answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, _end)
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    with ExitStack() as stack, suppress(BrokenPipeError):
        stack.callback(gc.freeze)  # or Python would look for cycles among all objects as it exits
        stack.callback(process_pool.shut_down)
        stack.enter_context(inner := ExitStack())
        stack.callback(_begin_ending)
        calls = _Calls(inner)
        for line in requests:
            answers.write(json.dumps(calls.answer(line)).encode() + b"\n")
            answers.flush()


def _begin_ending() -> None:
    """Cleaning up is not interrupted, and has a time limit."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(EXIT_SECONDS)


def _end(*_: object) -> NoReturn:
    _begin_ending()
    sys.exit()


def _end_with_parent(parent: int) -> None:
    """While it scores, it does not notice that its input has closed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
