"""How an agent's rollout ends, and whether that is the policy's doing."""

from dataclasses import dataclass

from environments.episodes.loop import describe_unparsed_call, initial_trajectory
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import StepBuilder
from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Opening, Step, Stop, Trajectory


@dataclass(frozen=True)
class Ending:
    stop: Stop
    cause: str = ""


FINISHED = Ending(Stop.FINISHED)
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
    was_waiting: bool = False,
) -> Trajectory:
    """The trajectory of an agent that came to `ending`. `answer` replaces its final reply.

    `was_waiting` says that the agent left its last request before the reply came.
    """
    ending = _after_failed_request(ending, log)
    has_replies = bool(builder.nodes)
    steps = builder.finish(snapshot, is_cut_off=ending.stop != Stop.FINISHED)
    opening = Opening(tools=builder.opening.tools, agent=agent)
    trajectory = initial_trajectory(harness, task, steps, opening=opening)
    if steps:
        steps[0].opening = opening.plain()
    last = trajectory.final_step
    if was_waiting and _needed_the_reply(ending, last if has_replies else None):
        ending = Ending(Stop.ERROR, f"{_GAVE_UP_WAITING} {ending.cause}".strip())
    if not has_replies and ending.stop != Stop.ERROR:
        ending = Ending(Stop.ERROR, f"The agent never called the model. {ending.cause}".strip())
    if last and ending.stop == Stop.FINISHED:
        if answer is not None:
            last.submitted = answer
        elif cause := describe_unparsed_call(last, opening.tools):
            ending = Ending(Stop.ERROR, cause)
        else:
            ending = Ending(last.stop or Stop.FINISHED)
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


def _after_failed_request(ending: Ending, log: RequestLog) -> Ending:
    """An agent that gives up when a request fails has not given its answer, however it exits."""
    if ending.stop not in (Stop.FINISHED, Stop.CRASHED):
        return ending
    records = log.records.values()
    went_on = max((each["began"] for each in records if "error" not in each), default=0)
    for record in reversed(records):
        if record.get("stop", Stop.FINISHED) != Stop.FINISHED and record["ended"] > went_on:
            cause = f"The agent ended after a request failed. {record['error']}"
            return Ending(Stop(record["stop"]), cause)
    return ending
