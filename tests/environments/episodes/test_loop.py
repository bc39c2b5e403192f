import asyncio

import pytest

from environments.episodes.loop import run_episode
from environments.episodes.sandbox_env import SandboxEnv
from environments.formats.messages.chat import to_messages, to_steps
from environments.harness import Harness
from environments.policies.base import EpisodeSpec, Policy
from environments.policies.noop import NoopPolicy
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy
from environments.sandboxes.runtime import SandboxSession
from environments.tasks import Task
from environments.trajectory import Opening, Step, Stop, ToolCall, ToolResult, ToolSpec

TASK = Task(id="1", prompt="Add them.", reference="A: 3")


class Scripted(Policy):
    def __init__(self, *steps):
        self.steps = steps

    async def act(self, episode, trajectory):
        return self.steps[len(trajectory.steps)]


ADD = [{"name": "sums", "source": "def add(state, a: int, b: int):\n    return a + b"}]


def play(policy, task=TASK, recording=(), max_turns=30, runtime=None, **options):
    episode = EpisodeSpec(task, recording=recording)
    harness = Harness(max_turns=max_turns, tool_sets=ADD if runtime else [])
    env = SandboxEnv(SandboxSession(runtime), harness, task) if runtime else None
    return asyncio.run(run_episode(episode, harness, policy, env=env, **options))


def calling(name, arguments):
    return Step(tool_calls=[ToolCall("c", name, arguments)])


def test_a_tool_result_goes_back_and_each_step_is_reported(runtime):
    seen = []
    policy = Scripted(calling("add", '{"a": 1, "b": 2}'), Step("A: 3"))
    played = play(policy, runtime=runtime, on_step=lambda number, _: seen.append(number))
    assert [result.content for result in played.steps[0].results] == ["3"]
    assert (played.reply, played.stop, seen) == ("A: 3", Stop.FINISHED, [1, 2])


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("add", '{"a": 1,', "not valid JSON"),
        ("add", '"{\\"a\\": 1, \\"b\\": 2}"', "one JSON object"),
        ("subtract", "{}", "no tool “subtract”. Tools: add"),
    ],
)
def test_a_bad_tool_call_goes_back_to_the_policy_and_the_rollout_goes_on(
    runtime, name, arguments, cause
):
    played = play(Scripted(calling(name, arguments), Step("Sorry.")), runtime=runtime)
    [result] = played.steps[0].results
    assert result.error
    assert cause in result.content
    assert played.reply == "Sorry."


def test_the_turn_limit_is_kept_apart_from_finishing():
    played = play(Scripted(*(calling("x", "{}") for _ in range(5))), max_turns=2)
    assert (len(played.steps), played.stop) == (2, Stop.TURN_LIMIT)


def test_the_scripted_policies():
    assert play(NoopPolicy()).steps == [Step()]
    assert play(ReferencePolicy()).reply == "A: 3"
    missing = play(ReferencePolicy(), Task(id="2", prompt="?"))
    assert (missing.stop, missing.error) == (Stop.ERROR, "The task has no reference solution.")


def test_a_recorded_conversation_plays_back_as_it_was():
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": TASK.prompt},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "3"},
        {"role": "assistant", "content": "Let me see."},
        {"role": "assistant", "content": "It is 4."},
        {"role": "user", "content": "Sure?"},
        {"role": "assistant", "content": "A: 3"},
    ]
    played = play(RecordedPolicy(), recording=to_steps(messages), max_turns=2)
    assert to_messages(played) == messages
    assert [Step.from_plain(step.plain()) for step in played.steps] == played.steps


class Counter:
    """An `Env` with no sandbox and no snapshots."""

    snapshot = None

    def reset(self, earlier=()):
        self.count = 0
        return Opening("Count to two.", [ToolSpec("count", "Add one.", {"type": "object"})])

    def step(self, step, seconds, own_tools=()):
        self.count += len(step.tool_calls)
        step.results = [ToolResult(call.id, str(self.count)) for call in step.tool_calls]

    def close(self, last_step=None):
        last_step.verdict = {"values": {"reward": self.count}}


def test_the_loop_plays_any_env_and_takes_the_opening_messages_from_it():
    calls = [Step(tool_calls=[ToolCall(id_, "count", "{}")]) for id_ in "ab"]
    policy = Scripted(*calls, Step("Two."))
    played = asyncio.run(run_episode(EpisodeSpec(TASK), Harness(), policy, env=Counter()))
    assert played.prompt == f"{TASK.prompt}\n\nCount to two."
    assert [tool.name for tool in played.tools] == ["count"]
    assert [result.content for _, _, result in played.calls()] == ["1", "2"]
    assert (played.stop, played.steps[-1].verdict) == (Stop.FINISHED, {"values": {"reward": 2}})
