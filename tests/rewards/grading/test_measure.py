import math

import pytest

from rewards.graders import grader_types
from rewards.measurement import Measurement, Status
from tests.every_grader import EVERY_GRADER
from tests.samples import grade


def test_the_editor_is_tested_with_every_grader():
    assert {grader["type"] for grader in EVERY_GRADER} == set(grader_types())


@pytest.mark.parametrize("value", [7, -0.5, math.inf, math.nan])
def test_a_value_outside_a_graders_bounds_is_an_error(monkeypatch, value):
    faulty = Measurement(Status.OK, value, "")
    monkeypatch.setattr(grader_types()["exact"], "grade", lambda *_: faulty)
    found = grade("exact", "a", "a")
    assert (found.status, found.value) == (Status.ERROR, None)
    assert "outside its values of 0 to 1" in found.explanation
