"""How an agent's rollout ends, and whether that is the policy's doing."""

from dataclasses import dataclass

from environments.episodes.loop import describe_unparsed_call, initial_trajectory
from environments.gateway import answers
from environments.gateway.purposes import Purpose
from environments.gateway.request_log import Record, RequestLog
from environments.gateway.steps import FailedCall, StepBuilder
from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Opening, Step, Stop, Trajectory


@dataclass(frozen=True)
class Ending:
    stop: Stop
    cause: str = ""


FINISHED = Ending(Stop.FINISHED)
MAX_FAILED = 50  # requests of one rollout
_HOW_TO_ANSWER = (
    "Have the agent print its answer or write it to $REWARDLAB_ANSWER_FILE, or send it to finish/ "
    "as “answer”."
)
_GUESSED = f"The agent had several conversations, and this reply is graded. {_HOW_TO_ANSWER}"
_COMPUTED = f"The model’s code gave final_answer a value that it worked out. {_HOW_TO_ANSWER}"
_GAVE_UP_WAITING = "The agent gave up while it was still waiting for the server’s reply."


def conclude(
    harness: Harness,
    task: Task,
    agent: str,
    builder: StepBuilder,
    log: RequestLog,
    ending: Ending,
    *,
    snapshot: str | None = None,
    answer: str | None = None,
    output: str = "",
    was_waiting: bool = False,
    was_killed: bool = False,
) -> Trajectory:
    """The trajectory of an agent that came to `ending`. `answer` replaces its final reply.

    `output` is the end of what it printed. `was_waiting` says that it left its last request before
    the reply came, and `was_killed` that a signal ended it.
    """
    has_replies = bool(builder.nodes)
    steps = builder.finish(snapshot, ending.stop != Stop.FINISHED, output)
    ending = _after_failed_request(ending, _last_failures(log), builder, was_killed)
    opening = Opening(tools=builder.opening.tools, agent=agent)
    trajectory = initial_trajectory(harness, task, steps, opening=opening)
    if steps:
        steps[0].opening = opening.plain()
    last = trajectory.final_step
    if was_waiting and not was_killed and _needed_the_reply(ending, last if has_replies else None):
        ending = Ending(Stop.ERROR, f"{_GAVE_UP_WAITING} {ending.cause}".strip())
    if not has_replies and ending.stop != Stop.ERROR:
        ending = Ending(Stop.ERROR, f"The agent never called the model. {ending.cause}".strip())
    if last and ending.stop == Stop.FINISHED:
        if answer is not None:
            last.submitted = answer
        elif cause := describe_unparsed_call(last, opening.tools):
            ending = Ending(Stop.ERROR, cause)
        elif last.stop:
            ending = Ending(last.stop)
        elif builder.ends_in_code and last.submitted is None:
            last.submitted = answers.printed(output)
            ending = Ending(Stop.ERROR, _COMPUTED) if last.submitted is None else ending
        elif builder.main.is_guess:
            last.notice = _GUESSED
    trajectory.stop = ending.stop
    if ending.stop == Stop.ERROR:
        trajectory.error = ending.cause
    elif ending.cause:
        steps[-1].notice = " ".join(filter(None, [steps[-1].notice, ending.cause]))
    return trajectory


def ends_with_unanswered_request(log: RequestLog) -> bool:
    """Whether the rollout's end cut a request off, with no reply to another since it was sent."""
    records = log.records.values()
    last = max(records, key=lambda record: record["began"], default={})
    if last.get("stop") != Stop.FINISHED:
        return False
    others = (each for each in records if "error" not in each and each["body"] != last["body"])
    return all(each["ended"] <= last["began"] for each in others)


def _needed_the_reply(ending: Ending, last: Step | None) -> bool:
    """An agent that has its answer may leave a side request, such as one for a title."""
    is_unfinished = last is None or bool(last.results or last.user)
    return ending.stop == Stop.CRASHED or (ending.stop == Stop.FINISHED and is_unfinished)


def _last_failures(log: RequestLog) -> list[Record]:
    """The requests that failed, with no later one that got a reply. The latest is first."""
    records = log.records.values()
    went_on = max((each["began"] for each in records if "error" not in each), default=0)
    return [
        record
        for record in reversed(records)
        if record.get("stop", Stop.FINISHED) != Stop.FINISHED and record["ended"] > went_on
    ]


def _after_failed_request(
    ending: Ending, failed: list[Record], builder: StepBuilder, was_killed: bool
) -> Ending:
    """An agent that gives up when a request fails has not given its answer, however it exits."""
    if ending.stop not in (Stop.FINISHED, Stop.CRASHED):
        return ending
    was_stopped = was_killed or len(builder.failed) >= MAX_FAILED
    for record in failed:
        has_failed_itself = ending.stop == Stop.CRASHED and not was_stopped
        if has_failed_itself or _was_needed(builder.failed[record["number"]], builder, ending):
            cause = f"The agent ended after a request failed. {record['error']}"
            return Ending(Stop(record["stop"]), cause)
    if failed and ending.stop == Stop.FINISHED:
        return Ending(ending.stop, f"A request beside its work failed. {failed[0]['error']}")
    return ending


def _was_needed(call: FailedCall, builder: StepBuilder, ending: Ending) -> bool:
    """Commands that the model runs have the key too, and must not get it out of its reward."""
    last = builder.main.nodes[-1]
    if last.step.no_reply:
        return True
    made_calls = any(node.step.tool_calls for node in builder.nodes)
    is_summary = last.purpose == Purpose.SUMMARY and not builder.ends_in_code
    has_replied = made_calls and not last.step.tool_calls and not is_summary
    has_answer = has_replied or last.step.submitted is not None or builder.ends_in_code
    if call.purpose == Purpose.REMARK or (has_answer and ending.stop == Stop.FINISHED):
        return False
    could_run_commands = made_calls or any(node.children for node in builder.nodes)
    return call.parent is last or call.resumes or not could_run_commands
