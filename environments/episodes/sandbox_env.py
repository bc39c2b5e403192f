"""The `Env` of a harness: a workspace in a sandbox, the tools' state, and the user's programs."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from environments.common import jsondata, machine
from environments.common.errors import InputError, RolloutError, explain_error
from environments.common.files import matches_patterns
from environments.common.text import join_names, make_storable, quoted
from environments.episodes import stages, verifier
from environments.episodes.instances import EpisodeInstances, first_difference
from environments.episodes.reference import play_reference
from environments.episodes.task_servers import TaskServerClient
from environments.episodes.verifier import Verdict
from environments.harness import Harness
from environments.policies.reference import ReferencePolicy
from environments.sandboxes.base import (
    MachineBusy,
    Opener,
    SandboxDied,
    SandboxError,
    TaskSetupError,
)
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.services import TaskMcpServer
from environments.sandboxes.task_setup import TaskSetup, health_fault
from environments.sandboxes.workspace import Workspace, WorkspaceTooLarge
from environments.storage.snapshots import Changes, Tree, diff_trees, overlay
from environments.tasks import Task
from environments.tools import tool_types
from environments.tools.arguments import parse_arguments
from environments.tools.base import ToolOutput
from environments.tools.editing import put
from environments.trajectory import Opening, Step, Stop, ToolCall, ToolResult

if TYPE_CHECKING:
    from environments.sandboxes.backends.docker_services import ServiceGroup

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
        self._services: ServiceGroup | None = None
        self._stage_verdicts: list[Verdict] = []
        self._keeps_processes: bool | None = None  # it is worked out, unless a rehearsal says

    def reset(self, earlier: Sequence[Step] = ()) -> Opening | None:
        """The sandbox opens when it is first needed."""
        self.release()
        task = self.task
        if task.stages or task.services or task.mcp_servers or (task.verifier and earlier):
            return self._play_again(earlier)
        self._go_to((earlier[-1].after if earlier else None) or self.setup.snapshot)
        if not self.harness.has_instances:
            return None
        opening, _, difference = self.replay(earlier if earlier and earlier[0].opening else ())
        if difference:
            raise RolloutError(f"{NOT_REPEATED} {difference} So it cannot be forked here.")
        return opening

    def _go_to(self, snapshot: str) -> None:
        self.snapshot = snapshot
        self.tree: Tree = self.store.tree(snapshot)
        self.state = self.store.state(snapshot)

    def _play_again(self, earlier: Sequence[Step]) -> Opening | None:
        """No snapshot holds services, stages or the system, so `earlier` is run once more."""
        if self.task.stages and self.harness.env:
            raise TaskSetupError("It has stages, but the environment class answers each reply.")
        self._go_to(self.setup.snapshot)
        self._stage_verdicts = []
        if self.task.stages:
            if cause := self._begin_stage():
                raise TaskSetupError(f"Its first stage cannot begin. {cause}")
            self._commit(self.setup.tree, self.state)
        has_instances = self.harness.has_instances_for(self.task)
        opening = self._instances.start(self._server_client) if has_instances else None
        for step in earlier:
            if step.after and step.stop in (None, Stop.FINISHED):
                self._repeat(step)
        if earlier and earlier[-1].after:
            self._go_to(earlier[-1].after)
            if self._workspace:
                try:
                    self._workspace.capture()
                    self._workspace.restore(self.tree)
                except (SandboxDied, WorkspaceTooLarge) as error:
                    raise SandboxError("The sandbox broke on the way to the fork.") from error
        return opening

    def _repeat(self, step: Step) -> None:
        """Its calls, less those that were refused. Its stage keeps the verdict that it got."""
        again = replace(step, results=[], tool_calls=[])
        for call, result in zip(step.tool_calls, step.results, strict=False):
            is_served = self._instances.has_tool(call.name)
            refusal = _NOT_RUN if is_served else "Error: "
            if not (result.error and result.content.startswith(refusal)):
                again.tool_calls.append(call)
        if again.tool_calls or not step.tool_calls:
            self._run_calls(again, math.inf, ReferencePolicy.own_tools)
            self._give_reply(again)
        if self.harness.env and (again.user or "") != (step.user or ""):
            raise RolloutError(f"{NOT_REPEATED} So it cannot be forked here.")
        if step.stage_verdict:
            self._stage_verdicts.append(step.stage_verdict)
            if self._workspace and not self._should_keep_processes():
                with suppress(SandboxDied):  # as the tests did
                    self._workspace.sandbox.stop_processes()
            if not self._is_past_last_stage and (cause := self._begin_stage()):
                raise RolloutError(f"{NOT_REPEATED} {cause} So it cannot be forked here.")

    def replay(self, steps: Sequence[Step]) -> tuple[Opening, list[Step], str]:
        """Start the `env` and the MCP servers, and take the actions that went to them.

        Returns the steps as they come out now, and a sentence on the first that differs.
        """
        if self.task.mcp_servers:  # they need the sandbox
            self.reset()
        opening, replayed = self._instances.start(self._server_client), []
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
            services = self._started_services() if self.task.has_own_network else None
            try:
                workspace = self.setup.open(self.tree, self._opener(services))
                cause = self.setup.start_service(workspace.sandbox)
                if services:
                    services.start(after_sandbox=True)
                cause = cause or health_fault(workspace.sandbox, self.task.healthcheck)
            except (WorkspaceTooLarge, SandboxDied) as error:
                if isinstance(error, WorkspaceTooLarge) and self.tree != self.setup.tree:
                    raise  # the agent's own files, so it is the agent's error
                raise SandboxError(f"The sandbox could not be filled. {error}".strip()) from error
            self._workspace, self._stops = workspace, workspace.sandbox.stops
            if cause and self.tree == self.setup.tree:  # or else the agent broke it
                raise TaskSetupError(cause)
        return self._workspace

    def _opener(self, services: "ServiceGroup | None") -> Opener | None:
        return services.open_sandbox if services else None

    def _started_services(self) -> "ServiceGroup":
        if self._services is None:
            # Docker's SDK is slow to import.
            from environments.sandboxes.backends.docker_services import ServiceGroup

            layer, layers = self.setup.layer, self.setup.service_layers()
            self._services = ServiceGroup(self.session, self.task.services, layers, self.setup.spec)
            self._services.open(layer)
            self._services.start(after_sandbox=False)
        return self._services

    def _server_client(self, server: TaskMcpServer) -> TaskServerClient:
        opener = self._started_services().open_client
        return TaskServerClient(self.session, server, opener, lambda: self.workspace.sandbox)

    def put(self, changes: Changes) -> None:
        """A snapshot needs no sandbox, so none is opened unless a rule or a place calls for it."""
        if self._workspace or self.setup.asked.read_only or any(p[0] == "/" for p in changes):
            put(self.workspace, changes)
        else:
            self.tree = overlay(self.tree, changes)

    def step(self, step: Step, seconds: float, own_tools: Collection[str] = ()) -> None:
        if step.files is not None:
            self._put_changes(step, step.files)
            return
        self._run_calls(step, seconds, own_tools)
        self._give_reply(step)
        if self._ends_stage(step, seconds):
            self._go_to_next_stage(step)

    def _put_changes(self, step: Step, files: dict[str, Any]) -> None:
        before, step.before = self.tree, self.snapshot
        if files:
            call = ToolCall("", "put_files", jsondata.dump({"files": files}))
            if (output := self._answer(step, call, [call.name])).error:
                step.notice = f"{output.text} {output.ending}".strip()
        step.after = self._commit(before, self.state)

    def _run_calls(self, step: Step, seconds: float, own_tools: Collection[str]) -> None:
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
        step.after = self._commit(before, state)
        step.submitted = self.submitted
        step.tool_seconds = round(used, 4) if step.tool_calls else None

    def _commit(self, before: Tree, state: Any) -> str:
        """Make a snapshot of what has changed since the last, which held `before` and `state`."""
        changes = {} if self.tree is before else diff_trees(before, self.tree)
        new_state = None if self.state is state else self.state
        self.snapshot = self.store.commit(self.snapshot, changes, new_state)
        return self.snapshot

    @property
    def _is_past_last_stage(self) -> bool:
        return stages.is_last(self.task, self._stage_verdicts)

    def _ends_stage(self, step: Step, seconds: float) -> bool:
        """And another follows. The last stage is tested when the episode ends."""
        later = self.task.stages[len(self._stage_verdicts) + 1 :]
        if not later or step.stop or step.ends or self._is_past_last_stage:
            return False
        was_recorded_so = step.user == later[0].prompt
        is_late = (step.tool_seconds or 0) >= seconds
        return not step.tool_calls or step.submitted is not None or was_recorded_so or is_late

    def _go_to_next_stage(self, step: Step) -> None:
        before, number = self.tree, len(self._stage_verdicts)
        self._finish_stage()
        step.stage_verdict = self._stage_verdicts[number]
        if self._is_past_last_stage:
            step.user, step.ends = None, True
        else:
            step.user, step.submitted = self.task.stages[number + 1].prompt, None
            step.stage_end, step.after = step.after, self._commit(before, self.state)

    def _finish_stage(self) -> None:
        """Test the present stage, and begin the next if it has earned that."""
        verdicts, stage = self._stage_verdicts, self.task.stages[len(self._stage_verdicts)]
        if self.task.verifier:
            keeps_processes = self._should_keep_processes()
            verdicts.append(
                verifier.run(self.setup, lambda: self.workspace, keeps_processes, stage)
            )
        else:  # a grader only wants to know where the reference leads
            verdicts.append({"stage": stage.name, "values": stage.min_reward})
        if not self._is_past_last_stage and (cause := self._begin_stage()):
            name = self.task.stages[len(verdicts)].name
            verdicts.append({"stage": name, "error": f"It could not begin. {cause}"})

    def _begin_stage(self) -> str:
        """Why it cannot begin, or nothing."""
        stage = self.task.stages[len(self._stage_verdicts)]
        if not (self._workspace or stage.files or stage.setup or stage.healthcheck):
            return ""
        workspace = self.workspace
        if workspace.sandbox.stops > self._stops:
            with suppress(SandboxDied):  # `begin` will find that out
                self.setup.start_service(workspace.sandbox)
                health_fault(workspace.sandbox, self.task.healthcheck)
            self._stops = workspace.sandbox.stops
        cause = stages.begin(workspace, stage)
        self.tree = dict(workspace.tree)
        return cause

    def _give_reply(self, step: Step) -> None:
        """To the `env`. A turn with calls is no reply. An empty turn is one."""
        if not self._instances.env or step.no_reply:
            return
        if step.submitted is not None:
            self._instances.act(step, step.submitted)
        elif not step.tool_calls:
            self._instances.act(step, step.said_and_thought()[0])

    def close(self, last_step: Step | None = None) -> None:
        if last_step:
            self._instances.finish(last_step)
        if last_step and self.task.verifier:
            last_step.verdict = verdict = self._verdict()
            if self._services:
                self._services.check()
            self.release()
            if "error" in verdict and (why := self._why_agent_is_to_blame()):
                faulty = self._stage_verdicts[-1] if self.task.stages else verdict
                faulty["failed"] = f"{faulty.pop('error')} {why}"
                last_step.verdict = self._verdict() if self.task.stages else verdict
        self.release()
        self.session.check()

    def release(self) -> None:
        self._release_sandbox()
        self._instances.close()
        if self._services:
            self._services.close()
            self._services = None

    def abort(self) -> None:
        self.session.abort()

    def _verdict(self) -> Verdict:
        """Stages that the agent never came to are tested too, so stopping early gains nothing."""
        if not self.task.stages:
            return verifier.run(self.setup, lambda: self.workspace, self._should_keep_processes())
        while not self._is_past_last_stage:
            self._finish_stage()
        return stages.combine(self.task, self._stage_verdicts)

    def _should_keep_processes(self) -> bool:
        if self._keeps_processes is None:
            self._keeps_processes = bool(self.task.verifier) and verifier.should_keep_processes(
                self.setup, lambda keeps: self._rehearse(self.task, keeps)
            )
        return self._keeps_processes

    def _why_agent_is_to_blame(self) -> str:
        """For tests that gave no reward, or a stage that did not begin. Nothing if it is not."""
        keeps_processes, number = self._should_keep_processes(), len(self._stage_verdicts)
        ungated = [stage.model_copy(update={"min_reward": {}}) for stage in self.task.stages]
        idle = self.task.model_copy(update={"reference": None, "stages": ungated})
        if not self.task.stages:
            works = "values" in self._rehearse(idle, keeps_processes)
            return "They do where no agent has acted." if works else ""
        for task, who in ((idle, "where no agent has acted"), (self.task, "for the reference")):
            if task is idle or task.reference:
                reached = self._rehearse(task, keeps_processes)["stages"][number - 1 :]
                if reached and "values" in reached[0]:
                    return f"That does not happen {who}."
        return ""

    def _rehearse(self, task: Task, keeps_processes: bool) -> Verdict:
        """The verdict on the task's reference, or else on doing nothing, in a new episode."""
        env = SandboxEnv(self.session, self.harness, task, self.seed)
        env._keeps_processes = keeps_processes
        try:
            env.reset()
            for step in play_reference(env, task, math.inf) if task.reference else ():
                if step.ends:
                    break
            return env._verdict()
        finally:
            env.release()

    def _answer(self, step: Step, call: ToolCall, own_tools: Collection[str]) -> ToolOutput:
        """A mistake in the call goes back to the policy as the result, so that it can try again."""
        try:
            tools = self.harness.tools_for(self.task, self._instances.tools)
            arguments = parse_arguments(call, [spec.name for spec in tools], own_tools)
            if self._instances.has_tool(call.name):
                output = self._instances.call(step, call.name, arguments)
                may_write = self._instances.runs_in_sandbox(call.name)
                return _with_notes(output, self._settle() if may_write else [])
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
        return _with_notes(output, notes)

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


def _with_notes(output: ToolOutput, notes: list[str]) -> ToolOutput:
    if notes:
        return replace(output, error=True, ending=" ".join([output.ending, *notes]).strip())
    return output


def _rounded_up(seconds: float) -> float:
    """To a hundredth, since the agent is told this limit."""
    return math.ceil(seconds * 100) / 100 if math.isfinite(seconds) else seconds
