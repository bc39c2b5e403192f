import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from webapp.review.models import Annotation


def test_an_annotation_keeps_its_history_and_only_its_author_edits_it(ids, person, api):
    ann, bob = person("ann"), person("bob")
    made = ann(
        "post",
        f"rollouts/{ids[1]}/annotations/",
        {"step": 1, "quote": "done", "labels": ["Did not check"]},
    )
    there = f"annotations/{made['id']}/"
    ann("put", there, {"labels": ["Broke a rule"], "severity": "minor"})
    bob("put", there, {"text": "Mine now."}, 403)
    bob("delete", there, status=403)
    shown = bob("post", f"{there}resolve/")
    assert [
        (each["author"], each["action"], each["content"]["labels"]) for each in shown["history"]
    ] == [
        ("ann", "made", ["Did not check"]),
        ("ann", "edited", ["Broke a rule"]),
        ("bob", "resolved", ["Broke a rule"]),
    ]
    assert (shown["quote"], shown["resolved"]) == ("done", True)
    api("delete", there)
    assert api("get", "failures/")["labels"] == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "Give a label, a verdict or a comment."),
        ({"labels": ["Sloppy"]}, "The taxonomy has no label “Sloppy”."),
        ({"step": 2, "text": "x"}, "step: the rollout has 1 step"),
        ({"quote": "A", "text": "x"}, "step: a passage needs its step"),
    ],
)
def test_refusals(ids, api, body, cause):
    assert api("post", f"rollouts/{ids[0]}/annotations/", body, 400)["detail"] == cause


def test_mentions_and_replies_reach_the_inbox(ids, person, member):
    ann, bob, cy = person("ann"), person("bob.b"), person("cy", "viewer")
    member("outsider", "dan")
    made = ann("post", f"rollouts/{ids[0]}/annotations/", {"text": "Ask @Bob.b. Not x@cy or @dan."})
    ann("put", f"annotations/{made['id']}/", {"text": "Ask @bob.b!"})
    bob("post", f"annotations/{made['id']}/comments/", {"text": "Fine by me, @cy"})
    told = [
        [(n["sender"], n["is_mention"]) for n in who("get", "inbox/")["results"]]
        for who in (ann, bob, cy)
    ]
    assert told == [[("bob.b", False)], [("ann", True)], [("bob.b", True)]]
    assert (
        cy.pages.get(f"/annotations/{made['id']}/")["Location"]
        == f"/rollouts/{ids[0]}/#note-{made['id']}"
    )
    assert [who("get", "inbox/")["results"][0]["is_read"] for who in (cy, bob)] == [True, False]


def test_the_taxonomy(ids, api):
    labels = {label["name"]: label["id"] for label in api("get", "labels/")["results"]}
    api("post", f"rollouts/{ids[0]}/annotations/", {"labels": ["Did not check"]})
    used = f"labels/{labels['Did not check']}/"
    assert "Archive it" in api("delete", used, status=400)["detail"]
    assert "another label" in api("post", "labels/", {"name": "broke  a RULE"}, 400)["detail"]
    api("put", used, {"name": "Unchecked", "archived": True})
    api("delete", f"labels/{labels['Broke a rule']}/")
    assert api("get", "failures/")["labels"][0]["label"] == "Unchecked"
    assert api("get", "labels/")["count"] == len(labels) - 1


def test_a_model_s_verdict_is_marked_and_is_no_vote(ids, api, person):
    ann, bob = person("ann"), person("bob")
    for who, verdict, model in (
        (ann, "success", ""),
        (ann, "failure", "tiny"),
        (api, "failure", "tiny"),
    ):
        made = who("post", f"rollouts/{ids[0]}/annotations/", {"verdict": verdict, "model": model})
    assert api("get", "failures/")["verdicts"] == {"success": 1}
    assert "model-labelled" in bob.pages.get(f"/rollouts/{ids[0]}/").text
    api("put", f"annotations/{made['id']}/", {"verdict": "success"}, 403)
    bob("post", f"rollouts/{ids[0]}/annotations/", {"verdict": "failure"})
    assert api("get", "failures/")["verdicts"] == {"disputed": 1}


def upload(api, content, query="", name="labels.csv", status=None):
    return api(
        "post",
        f"annotations/import/?{query}",
        file=SimpleUploadedFile(name, content),
        status=status,
    )


@pytest.mark.parametrize(
    ("kind", "name"), [("annotations", "a.jsonl"), ("annotations_csv", "a.csv")]
)
def test_annotations_come_back_from_their_export(ids, api, person, kind, name):
    def shown():
        rows = [
            row for id_ in ids[:2] for row in api("get", f"rollouts/{id_}/annotations/")["results"]
        ]
        varying = ("id", "created", "history", "is_imported", "comments")
        return [
            (
                {k: v for k, v in row.items() if k not in varying},
                [c["text"] for c in row["comments"]],
            )
            for row in rows
        ]

    ann = person("ann")
    body = {
        "step": 1,
        "quote": "=1",
        "labels": ["Did not check", "Broke a rule"],
        "root_cause": True,
        "text": "'-1, or;\n“two”",
    }
    made = ann("post", f"rollouts/{ids[1]}/annotations/", body)
    ann("post", f"annotations/{made['id']}/comments/", {"text": "So, no."})
    api(
        "post",
        f"rollouts/{ids[0]}/annotations/",
        {"verdict": "success", "model": "tiny", "step": 0},
    )
    ann("post", f"rollouts/{ids[0]}/preferences/", {"rival": ids[1], "verdict": "tie"})
    before, content = shown(), api("get", "rollouts/export/", {"kind": kind}).getvalue()
    ann("put", f"annotations/{made['id']}/", {"verdict": "success"})
    assert (
        upload(api, content, name=name)["message"]
        == "Imported 0 annotations. 3 were there already."
    )
    Annotation.objects.all().delete()
    assert upload(api, content, name=name)["added"] == 3
    assert shown() == before


def test_a_renamed_sheet_is_no_second_rater(run, api):
    content = b"task,attempt,verdict\n1,1,success\n"
    added = [
        upload(api, content, f"run={run.pk}", name)["added"] for name in ("a.csv", "a (1).csv")
    ]
    assert added == [1, 0]


def test_a_sheet_of_labels(run, ids, api):
    sheet = "Labels of May;;;;\n\nTask;Attempt;Label;Verdict;Root cause\n"
    sheet += "1;2;Off by one;FAIL;Yes\n;;;;\n2;1;;Pass;\n"
    assert upload(api, sheet.encode(), f"run={run.pk}&model=tiny")["added"] == 2
    [first] = api("get", f"rollouts/{ids[1]}/annotations/")["results"]
    assert [first[k] for k in ("labels", "verdict", "root_cause", "model")] == [
        ["Off by one"],
        "failure",
        True,
        "tiny",
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,,,New", "has 2 rollouts of task “1”; add an “attempt”"),
        ("9,1,,New", "has no rollouts of task “9”"),
        ("1,1,5,New", "the rollout has 1 step"),
        ("1,1,1,", "it has no label"),
    ],
)
def test_one_bad_row_refuses_the_file(run, api, row, cause):
    content = f"task,attempt,step,label\n2,1,1,New\n{row}\n".encode()
    detail = upload(api, content, f"run={run.pk}", status=400)["detail"]
    assert detail.startswith("labels.csv: line 3: ")
    assert cause in detail
    assert (Annotation.objects.count(), run.project.labels.filter(name="New").count()) == (0, 0)
