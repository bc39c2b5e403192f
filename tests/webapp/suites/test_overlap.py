from django.core.files.uploadedfile import SimpleUploadedFile

from environments.tasks import Task
from tests.samples import sums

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
    nameless = SimpleUploadedFile("c.csv", b"a,b\n1,2\n")
    refused = api("post", f"{suite}overlap/benchmark/", file=nameless, status=400)
    assert "say which column" in refused["detail"]
