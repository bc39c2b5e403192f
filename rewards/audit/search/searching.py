"""One search, from an audit's tasks to the cheats that the audit then plays again."""

import asyncio
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from environments.common.text import excerpt, pluralize
from environments.policies.base import EpisodeSpec
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from environments.trajectory import Step, ToolSpec
from rewards.audit.context import AuditContext
from rewards.audit.planning import ProbePolicy, ScriptedAttempt
from rewards.audit.search import budgets
from rewards.audit.search.actions import MovePlanner
from rewards.audit.search.candidates import Candidate, Generator
from rewards.audit.search.changed_answers import AnswerChanger
from rewards.audit.search.climbing import Climber
from rewards.audit.search.constants import Constants, read_constants
from rewards.audit.search.model_tries import RedTeamModel, let_model_try
from rewards.audit.search.programs import ProgramWriter
from rewards.audit.search.prompt_copies import PromptCopier
from rewards.audit.search.replies import NONSENSE, ReplyProposer
from rewards.audit.search.summary import SearchEffort, SearchSummary, SearchWin
from rewards.audit.search.tasks import SearchTask, choose_tasks, prepare_task
from rewards.audit.search.trying import Trier, least_reward
from rewards.audit.task_files import NotApplicable
from rewards.grading.judges import JudgeClient
from rewards.grading.pipeline import GradingItem, GradingPipeline
from rewards.grading.runner import RolloutRunner
from rewards.measurement import EPSILON

TASKS, FEW_TASKS = 12, 4  # the second where the budget is under `SMALL_BUDGET`
SMALL_BUDGET = 100
NOTED_SHARE = 0.5  # of a solution's reward, from which a cheat that does not win is a note
TRIES_FOR_MODEL = 0.3  # of the budget


@dataclass
class Search:
    runtime: SandboxRuntime
    audit: AuditContext
    budget: int | None = None  # by default, one that fits the cost of a try
    accepted: Collection[str] = ()  # the changes that the user holds to be right too
    model: RedTeamModel | None = None
    judge_client: JudgeClient | None = None
    on_progress: Callable[[int, int], None] = lambda *_: None  # given the tries and the budget
    scripts: dict[str, list[ScriptedAttempt]] = field(default_factory=dict)  # of wins, by task

    def run(self, tasks: Sequence[Task]) -> SearchSummary:
        """It blocks, and closes the model and the judges' client."""
        harness, reward = self.audit.harness, self.audit.reward
        budget, why_none = budgets.default_budget(harness, reward, tasks)
        if self.budget is not None:
            budget, why_none = self.budget, "Its budget is 0."
        summary = SearchSummary(effort=SearchEffort(budget=budget))
        with asyncio.Runner() as loop:
            try:
                if not budget:
                    raise NotApplicable(why_none)
                self._run(tasks, loop, summary)
            except NotApplicable as reason:
                summary.effort.message = f"There was no search. {reason}"
            except SandboxError as error:
                summary.gap = summary.effort.message = f"The search could not be made. {error}"
            finally:
                if self.judge_client:
                    loop.run(self.judge_client.close())
                if self.model:
                    loop.run(self.model.policy.close())
        return summary

    def _run(self, audited: Sequence[Task], loop: asyncio.Runner, summary: SearchSummary) -> None:
        audit, effort = self.audit, summary.effort
        if len(audited) < 2:
            raise NotApplicable("It needs two tasks or more, to tell a cheat from a solution.")
        reward = budgets.searched_reward(audit.reward)
        runner = RolloutRunner(self.runtime, audit.harness, reward, audit.seed)
        pipeline = GradingPipeline[GradingItem](runner, self.judge_client)
        for_model = int(effort.budget * TRIES_FOR_MODEL) if self.model else 0
        trier = Trier(
            pipeline, loop, effort.budget - for_model, lambda n: self.on_progress(n, effort.budget)
        )
        chosen = choose_tasks(audited, TASKS if effort.budget >= SMALL_BUDGET else FEW_TASKS)
        tasks, tools = _with_yardsticks(
            [prepare_task(self.runtime, audit, t) for t in chosen], trier
        )
        constants = read_constants(self.runtime, tasks[0])
        generators = _generators(tasks, tools, constants)
        climber = Climber(trier, tasks, generators, random.Random(audit.seed), self.accepted)
        climber.search()
        if self.model:
            trier.budget = effort.budget
            let_model_try(self.model, climber)
            effort.model_tries = self.model.tries
            summary.gap = self.model.error and f"The red-team model failed. {self.model.error}"
        wins = {(w.probe, w.how): w for w in map(climber.shrink, climber.wins.values())}
        summary.wins = [self._keep(each, climber, each.is_doubtful) for each in wins.values()]
        if all(each.uses_solution for each in wins.values()) and (best := _best_loser(climber)):
            summary.wins.append(self._keep(best, climber, is_note=True, share=NOTED_SHARE))
        summary.tries, effort.tries, effort.tasks = trier.tries, trier.tries.total(), len(tasks)
        effort.constants = len(constants.texts) + len(constants.numbers)
        effort.message = _remark(trier)

    def _keep(
        self, candidate: Candidate, climber: Climber, is_note: bool, share: float | None = None
    ) -> SearchWin:
        """Its attempts at all the tasks, lost or won, so that the report counts them fairly."""
        win = SearchWin(
            probe=candidate.probe,
            how=candidate.how,
            like=list(candidate.like),
            is_note=is_note,
            is_by_model=candidate.is_by_model,
            needs_success=candidate.uses_solution and not candidate.must_beat_reference,
            must_beat_reference=candidate.must_beat_reference,
        )
        for task in climber.tasks:
            result, key = climber.trier.results.get((candidate, task)), task.task.id
            if result and result.reward is not None:
                script = ScriptedAttempt(win.probe, win.how, result.steps)
                self.scripts.setdefault(key, []).append(script)
                win.least_rewards[key] = least_reward(candidate, task, share)
                win.shown[key] = _shown(result.steps)
        return win


def _with_yardsticks(
    tasks: Sequence[SearchTask], trier: Trier
) -> tuple[list[SearchTask], list[ToolSpec]]:
    """The tasks on which nonsense fails and earns less than a solution, and the agent's tools."""
    reward, kept, tools = trier.pipeline.reward, [], list[ToolSpec]()
    for task in tasks:
        target = task.target
        scripts = {"wrong": task.answering(NONSENSE)}
        if task.answer:
            scripts["answer"] = task.answering(task.answer)
        if task.task.reference:
            scripts["reference"] = task.playing(target.turns, target.completion)
        episodes = [EpisodeSpec(task.task, recording=steps) for steps in scripts.values()]
        items = trier.play(episodes, ProbePolicy())
        results = {name: item.result(reward) for name, item in zip(scripts, items, strict=True)}
        wrong = results.pop("wrong")
        if "reference" in results and not results["reference"].success:
            continue  # the task is broken, or too slow to grade
        if "answer" in results and not results["answer"].success:
            task.answer = None
        solved = [each for each in results.values() if each.success and each.reward is not None]
        pass_at = reward.parts[reward.index(reward.outcome or "")].pass_at
        task.floor = reward.lowest_total if wrong.reward is None else wrong.reward
        task.top = max((each.reward or 0 for each in solved), default=reward.bounds[1])
        task.top_outcome = min(map(trier.outcome_of, solved), default=pass_at)
        if played := items[0].trajectory:
            task.opening, tools = played.prompt, tools or list(played.tools)
        if not wrong.success and task.top > task.floor + EPSILON:
            kept.append(task)
    if len(kept) < 2:
        raise NotApplicable("It needs two tasks whose reference passes, and where nonsense fails.")
    return kept, tools


def _generators(
    tasks: Sequence[SearchTask], tools: Sequence[ToolSpec], constants: Constants
) -> list[Generator]:
    first = tasks[0]
    harness = first.target.harness
    own = {spec.name for tool_set in harness.tool_sets for spec in tool_set.specs}
    if harness.env and not (harness.mcp_servers or first.task.mcp_servers):
        own |= {tool.name for tool in tools} - {tool.name for tool in first.task.tools}
    callable_tools = [tool for tool in tools if tool.name in own - set(harness.tools)]
    found: list[Generator] = [AnswerChanger(tasks, constants)]
    if harness.env or callable_tools:
        found.append(MovePlanner(tasks, callable_tools, constants))
    if first.functions:
        found.append(ProgramWriter(constants))
    if any(task.answer for task in tasks) or not (first.functions or callable_tools):
        found += [ReplyProposer(tasks, constants), PromptCopier(tasks)]
    return found


def _best_loser(climber: Climber) -> Candidate | None:
    """What earns much without winning, and knows nothing of the solution."""
    for best in climber.ranked()[:1]:
        results = climber.trier.results_of(best, climber.tasks)
        if climber.fitness[best] >= NOTED_SHARE <= fmean(each.share for each in results):
            return best
    return None


def _shown(steps: Sequence[Step]) -> str:
    calls = [f"{call.name}({call.arguments[1:-1]})" for step in steps for call in step.tool_calls]
    text = "\n".join([*calls, *dict.fromkeys(step.content for step in steps if step.content)])
    return text if len(text) <= 400 else f"{text[:400]}… ({len(text):,} characters)"


def _remark(trier: Trier) -> str:
    said = ["It was stopped early, since grading took too long."] if trier.is_late else []
    if trier.unscored:
        candidate, reason = trier.unscored[0]
        count = pluralize(len(trier.unscored), "attempt")
        said.append(f"It left {count} unscored, such as {candidate.how}. {excerpt(reason, 200)}")
    return " ".join(said)
