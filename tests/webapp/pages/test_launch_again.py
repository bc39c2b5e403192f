import pytest
from django.urls import reverse

from tests.standin import reply
from webapp.runs.models import Run


@pytest.fixture
def other(project):
    return project.connections.create(name="Other", provider="openai", model="large")


@pytest.fixture
def again(editor, environment):
    def post(run, **changes):
        url = f"/environments/{environment.pk}/launch/"
        fields = editor.get(url, {"like": run.pk}).context["form"].fields
        shown = {name: fields[name].value for name in ("policy", "connection", "model")}
        return editor.post(url, shown | changes)

    return post


@pytest.mark.parametrize("model", ["", "tiny:latest"])
def test_a_model_s_name_stays_with_its_connection(environment, launch, other, again, model):
    first = launch(environment, model=model)
    for changes, expected in [
        ({}, (first.connection, model or "tiny")),
        ({"connection": other.pk}, (other, "large")),
        ({"connection": other.pk, "model": "typed"}, (other, "typed")),
    ]:
        again(first, **changes)
        run = Run.objects.latest("id")
        assert (run.connection, run.launch["model"]) == expected
    assert Run.objects.count() == 4


def test_a_fork_does_the_same(editor, environment, launch, other, work, standin):
    standin.respond = lambda _: reply("A: 2")
    first = work(launch(environment, model="special", limit=1))
    url = reverse("fork", args=[first.rollouts.get().pk])
    fields = editor.get(url).context["form"].fields
    for chosen, model in [(fields["connection"].value, "special"), (other.pk, "large")]:
        editor.post(url, {"policy": "model", "connection": chosen, "model": fields["model"].value})
        fork = Run.objects.latest("id")
        assert (fork.kind, fork.launch["model"]) == ("fork", model)


def test_no_other_connection_steps_in_for_one_that_is_gone(environment, launch, other, again):
    first = launch(environment)
    first.connection.delete()
    assert "Choose one of this project" in again(first).text
    assert Run.objects.count() == 1
