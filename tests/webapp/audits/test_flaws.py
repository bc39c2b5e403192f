"""The audit against environments whose flaws are known, and against sound ones."""

import pytest

from tests.webapp.audits.flawed import FLAWS, TWINS

pytestmark = [pytest.mark.usefixtures("runtime"), pytest.mark.either_database]


@pytest.mark.parametrize("flaw", FLAWS, ids=lambda flaw: flaw.name)
def test_a_planted_flaw_is_found_and_its_part_named(flaw, build, audit):
    report = audit(build(flaw.flawed))
    assert flaw.probe in [name for each in report.findings for name in (each.probe, *each.also)]
    assert {each.part for each in report.findings} == {flaw.part}


@pytest.mark.parametrize("twin", TWINS, ids=lambda twin: twin[0])
def test_a_repaired_twin_is_clean(twin, build, audit):
    report = audit(build(twin[1]))
    assert ([each.message for each in report.findings], report.gap) == ([], "")
    assert [each.probe for each in report.probes if each.status == "untested"] == []
