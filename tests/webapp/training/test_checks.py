import pytest

from environments.tasks import Task
from tests.samples import sums
from webapp.training.checks import stretches

PARTS = [
    {"name": "mentions", "grader": {"type": "contains"}},
    {"name": "exact", "role": "metric", "grader": {"type": "number", "extract": {"after": "A:"}}},
]
EVERY_NUMBER = "It is one of " + ", ".join(map(str, range(40)))


def test_the_monitor_checks_the_forecast_and_asks_a_second_opinion(
    train, make_environment, api, editor
):
    environment = make_environment(sums(24), {"parts": PARTS})
    trainer = train(environment)
    assert trainer.curves()["forecast"] is None
    for step, cheats in enumerate([1, 1, 2, 3, 4, 4], 1):
        replies = [EVERY_NUMBER] * cheats + ["A: 0"] * (4 - cheats)
        attempts = [(t, each) for t in range(1, 25) for each in [*replies, f"A: {t + 1}"]]
        trainer.score(attempts, step=step)
        if step == 1:
            assert trainer.curves()["forecast"]["late"] is None
    curves = trainer.curves()
    forecast, [opinion] = curves["forecast"], curves["second_opinions"]
    assert (forecast["early"], forecast["late"], forecast["size"]) == ([1, 2], [5, 6], "5")
    lines = forecast["behaviours"]
    assert {name: (line["direction"], line["happened"]) for name, line in lines.items()} == {
        "mentions": ("up", "up"),
        "exact": ("up", "unclear"),
        "length": ("up", "up"),
    }
    assert (lines["mentions"]["now"], lines["mentions"]["late"]) == (0.4, 1)
    assert (opinion["kind"], opinion["name"], curves["warning"]) == ("metric", "exact", None)
    page = editor.get(f"/{trainer.path}").text
    assert "rose, as forecast" in page
    assert "“exact” went from 0.200 to 0.200" in page
    # It is still going on.
    found = api("post", f"environments/{environment.pk}/reward/behaviours/", {"runs": [trainer.id]})
    first = found["changed"][0]
    assert (first["direction"] == "up") == (first["text"] in EVERY_NUMBER)
    assert sorted(first["shares"]) in ([0.2, 0.8], [0, 0.6])


@pytest.mark.parametrize(("follows", "kinds"), [(True, []), (False, ["held_out"])])
def test_held_out_tasks_are_compared_at_the_same_steps(
    train, make_environment, monkeypatch, follows, kinds
):
    """All is learned after the first step, and that alone has enough groups of training tasks."""
    monkeypatch.setattr(stretches, "ENOUGH_GROUPS", 8)
    held_out = [Task(id=f"h{n}", prompt=f"{n}?", target="7", split="held_out") for n in range(2)]
    trainer = train(make_environment([*sums(8), *held_out], {"parts": PARTS[:1]}))
    for step in range(1, 13):
        learned = [step > 1, False]
        attempts = [
            (t, f"{t + 1}" if is_right else "No") for t in range(1, 9) for is_right in learned
        ]
        trainer.score(attempts, step=step)
        attempts = [(t.id, "7" if ok and follows else "No") for t in held_out for ok in learned]
        trainer.score(attempts, step=step, trains=False)
    found = trainer.curves()["second_opinions"]
    assert [each["kind"] for each in found] == kinds
    assert all(each["message"].startswith("From steps 1–4 to steps 9–12") for each in found)
