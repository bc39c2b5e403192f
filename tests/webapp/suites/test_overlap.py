import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from environments.tasks import Task
from tests.samples import sums
from webapp.suites import difficulty
from webapp.suites.models import Suite

BAKERY = (
    "A baker fills 12 trays with 8 rolls each, and sells 30 rolls before lunch. How many remain?"
)
RENUMBERED = (
    "A baker fills 9 trays with 14 rolls each, and sells 41 rolls before lunch. How many remain?"
)
TRAIN = (
    "Mira cycles 14 km uphill to the lighthouse and returns along the coast. How far is the trip?"
)
REWORDED = (
    "Tom cycled 20 km uphill to a lighthouse, then returned along the coast. How long was the trip?"
)
GARDEN = "The gardener plants tulips in 6 rows beside the pond, and rabbits eat 5. How many bloom?"
RULES = "Think step by step, check your arithmetic carefully, and finish with the marker ANSWER. "


def test_copies_are_found_and_set_aside_and_templates_are_not(make_environment, api, work, editor):
    def member(prompts, more=()):
        tasks = [Task(id=key, prompt=prompt, split=split) for key, prompt, split in prompts]
        return make_environment([*tasks, *more]).pk

    ruled = [Task(id=f"r{n}", prompt=f"{RULES}Double {n}.") for n in range(20)]
    ruled += [Task(id="held", prompt=f"{RULES}Double 99.", split="held_out")]
    first = member([("bakery", BAKERY, "train"), ("trip", TRAIN, "held_out")], sums(12))
    prompts = {"bakery": RULES + RENUMBERED, "trip": RULES + REWORDED, "garden": RULES + GARDEN}
    second = member([(key, text, "train") for key, text in prompts.items()], [*ruled, *sums(1)])
    listed = [{"environment": id_} for id_ in (first, second)]
    suite = f"suites/{api('post', 'suites/', {'name': 'Both', 'environments': listed})['id']}/"
    text = f"Our benchmark\n\nID;Question\n1;Something else entirely\n2;{GARDEN.upper()}\n"
    api("post", f"{suite}overlap/benchmark/", file=SimpleUploadedFile("b.csv", text.encode()))
    work()
    pairs = api("get", f"{suite}overlap/pairs/")["results"]
    assert {p["environment"] for p in pairs} == {second}
    assert {p["task"]: (p["kind"], p["other_task"]) for p in pairs} == {
        "garden": ("benchmark", "2"),
        "trip": ("held_out", "trip"),
        "bakery": ("members", "bakery"),
        "1": ("members", "1"),
    }
    assert "lighthouse" in editor.get(f"/{suite}overlap/").text
    keep = [p["id"] for p in pairs if p["task"] == "1"]
    assert api("post", f"{suite}overlap/set-aside/", {"keep": keep}) == {"tasks": 3}
    aside = api("get", f"environments/{second}/tasks/", {"warning": "set_aside"})["results"]
    assert aside[-1]["set_aside"] == "Overlap: it repeats row 2 of b.csv."
    assert api("get", f"{suite}overlap/")["counts"] == {"benchmark": 0, "held_out": 0, "members": 1}
    assert api("get", f"{suite}overlap/")["benchmark_rows"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "say which column"),
        (b"prompt,question\nSolve it.,One?\n", "say which column"),
        (b"id,question\n1,\n2, \n", "empty in every row"),
    ],
)
def test_a_benchmark_that_could_pass_for_clean_is_refused(make_suite, api, content, message):
    suite, _ = make_suite(a=(1, []))
    file = SimpleUploadedFile("c.csv", content)
    assert message in api("post", f"{suite}overlap/benchmark/", file=file, status=400)["detail"]


def test_a_copy_does_not_come_back_with_a_band(make_environment, api, work):
    outside = f"{difficulty.REASON}0 of 8."
    tasks = [
        Task(id="held", prompt=TRAIN, split="held_out"),
        Task(id="copy", prompt=REWORDED, set_aside=outside),
        Task(id="bakery", prompt=BAKERY, set_aside=outside),
        Task(id="garden", prompt=GARDEN, set_aside=outside),
    ]
    ids = [make_environment(own).pk for own in (tasks, [Task(id="only", prompt=RENUMBERED)])]
    listed = [{"environment": id_} for id_ in ids]
    suite = f"suites/{api('post', 'suites/', {'name': 'Both', 'environments': listed})['id']}/"
    api("post", f"{suite}overlap/")
    work()
    assert api("post", f"{suite}overlap/set-aside/", {}) == {"tasks": 2}
    assert difficulty.bring_back(Suite.objects.get(), None) == 1
    aside = api("get", f"environments/{ids[0]}/tasks/", {"warning": "set_aside"})["results"]
    assert [each["id"] for each in aside] == ["copy", "bakery"]
