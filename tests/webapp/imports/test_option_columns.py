import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile


@pytest.fixture
def first_tasks(editor, environment):
    def preview(text, name="quiz.csv"):
        file = SimpleUploadedFile(name, text.encode())
        url = f"/environments/{environment.pk}/upload/tasks/"
        return editor.post(url, {"file": file}, follow=True)

    return lambda *file: preview(*file).context["preview"].tasks


def test_options_arrive_with_their_question(first_tasks):
    headers = [
        "A,B,C",
        "a,b,c",
        "A),B),C)",
        "(a),(b),(c)",
        "1,2,3",
        "Option A,Option B,Option C",
        "option_a,option_b,option_c",
        "Option (A),Option (B),Option (C)",
        "choice1,choice2,choice3",
        "Choice 1,Choice 2,Choice 3",
        "ending0,ending1,ending2",
        "answerA,answerB,answerC",
        "opa,opb,opc",
    ]
    for header in headers:
        [task] = first_tasks(f"Question,{header},Answer\nCapital?,Rome,Paris,Bern,B\n")
        assert task.prompt == "Capital?\n\nA) Rome\nB) Paris\nC) Bern", header
        assert task.target == "B"


def test_many_options_are_lettered_by_their_names(first_tasks):
    names = sorted(f"option{n}" for n in range(1, 13))
    [task] = first_tasks(f"question,{','.join(names)}\nWhich?,{','.join(names)}\n")
    assert json.loads(task.columns["options"]) == [f"option{n}" for n in range(1, 13)]
    [task] = first_tasks("question,E,D,C,B,A,answer\nWhich?,5,4,3,2,1,4\n")
    assert task.prompt.endswith("A) 1\nB) 2\nC) 3\nD) 4\nE) 5")


def test_other_columns_are_not_taken_for_options(first_tasks):
    for text in [
        "question,a,b,answer\nSum?,1,1,2",
        "question,a,b,c,answer\nRoot?,1,-2,1,1",
        "question,a,b,c,d,answer\nSum?,1,2,3,4,10",
        "question,a\nCapital?,Paris",
        "question,answer1,answer2\nCapital?,Paris,paris",
        "question,answer1,answer2,target\nCapital?,Paris,paris,Paris",
        "question,A,B,answer\nCapital? A) Rome B) Paris,Rome,Paris,B",
    ]:
        [task] = first_tasks(text)
        assert task.prompt == text.splitlines()[1].split(",")[0], text


def test_options_without_a_question_are_refused(editor, environment):
    file = SimpleUploadedFile("quiz.csv", b"question,A,B,answer\nCapital?,x,y,B\n ,x,y,B\n")
    page = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}, follow=True)
    assert "line 3: prompt: is empty" in page.text


def test_an_option_that_only_a_late_row_has_is_kept(api, editor, environment, work):
    rows = [{"question": f"Q{n}", "A": "x", "B": "y", "answer": "A"} for n in range(30)]
    rows[-1] |= {"C": "z", "answer": "C"}
    file = SimpleUploadedFile("quiz.json", json.dumps(rows).encode())
    url = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}).url
    editor.post(url, {**editor.get(url).context["form"].choices, "import": ""})
    work()
    tasks = api("get", f"environments/{environment.pk}/tasks/", {"search": "Q2"})["results"]
    assert [task["prompt"] for task in tasks[-2:]] == [
        "Q28\n\nA) x\nB) y",
        "Q29\n\nA) x\nB) y\nC) z",
    ]
