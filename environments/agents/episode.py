"""One rollout of an agent. The agent has the loop, so this only starts it and watches it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from environments.agents.agent_env import AgentEnv, AgentExit
from environments.agents.relay import RelayClient
from environments.agents.spec import check_task
from environments.common import machine
from environments.common.errors import ErrorKind, InputError, RolloutError
from environments.common.text import excerpt, without_terminal_codes
from environments.episodes.loop import initial_trajectory, run_in_thread
from environments.gateway.exchange import Exchange
from environments.gateway.gateway import Gateway
from environments.gateway.outcome import FINISHED, Ending, conclude, ends_with_unanswered_request
from environments.gateway.request_log import Record
from environments.gateway.server import GatewayServer
from environments.gateway.steps import ModelCall, StepBuilder
from environments.policies.base import EpisodeSpec, PolicyUnusable
from environments.policies.model import ModelPolicy
from environments.sandboxes.base import MachineBusy, SandboxError
from environments.sandboxes.inside.clock import FairClock
from environments.trajectory import Step, Stop, Trajectory

POLL_SECONDS = 0.1
EXIT_SECONDS = 5  # that it has for ending after a final reply, even past the time limit
MAX_WAITING = 8  # of the requests that wait side by side, so many are stored meanwhile
_WAITING = "No reply has come."

OnStep = Callable[[int, Step], None]


async def run_agent(
    episode: EpisodeSpec, policy: ModelPolicy, env: AgentEnv, on_step: OnStep | None = None
) -> Trajectory:
    """As `run_episode` does. A step goes to `on_step` again whenever more is known of it."""
    try:
        check_task(episode.task)
        return await _AgentEpisode(episode, policy, env, on_step).play()
    except InputError as error:
        failure = RolloutError(str(error), ErrorKind.TASK_SETUP)
    except RolloutError as error:
        failure = error
    trajectory = initial_trajectory(env.harness, episode.task)
    return _failed(trajectory, failure)


def _failed(trajectory: Trajectory, error: RolloutError) -> Trajectory:
    trajectory.stop, trajectory.error, trajectory.error_kind = Stop.ERROR, str(error), error.kind
    return trajectory


class _AgentEpisode(Gateway):
    def __init__(
        self, episode: EpisodeSpec, policy: ModelPolicy, env: AgentEnv, on_step: OnStep | None
    ) -> None:
        has_network = env.setup.asked.network
        super().__init__(policy, episode, env.harness, has_network=has_network)
        self.env, self.on_step = env, on_step
        self.builder = StepBuilder()
        self.failure: RolloutError | None = None  # of the sandbox or the store
        self._clock: FairClock | None = None  # of the agent's own time, since its last request
        self._relay: RelayClient | None = None
        self._noted: list[Exchange] = []  # of the unanswered, those that the builder has seen
        self._shows_waiting: list[int] = []  # the place of the step that was reported with them

    async def take_snapshot(self) -> str | None:
        try:
            return await run_in_thread(self.env, self.env.take_snapshot)
        except RolloutError as error:
            self.failure = error
            return None

    def note_arrival(self, now: float) -> None:
        if self._clock:
            self.usage.seconds += self._clock.stop()
            self._clock = None

    async def keep(self, call: ModelCall, record: Record) -> None:
        call.record = self.log.add(**record)
        self.builder.add(call)
        if len(self.in_flight) == 1:  # this one
            self._start_clock()
        self._report()

    def _report(self) -> None:
        steps, changed = self.builder.steps, self.builder.changed
        waiting = self._waiting_records() if steps else []
        changed.update(self._shows_waiting)
        self._shows_waiting = [len(steps) - 1] if waiting else []
        for place in sorted({*changed, *self._shows_waiting}) if self.on_step else ():
            assert self.on_step is not None
            step = replace(steps[place])
            if place in self._shows_waiting:
                step.requests = [*(step.requests or ()), *waiting]
            self.on_step(place + 1, step)
        changed.clear()

    def _report_waiting(self) -> None:
        """A run that is cancelled stores nothing more, so a slow request is stored as it waits."""
        is_new = False
        for exchange, call in self.unanswered.items():
            if exchange.snapshot and exchange.snapshot.done() and exchange not in self._noted:
                call.snapshot, is_new = exchange.snapshot.result(), True
                self.builder.note_request(call)
                self._noted.append(exchange)
        if is_new:
            self._report()

    def _waiting_records(self) -> list[Record]:
        self._noted = [each for each in self._noted if each in self.unanswered]
        records = []
        for number, exchange in enumerate(self._noted[:MAX_WAITING], len(self.log.records) + 1):
            sent = {"protocol": exchange.api.protocol, "body": exchange.body, "error": _WAITING}
            times = dict.fromkeys(("began", "ended"), self.unanswered[exchange].began)
            records.append(self.log.compacted(sent | times) | {"number": number})
        return records

    async def play(self) -> Trajectory:
        try:
            ending = await self._play_to_end()
        except (asyncio.CancelledError, PolicyUnusable) as error:  # the whole run is ending
            env, ending = self.env, Ending(Stop.ERROR, str(error))
            conclude(env.harness, env.task, env.agent.name, self.builder, self.log, ending)
            self._report()
            raise
        return await self._conclude(ending)

    async def _play_to_end(self) -> Ending:
        env = self.env
        channel, port = await run_in_thread(env, env.open)
        self.builder = StepBuilder(env.snapshot, env.task.prompt_text)
        server = GatewayServer(self)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(server.close)
            if channel.listener:
                await server.listen(channel.listener.dup())
            else:
                self._relay = RelayClient(channel, server.accept)
                stack.push_async_callback(self._relay.close)
            self._start_clock()
            await run_in_thread(env, env.start, port, server.key, self.model)
            try:
                self.ending = await self._watch(server)
            except RolloutError as error:
                self.failure, self.ending = error, Ending(Stop.ERROR, str(error))
        if self.unusable:
            raise self.unusable
        return self.ending

    def _start_clock(self) -> None:
        steps = self.builder.nodes
        is_final = bool(steps) and not steps[-1].step.tool_calls
        left = max(self.usage.seconds_left, EXIT_SECONDS if is_final else POLL_SECONDS)
        self._clock = FairClock(min(left, self.env.agent.idle_seconds), machine.count_cores())

    async def _watch(self, server: GatewayServer) -> Ending:
        env = self.env
        while True:
            if not (self._clock or self.in_flight):
                self._start_clock()
            clock = self._clock
            ended = await run_in_thread(env, env.poll, clock)
            if server.fault:
                raise server.fault
            if self.failure:
                raise self.failure
            if self._relay and self._relay.is_broken and not ended:
                raise SandboxError("The relay to the gateway broke.")
            is_late = clock is not None and clock is self._clock and clock.is_over
            if ended and not self.ending:
                return _ending_of(ended)
            if self.ending or is_late:
                ending = self.ending = self.ending or self._ending_in_time(clock)
                await run_in_thread(env, env.stop)
                return ending
            self._report_waiting()
            await asyncio.sleep(POLL_SECONDS)

    def _ending_in_time(self, clock: FairClock | None) -> Ending:
        assert clock is not None
        if clock.was_starved and machine.is_overloaded():
            raise MachineBusy
        if clock.limit == self.env.agent.idle_seconds:
            cause = f"It was stopped after {clock.limit:g} s without a request to the model."
        else:
            cause = f"It was stopped at the time limit of {self.usage.max_seconds:g} s."
        return Ending(Stop.TIME_LIMIT, cause)

    async def _conclude(self, ending: Ending) -> Trajectory:
        env, ended = self.env, time.time()
        output, answer, snapshot = "", None, None
        try:
            if not self.failure:
                output, answer = await run_in_thread(env, env.output_and_answer)
                snapshot = await run_in_thread(env, lambda: env.take_snapshot(is_last=True))
        except RolloutError as error:
            self.failure = error
        if not self.failure and env.loss:
            ending = ending if ending.stop == Stop.ERROR else Ending(Stop.CRASHED, env.loss)
        if ending.stop == Stop.CRASHED or not (self.builder.nodes or ending.stop == Stop.ERROR):
            cause = ending.cause or "It ended with exit status 0."
            ending = Ending(ending.stop, f"{cause} {_last_words(output)}".strip())
            if self.builder.nodes:
                ending = Ending(ending.stop, f"The agent crashed. {ending.cause}")
        trajectory = conclude(
            env.harness,
            env.task,
            env.agent.name,
            self.builder,
            self.log,
            ending,
            snapshot=snapshot,
            answer=answer,
            output=output,
            was_waiting=ends_with_unanswered_request(self.log),
            was_killed=env.was_killed,
        )
        if trajectory.steps:
            await self._close(trajectory, output, ended)
        else:
            trajectory.error_output = output
        self._report()
        return _failed(trajectory, self.failure) if self.failure else trajectory

    async def _close(self, trajectory: Trajectory, output: str, ended: float) -> None:
        last, node = trajectory.steps[-1], self.builder.nodes[-1]
        last.agent_output = output or None
        last.notice = " ".join([*dict.fromkeys(self.env.notes), last.notice or ""]).strip() or None
        if node.is_waiting:
            last.tool_seconds = round(ended - node.ended, 4)
        if trajectory.stop != Stop.ERROR and not self.failure:
            try:
                await run_in_thread(self.env, self.env.close, last)
            except RolloutError as error:
                self.failure = error


def _last_words(output: str) -> str:
    """The line that names an error is not always the last, as with Node."""
    lines = without_terminal_codes(output).strip().splitlines()[-20:]
    line = next((each for each in reversed(lines) if "error" in each.lower()), "".join(lines[-1:]))
    return f"It printed: {excerpt(line, 300)}" if line else ""


def _ending_of(ended: AgentExit) -> Ending:
    if ended.status == 0:
        return FINISHED
    return Ending(Stop.CRASHED, ended.cause or f"It ended with exit status {ended.status}.")
