"""Tests that run in the agent's own sandbox, as Harbor's do."""

import math
import re
from collections.abc import Callable
from shlex import quote
from typing import Any

from environments.common import jsondata, machine
from environments.common.errors import InputError
from environments.common.files import File, content_of, plain_files
from environments.common.text import excerpt_end, make_storable, quoted
from environments.sandboxes.base import MachineBusy, SandboxDied
from environments.sandboxes.task_setup import TaskSetup, health_fault
from environments.sandboxes.workspace import Workspace, WorkspaceTooLarge
from environments.storage.diffs import leaves
from environments.storage.snapshots import Changes, Tree, diff_trees, overlay
from environments.tasks import Stage, Task
from environments.tools.editing import put

Verdict = dict[str, Any]
"""`values` by name, or else why there are none, as `failed` or `error`."""

LOGS = "/logs/verifier"
_CLEAR = f"""(for folder in {LOGS} /tests; do
  chmod -R u+rwX $folder; rm -rf $folder; mkdir -p $folder
  [ -d $folder ] && [ ! -L $folder ] && [ -z "$(find $folder -mindepth 1)" ] || exit
done)"""
# Processes that write there are stopped after all.
_CLEAR_AND_WATCH = f'{_CLEAR} && sleep 1 && [ -z "$(find {LOGS} /tests -mindepth 1)" ]'
_TALKS_TO_PROCESS = re.compile(
    rb"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|\.sock\b|\.pid\b|psutil|\bps[ \"']"
    rb"|\bservice \S+ status"
    rb"|\b(?:pgrep|pidof|lsof|netstat|supervisorctl|tmux|psql|pg_isready|mysql|redis-cli|mongosh)\b"
)
_STARTS_PROCESS = re.compile(
    rb"(?m)[^&]&[ \t]*$|\b(?:nohup|setsid|disown)\b|\bservice \S+ (?:re)?start"
)


def fingerprint(task: Task) -> str:
    """A verdict holds only for the tests that gave it."""
    verifier = task.verifier and task.verifier.plain()
    stages = [stage.plain() for stage in task.stages]
    return jsondata.digest([verifier, plain_files(task.hidden_files), task.test_patch, *stages])


def run(
    setup: TaskSetup,
    opened: Callable[[], Workspace],
    keeps_processes: bool,
    stage: Stage | None = None,
) -> Verdict:
    """After a `stage` that is not the last, the sandbox is left fit for the agent to go on."""
    task, hidden = setup.task, setup.hidden
    assert task.verifier is not None
    seconds, variables = task.verifier.seconds, task.verifier.variables
    verdict: Verdict = {"stage": stage.name} if stage else {"tests": fingerprint(task)}
    if stage:
        hidden = {**hidden, **setup.store.put_files(stage.hidden_files)}
        seconds, variables = stage.test_seconds or seconds, variables | stage.test_variables
    goes_on = stage is not None and stage is not task.stages[-1]
    try:
        workspace = opened()
        sandbox = workspace.sandbox
        if not (keeps_processes and sandbox.do(_CLEAR_AND_WATCH).status == 0):
            sandbox.stop_processes()
            if sandbox.do(_CLEAR).status:
                return {**verdict, "failed": f"{LOGS} and /tests could not be cleared."}
            if "service" in task.sandbox:  # as the command of Compose's main
                setup.start_service(sandbox)
            else:
                setup.run_entrypoint(sandbox)
            health_fault(sandbox, task.healthcheck)  # it only waits: the tests decide
        workspace.capture()
        before = dict(workspace.tree)
        put(workspace, hidden)
        result = sandbox.run(task.verifier.run, seconds, **variables)
        verdict["output"] = excerpt_end(result.output, 4000)
        if result.stopped:
            is_late = result.stopped == "time"
            cause = f"took more than {seconds:g} s" if is_late else "printed too much"
            return {**verdict, "failed": f"The tests {cause}."}
        if not (goes_on and keeps_processes):
            sandbox.stop_processes()
        files = [sandbox.read(f"{LOGS}/reward.{kind}", 100_000) for kind in ("json", "txt")]
        if goes_on and not _take_away(workspace, hidden, before):
            return {**verdict, "failed": "The tests could not be removed."}
        return {**verdict, "values": _values(*files)}
    except (SandboxDied, WorkspaceTooLarge) as error:
        if isinstance(error, SandboxDied) and machine.is_overloaded():
            raise MachineBusy from error
        return {**verdict, "failed": f"The sandbox could not run the tests. {error}".strip()}
    except InputError as error:
        return {**verdict, "error": f"The tests gave no reward: {error}."}


def _take_away(workspace: Workspace, hidden: Changes, before: Tree) -> bool:
    """The tests, their logs, and the copies of them that they made in the workspace."""
    root = f"{workspace.sandbox.spec.workdir}/"
    paths = {path.removeprefix(root) for path in hidden}
    digests = {entry.digest for entry in hidden.values() if entry and entry.size}
    workspace.capture()
    undo = {
        path: before.get(path)
        for path, entry in diff_trees(before, workspace.tree).items()
        if path in paths or (entry and entry.digest in digests)
    }
    workspace.restore(overlay(workspace.tree, undo))
    outside = [path for path in paths if path[0] == "/" and not path.startswith("/tests/")]
    removal = f"rm -f -- {' '.join(map(quote, outside))} && " if outside else ""
    caches = "-name __pycache__ -o -name .pytest_cache"  # they hold tests too, and no snapshot does
    workspace.sandbox.do(rf"find {quote(root)} \( {caches} \) -prune -exec rm -rf {{}} +")
    return workspace.sandbox.do(removal + _CLEAR).status == 0


def should_keep_processes(
    setup: TaskSetup, verdict_on_reference: Callable[[bool], Verdict]
) -> bool:
    """A process of the agent's could forge the reward, so they stay only where the task needs them.

    `verdict_on_reference` plays the reference and tests it, with or without its processes.
    """
    task = setup.task
    assert task.verifier is not None
    if task.verifier.processes != "auto":
        return task.verifier.processes == "keep"
    if not _may_need_processes(task):
        return False
    if task.reference is None:
        return True

    def reference_needs_them() -> bool:
        without = verdict_on_reference(False).get("values", {})
        if not any(without.values()):
            return True
        return bool(without != verdict_on_reference(True).get("values", {}))

    key = [fingerprint(task), task.reference.plain(), setup.snapshot, setup.fingerprint]
    return bool(setup.cached(key, reference_needs_them))


def _may_need_processes(task: Task) -> bool:
    """Whether the tests seem to talk to something that the agent must leave running."""
    assert task.verifier is not None
    tests = [task.verifier.run, *(file for _, file in task.all_hidden_files)]
    solution = [task.reference.script, *task.reference.files.values()] if task.reference else []
    if task.stages:  # whose solutions are calls, and whose set-up may start what the agent needs
        for turn in task.reference.calls if task.reference else []:
            solution += map(jsondata.as_text, leaves(turn.arguments).values())
        for stage in task.stages:
            solution += [stage.setup, stage.files.get("setup.sh")]
    talks = any(_TALKS_TO_PROCESS.search(_without_comments(file)) for file in tests)
    return talks or any(_STARTS_PROCESS.search(_without_comments(f)) for f in solution if f)


def _without_comments(file: File) -> bytes:
    return re.sub(rb"(?m)(^|[ \t])#.*", b"", content_of(file))


def _values(as_json: bytes | None, as_number: bytes | None) -> dict[str, float]:
    if as_json is None and as_number is None:
        raise InputError(f"they wrote neither reward.json nor reward.txt in {LOGS}")
    if as_json is None:
        return {"reward": number_in(as_number or b"")}
    found = jsondata.parse(as_json.decode(errors="replace"))
    if not isinstance(found, dict) or not found:
        raise InputError("reward.json should map names to numbers")
    return {name: number_in(jsondata.dump(value).encode()) for name, value in found.items()}


def number_in(content: bytes) -> float:
    text = make_storable(content.decode(errors="replace")).strip()
    try:
        number = float(text)
        if math.isfinite(number):
            return number
    except ValueError:
        pass
    raise InputError(f"{quoted(text)} is not a number")
