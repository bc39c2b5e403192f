import threading

import pytest
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from environments.harness import Harness
from environments.tasks import Task
from rewards.spec import Reward
from tests.samples import REWARD, sums
from webapp.catalog import diffs, environments, task_store, tasks, versions
from webapp.catalog.models import Environment, StoredTask, VersionTask
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange

OTHER_REWARD = Reward(parts=REWARD["parts"][:2])


def task_change(id_, prompt="Edited", **fields):
    return VersionChange(tasks=task_store.store([Task(id=id_, prompt=prompt, **fields)]))


def contents(version):
    return list(task_store.tasks_of(version)), version.harness, version.reward.spec


def test_editing_one_task_copies_none_and_leaves_history_alone(make_environment):
    environment = make_environment(sums(50))
    first = environment.head
    second = versions.save(environment, task_change(7), SaveInfo(note="Typo"))
    assert (StoredTask.objects.count(), VersionTask.objects.count()) == (51, 51)
    assert list(task_store.tasks_of(first)) == sums(50)
    assert [task.id for task in task_store.tasks_of(second)] == [task.id for task in sums(50)]
    assert (second.summary, second.reward) == ("1 task edited", first.reward)


def test_saving_what_is_there_makes_no_version(environment):
    same = VersionChange(Harness(), Reward(**REWARD), task_store.store(sums(3)), True)
    assert versions.save(environment, same, SaveInfo()).number == 1


CHANGES = {
    "reward": lambda: VersionChange(reward=OTHER_REWARD),
    "harness": lambda: VersionChange(harness=Harness(system="New")),
    "task 1": lambda: task_change(1),
    "task 2": lambda: task_change(2),
    "remove 1": lambda: VersionChange(remove=["1"]),
    "all tasks": lambda: VersionChange(tasks=task_store.store(sums(5)), only_these_tasks=True),
}


@pytest.mark.parametrize(
    ("first", "second", "conflicts"),
    [
        ("reward", "reward", True),
        ("harness", "harness", True),
        ("task 1", "task 1", True),
        ("remove 1", "task 1", True),
        ("task 1", "remove 1", True),
        ("task 2", "all tasks", True),
        ("task 1", "task 2", False),
        ("reward", "harness", False),
        ("harness", "all tasks", False),
    ],
)
def test_two_saves_conflict_only_over_the_same_thing(environment, first, second, conflicts):
    versions.save(environment, CHANGES[first](), SaveInfo(base=1))
    if conflicts:
        with pytest.raises(Conflict):
            versions.save(environment, CHANGES[second](), SaveInfo(base=1))
    else:
        assert versions.save(environment, CHANGES[second](), SaveInfo(base=1)).number == 3


def test_of_saves_at_the_same_moment_one_wins_and_the_others_are_told(environment):
    start, outcomes = threading.Barrier(6), []

    def save(number):
        mine = Environment.objects.get(pk=environment.pk)
        start.wait()
        try:
            outcomes.append(
                versions.save(
                    mine, VersionChange(Harness(system=str(number))), SaveInfo(base=1)
                ).number
            )
        except Conflict:
            outcomes.append(0)
        connection.close()

    threads = [threading.Thread(target=save, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == [0, 0, 0, 0, 0, 2]


EDITS = st.lists(
    st.tuples(st.sampled_from("abcd"), st.sampled_from(["x", "y", None])), min_size=1, max_size=8
)


@settings(max_examples=25)
@given(EDITS, st.integers(0, 7))
def test_every_version_keeps_its_tasks_and_can_be_restored(make_environment, edits, pick):
    environment, now, history = make_environment([]), {}, []
    for key, prompt in edits:
        change = task_change(key, prompt) if prompt else VersionChange(remove=[key])
        now = {k: v for k, v in {**now, key: prompt}.items() if v}
        history.append((versions.save(environment, change, SaveInfo()), now))
    version, then = history[pick % len(history)]
    history.append((environments.restore(version, SaveInfo()), then))
    for version, expected in history:
        assert [(t.id, t.prompt) for t in task_store.tasks_of(version)] == list(expected.items())
        assert version.task_count == len(expected)


def test_a_duplicate_is_equal_and_then_goes_its_own_way(environment):
    copy = environments.duplicate(environment.head, None)
    assert contents(copy.head) == contents(environment.head)
    versions.save(copy, task_change(1), SaveInfo())
    assert list(task_store.tasks_of(environment.head)) == sums(3)


def test_the_diff(environment):
    first = environment.head
    edited = task_store.store(
        [sums(1)[0].model_copy(update={"target": "9"}), Task(id="new", prompt="?")]
    )
    second = versions.save(
        environment,
        VersionChange(Harness(system="Hi"), OTHER_REWARD, edited, remove=["3"]),
        SaveInfo(),
    )
    diff = diffs.compare(first, second)
    assert [(t.id, t.change) for t in diff.tasks] == [
        ("1", "edited"),
        ("new", "added"),
        ("3", "removed"),
    ]
    assert [line for line in diff.tasks[0].lines if line[0] in "+-"] == [
        "-target: '2'",
        "+target: '9'",
    ]
    assert diff.harness == ["+system: Hi"]
    assert "-  - name: brevity" in diff.reward
    assert second.reward.number == 2


def test_warnings_tags_and_bulk_edits(make_environment):
    environment = make_environment(
        [
            Task(id=1, prompt="Same  prompt", tags=["c++", "Easy"]),
            Task(id=2, prompt="same prompt", split="held_out", tags=["easy"]),
            Task(id=3, prompt="Is it 7?", target="7"),
        ]
    )

    def found(**chosen):
        return [entry.key for entry in tasks.TaskFilter(**chosen).apply(environment.head)]

    assert tasks.count_tasks(environment.head) == tasks.TaskCounts(
        2, 1, {"Easy": 1, "c++": 1, "easy": 1}, 1, 2, 0
    )
    assert (found(warning="in_both_splits"), found(warning="holds_target")) == (["1", "2"], ["3"])
    assert (found(tag="c++"), found(tag="easy"), found(search="%")) == (["1"], ["2"], [])
    tasks.edit_many(environment, tasks.BulkEdit(tasks={"ids": [2]}, action="train"), SaveInfo())
    assert tasks.count_tasks(environment.head).in_both_splits == 0
