"""The `Env` of a harness: a workspace in a sandbox, the tools' state, and the user's programs."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from environments.common import machine
from environments.common.errors import InputError, RolloutError, explain_error
from environments.common.files import matches_patterns
from environments.common.text import join_names, make_storable, quoted
from environments.episodes import verifier
from environments.episodes.instances import EpisodeInstances, first_difference
from environments.episodes.reference import play_reference
from environments.harness import Harness
from environments.sandboxes.base import MachineBusy, SandboxDied, SandboxError, TaskSetupError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.task_setup import TaskSetup
from environments.sandboxes.workspace import Workspace, WorkspaceTooLarge
from environments.storage.snapshots import Changes, Tree, diff_trees, overlay
from environments.tasks import Task
from environments.tools import tool_types
from environments.tools.arguments import parse_arguments
from environments.tools.base import ToolOutput
from environments.tools.editing import put
from environments.trajectory import Opening, Step, Stop, ToolCall, ToolResult

MAX_CALLS = 50  # in one turn

_NOT_RUN = "Error: not run, as "
NOT_REPEATED = "The environment does not repeat itself."
_DIED = (
    "The sandbox broke, perhaps at a limit. A new one has the workspace as it was before this "
    "call, without the processes and the files outside it."
)


class SandboxEnv:
    def __init__(
        self, session: SandboxSession, harness: Harness, task: Task, seed: int = 0
    ) -> None:
        self.session, self.harness, self.task, self.seed = session, harness, task, seed
        self.setup = TaskSetup(session, harness.sandbox_for(task), task, seed)
        self.store = session.store
        self.seconds = harness.command_seconds
        self.submitted: str | None = None
        self._workspace: Workspace | None = None
        self._stops = 0
        self._instances = EpisodeInstances(session, harness, task, seed)

    def reset(self, earlier: Sequence[Step] = ()) -> Opening | None:
        """The sandbox opens when it is first needed."""
        self.snapshot = (earlier[-1].after if earlier else None) or self.setup.snapshot
        self.tree: Tree = self.store.tree(self.snapshot)
        self.state = self.store.state(self.snapshot)
        self._release_sandbox()
        if not self.harness.has_instances:
            return None
        opening, _, difference = self.replay(earlier if earlier and earlier[0].opening else ())
        if difference:
            raise RolloutError(f"{NOT_REPEATED} {difference} So it cannot be forked here.")
        return opening

    def replay(self, steps: Sequence[Step]) -> tuple[Opening, list[Step], str]:
        """Start the `env` and the MCP servers, and take the actions that went to them.

        Returns the steps as they come out now, and a sentence on the first that differs.
        """
        opening, replayed = self._instances.start(), []
        for step in steps:
            again = replace(step, results=list(step.results))
            again.forget_rewards()
            replayed.append(again)
            if step.stop not in (None, Stop.FINISHED):
                break
            self._call_instances_again(again)
            self._give_reply(again)
            if again.ends:
                break
            if any(not self._instances.has_tool(call.name) for call in step.tool_calls):
                again.ends = step.ends  # another tool ended it
        first = Opening.from_plain(steps[0].opening) if steps and steps[0].opening else opening
        if first.observation != opening.observation:
            then, now = quoted(first.observation, 80), quoted(opening.observation, 80)
            return opening, replayed, f"It began with {then} then, and with {now} now."
        return opening, replayed, first_difference(steps, replayed, in_rewards=False)

    def finish_replay(self, last_step: Step) -> None:
        self._instances.finish(last_step)

    def _call_instances_again(self, step: Step) -> None:
        for index, call in enumerate(step.tool_calls[: min(MAX_CALLS, len(step.results))]):
            if self._instances.has_tool(call.name) and not step.results[index].content.startswith(
                _NOT_RUN
            ):
                step.results[index] = self._result(call, self._answer(step, call, ()))

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            try:
                workspace = self.setup.open(self.tree)
                cause = self.setup.start_service(workspace.sandbox)
            except (WorkspaceTooLarge, SandboxDied) as error:
                if isinstance(error, WorkspaceTooLarge) and self.tree != self.setup.tree:
                    raise  # the agent's own files, so it is the agent's error
                raise SandboxError(f"The sandbox could not be filled. {error}".strip()) from error
            self._workspace, self._stops = workspace, workspace.sandbox.stops
            if cause and self.tree == self.setup.tree:  # or else the agent broke it
                raise TaskSetupError(cause)
        return self._workspace

    def put(self, changes: Changes) -> None:
        """A snapshot needs no sandbox, so none is opened unless a rule or a place calls for it."""
        if self._workspace or self.setup.asked.read_only or any(p[0] == "/" for p in changes):
            put(self.workspace, changes)
        else:
            self.tree = overlay(self.tree, changes)

    def step(self, step: Step, seconds: float, own_tools: Collection[str] = ()) -> None:
        used, before, state = 0.0, self.tree, self.state
        step.before, step.results, self.submitted = self.snapshot, [], None
        step.forget_rewards()
        for index, call in enumerate(step.tool_calls):
            left = seconds - used
            self.seconds = min(self.harness.command_seconds, _rounded_up(left))
            if self.submitted is not None or step.ends or left <= 0 or index >= MAX_CALLS:
                why = "the episode is over" if index < MAX_CALLS else "too many calls in one turn"
                output = ToolOutput(f"{_NOT_RUN}{why}", True)
            else:
                output = self._answer(step, call, own_tools)
            used += output.seconds
            step.results.append(self._result(call, output))
        changes = {} if self.tree is before else diff_trees(before, self.tree)
        new_state = None if self.state is state else self.state
        step.after = self.snapshot = self.store.commit(self.snapshot, changes, new_state)
        step.submitted = self.submitted
        step.tool_seconds = round(used, 4) if step.tool_calls else None
        self._give_reply(step)

    def _give_reply(self, step: Step) -> None:
        """To the `env`. A turn with calls is no reply, and nor is ending with nothing said."""
        if not self._instances.env or (step.tool_calls and step.submitted is None):
            return
        action = step.said_and_thought()[0] if step.submitted is None else step.submitted
        if action.strip() or not step.stop:
            self._instances.act(step, action)

    def close(self, last_step: Step | None = None) -> None:
        if last_step:
            self._instances.finish(last_step)
        if last_step and self.task.verifier:
            last_step.verdict = verdict = self._verdict()
            if "error" in verdict:  # it is the agent's doing if the same tests work without it
                self.reset()
                if "values" in self._verdict():
                    verdict["failed"] = f"{verdict.pop('error')} They do where no agent has acted."
        self.release()
        self.session.check()

    def release(self) -> None:
        self._release_sandbox()
        self._instances.close()

    def abort(self) -> None:
        self.session.abort()

    def _verdict(self) -> dict[str, Any]:
        keeps_processes = verifier.should_keep_processes(self.setup, self._verdict_on_reference)
        return verifier.run(self.setup, lambda: self.workspace, keeps_processes)

    def _verdict_on_reference(self, keeps_processes: bool) -> dict[str, Any]:
        env = SandboxEnv(self.session, self.harness, self.task, self.seed)
        env.reset()
        try:
            for _ in play_reference(env, self.task, math.inf):
                pass
            return verifier.run(env.setup, lambda: env.workspace, keeps_processes)
        finally:
            env.release()

    def _answer(self, step: Step, call: ToolCall, own_tools: Collection[str]) -> ToolOutput:
        """A mistake in the call goes back to the policy as the result, so that it can try again."""
        try:
            tools = self.harness.tools_for(self.task, self._instances.tools)
            arguments = parse_arguments(call, [spec.name for spec in tools], own_tools)
            if self._instances.has_tool(call.name):
                return self._instances.call(step, call.name, arguments)
            for tool_set in self.harness.tool_sets:
                for spec in tool_set.specs:
                    if spec.name == call.name:
                        output, self.state = tool_set.use(
                            self.session, spec, arguments, self.state, self.seconds, self.seed
                        )
                        step.ends = tool_set.is_over(self.state) or None
                        return output
            if call.name not in (*self.harness.tools, *own_tools):
                return ToolOutput("")  # the task only declares it
            tool = tool_types()[call.name].model_validate(arguments)
            try:
                output = tool.use(self)
            except (InputError, WorkspaceTooLarge) as error:
                output = ToolOutput(f"Error: {error}", True)
            notes = self._settle() if tool.may_write and self._workspace else []
        except (InputError, ValidationError) as error:
            return ToolOutput(f"Error: {explain_error(error)}", True)
        except SandboxDied:
            # A sandbox that cannot kill its processes is ended when a call runs out of time.
            is_late = bool(self._workspace and self._workspace.sandbox.stops > self._stops)
            if not is_late and machine.is_overloaded():
                raise MachineBusy from None
            self._release_sandbox()
            with suppress(WorkspaceTooLarge):
                _ = self.workspace  # if no other starts either, it was not the agent's doing
            return ToolOutput("", True, ending=f"[{_DIED}]", seconds=self.seconds if is_late else 0)
        if notes:
            return replace(output, error=True, ending=" ".join([output.ending, *notes]).strip())
        return output

    def _settle(self) -> list[str]:
        """Take in what a call changed, and undo what it may not change."""
        workspace, notes = self.workspace, []
        stops = workspace.sandbox.stops
        try:
            workspace.capture()
        except WorkspaceTooLarge as error:
            self._release_sandbox()
            return [f"[{error} The call was undone, and the sandbox started again.]"]
        if workspace.sandbox.stops > stops:
            notes.append("[The sandbox was at a limit, so all its processes were killed.]")
        if patterns := self.setup.spec.read_only:
            changed = diff_trees(self.tree, workspace.tree)
            undo = {
                path: self.tree.get(path) for path in changed if matches_patterns(path, patterns)
            }
            if undo:
                try:
                    workspace.restore(overlay(workspace.tree, undo))
                except WorkspaceTooLarge as error:
                    raise SandboxDied from error
                notes.append(f"[Read-only, so the change was undone: {join_names(sorted(undo))}.]")
        if workspace.tree != self.tree:
            self.tree = dict(workspace.tree)
        if workspace.sandbox.stops > self._stops:
            with suppress(SandboxDied):  # the next call will find that out
                self.setup.start_service(workspace.sandbox)
            self._stops = workspace.sandbox.stops
        return notes

    def _result(self, call: ToolCall, output: ToolOutput) -> ToolResult:
        text, most = output.text, self.harness.output_chars
        if len(text) > most or output.left_out:
            left_out = max(0, len(text) - most) + output.left_out
            gap = f"\n[… output cut: about {left_out:,} characters left out …]\n"
            text = text[: most // 2] + gap + text[-(most // 2) :]
        if output.ending:
            text = f"{text.rstrip()}\n{output.ending}".lstrip("\n")
        content = make_storable(text) or "[No output.]"
        return ToolResult(call.id, content, output.error, output.status, output.trace)

    def _release_sandbox(self) -> None:
        if self._workspace:
            self.session.release(self._workspace.sandbox)
            self._workspace = None


def _rounded_up(seconds: float) -> float:
    """To a hundredth, since the agent is told this limit."""
    return math.ceil(seconds * 100) / 100 if math.isfinite(seconds) else seconds
