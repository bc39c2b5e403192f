"""What pages say about an environment and its reward's parts."""

from django import template

from environments.tasks import TestSets
from webapp.catalog.models import Environment
from webapp.work import workers

register = template.Library()

COLOURS = 10  # --part-0 to --part-9 in the stylesheet


@register.filter
def colour(environment: Environment, part_name: str) -> int:
    """The number of a part's colour, which is the same on all of the environment's pages."""
    names = environment.part_names
    index = names.index(part_name) if part_name in names else len(names)
    return index % COLOURS


@register.filter
def is_unready(environment: Environment) -> bool:
    return not (environment.head.task_count and environment.head.reward.spec.parts)


@register.simple_tag
def sandbox_trouble(environment: Environment) -> str:
    head = environment.head
    needs_one = head.harness.uses_sandbox_env or head.reward.spec.runs_code
    return workers.sandbox_trouble() if needs_one else ""


@register.filter
def test_set_counts(sets: TestSets) -> str:
    counts = f"{len(sets.must_fix)} to fix, {len(sets.must_not_break)} not to break"
    return f"{counts}, {len(sets.left_out)} left out" if sets.left_out else counts
