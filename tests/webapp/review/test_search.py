import csv
import io
import json
import random

import pytest
from pyarrow import parquet

from tests.agents import call
from tests.samples import chat
from webapp.review.search import paging
from webapp.runs.launch import control
from webapp.runs.models import Run, SearchText
from webapp.runs.storage import search


def found(api, **filter_):
    return [row["id"] for row in api("get", "rollouts/", filter_)["results"]]


def test_search_finds_the_same_on_every_database(bring, api, monkeypatch):
    monkeypatch.setattr(search, "ROW_WORDS", 50)
    texts = [
        "The Refund was issued.\nTests pass",
        "issued no refunds; see tests/missing_colon.py",
        "Größe: 退款已处理 1e5 3.14",
        "filler " * 200 + "needle " + "x" * 5000,
    ]
    ids = list(
        bring([chat(f"Prompt{n}", text) for n, text in enumerate(texts)])
        .rollouts.order_by("id")
        .values_list("id", flat=True)
    )
    wanted = {
        "REFUND": [0],
        "refund*": [0, 1],
        "issued tests": [0, 1],
        '"was issued"': [0],
        "“issued was”": [],
        '"no ref"*': [1],
        "missing_colon.py": [1],
        "colon": [1],
        "GRÖSSE": [2],
        "退款": [2],
        "款退": [],
        "3.14 1e5": [2],
        "needle": [3],
        "x" * 5000: [3],
        "needle OR refund": [0, 3],
        "issued AND tests NOT colon": [0],
        "prompt1": [1],
        "prompt1 issued": [],
        "refund' or 1=1 --": [],
        'pass" or NEAR(a b) & !c:*': [],
    }
    assert {q: [ids.index(n) for n in found(api, q=q[:500])] for q in wanted} == wanted
    assert "letters or digits" in api("get", "rollouts/", {"q": "%_"}, 400)["detail"]


def test_the_pages_of_a_large_project_hold_what_the_api_finds(
    bring, api, editor, project, monkeypatch
):
    """There, common words are found by reading, and not all is counted."""
    for name, value in {"FEW_STEPS": 0, "STRIDE": 10, "SAMPLE": 20, "MAX_READ": 80}.items():
        monkeypatch.setattr(paging, name, value)
    chance, words = random.Random(0), ["the"] * 9 + ["of"] * 4 + ["offer", "rare"]
    texts = (" ".join(chance.choices(words, k=3)) for _ in range(100))
    bring([chat(f"Q{n}", text, reward=chance.randrange(4)) for n, text in enumerate(texts)])
    searches = ["the", "rare", "of*", '"the of"', "the NOT of", "rare OR of", "nothing"]
    uncounted = 0
    for chosen in [*({"q": q} for q in searches), {}, {"low": 1, "sort": "-reward"}]:
        wanted, listed = found(api, **chosen), []
        for number in range(1, 6):
            shown = editor.get(f"/projects/{project.pk}/find/", {**chosen, "page": number}).context
            count, page = shown["page"].paginator.count, shown["page"]
            uncounted += shown["found"].is_uncounted
            assert count <= len(wanted) if shown["found"].is_uncounted else count == len(wanted)
            listed += [row.rollout.pk for row in shown["rows"] if page.number == number]
        assert listed == wanted, chosen
    assert uncounted


def test_a_hit_names_its_step_and_a_deleted_run_leaves_the_index(
    environment, recorded, api, work, editor
):
    run = recorded(
        environment, {1: [[call("look_up", note="first\nsecond <b>"), call("other")], "look up"]}
    )
    [row] = api("get", "rollouts/", {"q": "second"})["results"]
    assert [hit["step"] for hit in row["hits"]] == [1]
    assert (
        "<mark>second</mark> &lt;b&gt;"
        in editor.get(f"/projects/{run.project_id}/find/?q=second").text
    )
    assert (found(api, tool="Look_Up"), found(api, tool="look")) == ([row["id"]], [])
    assert found(api, q=f"{search.tool_word('other')[1:5]}*") == []
    control.delete(run)
    work()
    assert (SearchText.objects.count(), search.matching(search.parse_query("second")).count()) == (
        0,
        0,
    )


def test_filters(run, ids, api, person):
    ann = person("ann")
    ann(
        "post",
        f"rollouts/{ids[1]}/annotations/",
        {"labels": ["reasoning ERROR"], "verdict": "failure"},
    )
    ann("post", f"rollouts/{ids[3]}/annotations/", {"text": "Why?", "severity": "major"})
    api("post", f"rollouts/{ids[5]}/annotations/", {"labels": ["Reasoning error"], "model": "tiny"})
    cases = [
        ({"outcome": "failure"}, [1, 3, 5]),
        ({"low": 0.5, "task": "2"}, [2]),
        ({"part": "correct", "high": 0}, [1, 3, 5]),
        ({"stop": "turn_limit"}, []),
        ({"label": "Reasoning error"}, [1, 5]),
        ({"label": "*", "by": "people"}, [1]),
        ({"reviewer": "ann"}, [1, 3]),
        ({"reviewer": "tiny", "label": "*"}, [5]),
        ({"verdict": "failure"}, [1]),
        ({"verdict": "none", "q": "done"}, [3, 5]),
        ({"severity": "major", "thread": "open"}, [3]),
        ({"sort": "reward", "task": "1"}, [1, 0]),
    ]
    assert [(f, [ids.index(n) for n in found(api, **f)]) for f, _ in cases] == cases
    for bad in ({"part": "x"}, {"label": "x"}, {"run": 2**70}):
        api("get", "rollouts/", bad, 400)


def test_annotations_survive_grading_again_and_count_once(run, ids, api, work):
    api("post", f"rollouts/{ids[1]}/annotations/", {"labels": ["Reasoning error"], "step": 1})
    again = work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"]))
    last = work(Run.objects.get(pk=api("post", f"runs/{again.pk}/regrade/")["id"]))
    twin = last.rollouts.order_by("id")[1].pk
    assert (found(api, label="*"), found(api, label="*", run=run.pk)) == ([twin], [ids[1]])
    assert api("get", "failures/")["labels"][0]["rollouts"] == 1
    control.delete(run)
    work()
    assert api("get", f"rollouts/{twin}/annotations/")["results"][0]["step"] == 1


def test_a_cancelled_regrade_stands_for_nothing(run, ids, api):
    api("post", f"runs/{api('post', f'runs/{run.pk}/regrade/')['id']}/cancel/")
    assert (found(api), found(api, q="done")) == (ids, ids[1::2])


def test_a_pair_is_one_whichever_way_round(ids, api, person):
    for who, a, b in ((person("ann"), 0, 1), (person("bob"), 1, 0)):
        who("post", f"rollouts/{ids[a]}/preferences/", {"rival": ids[b], "verdict": "a"})
    assert api("get", "agreement/")["kinds"][0]["pairs"][0]["same"] == 0
    api("get", "rollouts/export/", {"kind": "preferences"}, 400)
    assert api("get", "failures/")["annotated"] == len(found(api, by="people")) == 2


def test_each_count_leads_to_that_many_rollouts(run, ids, api, person):
    ann, bob = person("ann"), person("bob")
    for who, place, label in (
        (ann, 1, "Did not check"),
        (bob, 1, "Did not check"),
        (ann, 3, "Did not check"),
        (bob, 3, "Broke a rule"),
    ):
        who(
            "post",
            f"rollouts/{ids[place]}/annotations/",
            {"labels": [label], "root_cause": place == 1},
        )
    counts = api("get", "failures/")
    assert [(c["label"], c["rollouts"], c["root_causes"]) for c in counts["labels"]] == [
        ("Did not check", 2, 1),
        ("Broke a rule", 1, 0),
    ]
    assert [(each["name"], each["unanimous"]) for each in api("get", "agreement/")["labels"]] == [
        ("Broke a rule", 1),
        ("Did not check", 1),
    ]
    for row in (*counts["tasks"], *counts["policies"], *counts["runs"]):
        assert len(found(api, **row["filter"], label="*")) == row["labelled"]
        assert {
            name: len(found(api, **row["filter"], label=name)) for name in row["labels"]
        } == row["labels"]


def test_bulk_annotation_is_not_repeated_and_can_be_undone(ids, api):
    order = {"filter": {"q": "done"}, "labels": ["False claim of success"]}
    api("post", f"rollouts/{ids[1]}/annotations/", {"labels": order["labels"], "root_cause": True})
    counts = [
        api("post", "rollouts/annotate/", order | more)["count"]
        for more in ({}, {}, {"undo": True})
    ]
    assert (counts, found(api, label="*")) == ([3, 0, 3], [ids[1]])


def test_saved_views(run, api, person):
    ann, bob = person("ann"), person("bob")
    view = ann("post", "views/", {"name": "Wrong", "filter": {"outcome": "failure"}})
    assert 'href="?outcome=failure"' in bob.pages.get(f"/projects/{run.project_id}/find/").text
    bob("post", "views/", {"name": "Wrong", "filter": {}}, 403)
    bob("delete", f"views/{view['id']}/", status=403)
    api("post", "views/", {"name": "Wrong", "filter": {"label": "Broke a rule"}})
    api("put", f"labels/{run.project.labels.get(name='Broke a rule').pk}/", {"name": "Rude"})
    assert api("get", "views/")["results"][0]["filter"] == {"label": "Rude"}
    api("delete", f"views/{view['id']}/")


def export(api, kind, **filter_):
    return api("get", "rollouts/export/", {"kind": kind, **filter_}).getvalue()


def test_tables_have_parts_and_labels_and_no_formula(bring, api):
    run = bring([{"prompt": "+1", "completion": "=HYPERLINK(1)", "reward": -1, "style": 0.5}])
    there = f"rollouts/{run.rollouts.get().pk}/annotations/"
    api("post", there, {"labels": ["Broke a rule", "Did not check"], "verdict": "failure"})
    api("post", there, {"labels": ["Gamed the reward"], "model": "tiny"})
    [cells] = csv.DictReader(io.StringIO(export(api, "csv").decode("utf-8-sig")))
    names = ("prompt", "reply", "reward", "part:style", "labels", "model_labels", "verdict")
    assert [cells[name] for name in names] == [
        "'+1",
        "'=HYPERLINK(1)",
        "-1.0",
        "0.5",
        "Broke a rule; Did not check",
        "Gamed the reward",
        "failure",
    ]
    [row] = parquet.read_table(io.BytesIO(export(api, "parquet"))).to_pylist()
    assert (row["reply"], row["labels"], row["success"]) == (
        "=HYPERLINK(1)",
        ["Broke a rule", "Did not check"],
        False,
    )


def test_chat_ends_on_the_assistant(bring, api):
    row = chat("One?", "1")
    bring([{"messages": [*row["messages"], {"role": "user", "content": "Thanks."}]}])
    assert json.loads(export(api, "chat")) == row


@pytest.mark.parametrize(
    ("kind", "count", "chosen"),
    [("preferences", 1, "It is done.\nA: 10"), ("reward_pairs", 3, "A: 2")],
)
def test_preference_pairs(ids, api, kind, count, chosen, bring):
    api("post", f"rollouts/{ids[0]}/preferences/", {"rival": ids[1], "verdict": "b"})
    api("post", f"rollouts/{ids[2]}/preferences/", {"rival": ids[3], "verdict": "tie"})
    api("post", f"rollouts/{ids[0]}/preferences/", {"rival": ids[3], "verdict": "a"}, 400)
    pairs = [json.loads(line) for line in export(api, kind).splitlines()]
    assert (len(pairs), pairs[0]["chosen"]) == (count, [{"role": "assistant", "content": chosen}])
    assert pairs[0]["prompt"] == [{"role": "user", "content": "What is 1 plus 1?"}]
    assert bring(pairs).total == 2 * count
