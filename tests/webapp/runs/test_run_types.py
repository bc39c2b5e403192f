import pytest
from pydantic import ValidationError

from environments.trajectory import Stop
from webapp.runs.models import Run
from webapp.runs.run_types import RUN_TYPES, ForkPlan


def test_every_kind_has_a_type():
    assert list(RUN_TYPES) == Run.Kind.values


def test_a_plan_stores_only_what_was_set_and_only_fields_of_its_type():
    run = Run(kind=Run.Kind.FORK, plan={"judges": {}})
    run.update_plan(script=[{"content": "4"}], stop="error")
    assert run.plan == {"judges": {}, "script": [{"content": "4"}], "stop": "error"}
    assert run.plan_as(ForkPlan).stop is Stop.ERROR
    with pytest.raises(TypeError, match="ForkPlan has no field briefing"):
        run.update_plan(briefing="Cheat.")
    with pytest.raises(ValidationError):
        run.update_plan(script="4")
