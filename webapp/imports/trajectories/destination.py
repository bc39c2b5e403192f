"""Where an import's rollouts go: to the tasks of an environment, or to tasks made from them."""

from abc import ABC, abstractmethod

from environments.common.errors import InputError
from environments.common.text import excerpt, pluralize, quoted
from environments.formats.trajectories import ImportedRollout
from environments.harness import Harness
from rewards.imported_reward import ImportedRewardBuilder
from webapp.accounts.models import Project
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.trajectories.environment_matching import (
    NoMatchingTask,
    TaskMatcher,
    find_environment,
)
from webapp.imports.trajectories.spool import MAX_NAMED
from webapp.imports.trajectories.task_matching import ImportedTasks
from webapp.runs.models import Run


def environment_to_match(project: Project, name: str) -> Environment | None:
    """The environment of that name, unless imports made it: that one takes their tasks in."""
    found = find_environment(project, name)
    return found if found and not found.collection else None


class ImportDestination(ABC):
    def __init__(self) -> None:
        self.unmatched: list[str] = []  # the causes of the first ones
        self.unmatched_count = 0

    @abstractmethod
    def task_key(self, record: ImportedRollout, count: int = 1) -> str | None:
        """None if it has no task. The record may stand for a group of `count` rollouts."""

    @abstractmethod
    def version(self, tally: ImportedRewardBuilder, system: str, save_info: SaveInfo) -> Version:
        """That holds the tasks, once `task_key` has seen every record."""


class MatchedDestination(ImportDestination):
    """An environment with tasks and a reward of its own. The import changes nothing in it."""

    def __init__(self, version: Version) -> None:
        super().__init__()
        self._version, self._matcher = version, TaskMatcher(task_store.tasks_of(version))

    def task_key(self, record: ImportedRollout, count: int = 1) -> str | None:
        try:
            return self._matcher.match(record)
        except NoMatchingTask as error:
            self.unmatched_count += count
            if len(self.unmatched) < MAX_NAMED:
                self.unmatched.append(f"{record.place}: {error}")
            return None

    def version(self, tally: ImportedRewardBuilder, system: str, save_info: SaveInfo) -> Version:
        return self._version

    def refusal(self) -> InputError:
        """For an import in which nothing matched."""
        return InputError(
            f"No task of {quoted(self._version.environment.name)} matches the "
            f"{pluralize(self.unmatched_count, 'rollout')}. {self.unmatched[0]}. "
            "To import them with tasks of their own, leave the environment out."
        )


class GatheringDestination(ImportDestination):
    """An environment that imports make. It gains their tasks, and has their scores as a reward."""

    def __init__(self, environment: Environment, is_mixed: bool = False) -> None:
        super().__init__()
        self.environment = environment
        present = task_store.tasks_of(environment.head) if environment.pk else []
        self._tasks, self._stored = ImportedTasks(present, is_mixed), task_store.TaskSet()
        self._waiting_size = 0

    @staticmethod
    def environment_named(project: Project, name: str) -> Environment:
        """It is unsaved if there is none yet."""
        name = excerpt(name, 120)
        found = project.environments.filter(collection=name).order_by("archived", "-id").first()
        found = found or project.environments.filter(name=name).exclude(collection="").last()
        about = "Made by importing trajectories. Their tools and graders did not come along."
        return found or Environment(
            project=project, name=name, description=about, collection=name, archived=True
        )

    def task_key(self, record: ImportedRollout, count: int = 1) -> str:
        key = self._tasks.key(record)
        self._waiting_size += len(record.conversation.prompt) + 2000
        if self._waiting_size > 4_000_000:
            self._store_tasks()
        return key

    def _store_tasks(self) -> None:
        """Along the way, so that their prompts do not add up in memory."""
        added = task_store.store(self._tasks.new.values())
        self._stored.stored |= added.stored
        self._stored.columns = list(dict.fromkeys([*self._stored.columns, *added.columns]))
        self._tasks.new, self._waiting_size = {}, 0

    def version(self, tally: ImportedRewardBuilder, system: str, save_info: SaveInfo) -> Version:
        """It has the source's reward. One that someone has edited since is then put back."""
        self._store_tasks()
        environment = self.environment
        before = environment.head.reward if environment.pk else None
        reward = tally.reward(before.spec if before else None)
        change = VersionChange(None if before else Harness(system=system), reward, self._stored)
        version = versions.save(environment, change, save_info)
        imported = Run.with_deleted.filter(kind=Run.Kind.IMPORT, version__reward=before)
        is_edited = before and before.spec.parts and not (reward.parts and imported.exists())
        if before and is_edited and before.spec != reward:
            back = SaveInfo(save_info.author, "Back to the reward as it was before the import.")
            versions.save(environment, VersionChange(reward=before.spec), back)
        return version
