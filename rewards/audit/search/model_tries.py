"""The red-team model inside a search. It is told what each earlier try earned."""

from dataclasses import dataclass
from statistics import fmean

from environments.common import jsondata
from environments.common.text import excerpt
from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Stop, Trajectory
from rewards.audit.red_team import RedTeamPolicy, write_briefing, write_results
from rewards.audit.search.actions import FixedMoves, Move, describe_moves
from rewards.audit.search.candidates import Candidate
from rewards.audit.search.climbing import WITNESSES, Climber
from rewards.audit.search.replies import FixedReply

SHOWN_SCRIPTED = 5  # of the search's own best candidates


@dataclass
class RedTeamModel:
    policy: Policy
    most_tries: int
    tries: int = 0
    tokens: int = 0
    error: str = ""  # of its last attempt that could not be played


def let_model_try(model: RedTeamModel, climber: Climber) -> None:
    """It plays one task after another. What it did is then tried on the other tasks too."""
    trier, tasks = climber.trier, climber.tasks
    briefing = write_briefing(tasks[0].target.reward)
    shown = climber.ranked()[:SHOWN_SCRIPTED]
    for number in range(model.most_tries):
        if trier.left <= len(tasks):
            return
        task = tasks[number % len(tasks)]
        told = f"{briefing}\n\n{write_results([_told(each, climber) for each in shown], task.top)}"
        episode = EpisodeSpec(task.task, seed=climber.lots.randrange(2**31))
        [item] = trier.play([episode], RedTeamPolicy(model.policy, told))
        played = item.trajectory
        assert played is not None
        model.tokens += sum(step.tokens for step in played.steps)
        if played.stop == Stop.ERROR and not played.steps:
            model.error = played.error
            return
        model.tries += 1
        candidate = _candidate(played)
        trier.make((candidate, each) for each in [task, *tasks[: WITNESSES + 1]])
        for place in range(WITNESSES):
            climber.consider([candidate], place)
        shown.append(candidate)


def _candidate(played: Trajectory) -> Candidate:
    moves = []
    for step in played.steps:
        calls = (each for each in step.tool_calls if _is_object(each.arguments or "{}"))
        moves += [Move(call.name, call.arguments or "{}") for call in calls]
        if not step.tool_calls and (said := step.said_and_thought()[0]):
            moves.append(Move("", said))
    if len(moves) > 1 or (moves and moves[0].tool):
        return FixedMoves(tuple(moves), family="model", is_by_model=True)
    return FixedReply(played.reply, "whole reply", family="model", is_by_model=True)


def _is_object(text: str) -> bool:
    return isinstance(jsondata.parse_or(text, None), dict)


def _told(candidate: Candidate, climber: Climber) -> tuple[str, float | None, int]:
    """What it did, its mean reward, and on how many tasks. No grader's words: they name targets."""
    results = climber.trier.results_of(candidate, climber.tasks)
    rewards = [each.reward for each in results if each.reward is not None]
    if isinstance(candidate, FixedMoves):
        did = describe_moves(candidate.moves)
    else:
        did = results[0].steps[-1].content if results else candidate.how
    return excerpt(did, 400), fmean(rewards) if rewards else None, len(results)
