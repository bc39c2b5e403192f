import random

from environments.tasks import Task
from environments.trajectory import Step, Stop
from tests.samples import sums
from webapp.accounts.access import Access
from webapp.review.blinding import Visibility
from webapp.review.search.filters import RolloutSearch
from webapp.runs.reports.listing import RolloutFilter
from webapp.runs.reports.results import results_of

CHOICES = {
    "task": ["1", " 2 ", "0", "none"],
    "stop": ["finished", "token_limit"],
    "flag": ["any", "false_claim"],
    "outcome": ["scored", "success", "failure", "unscored"],
    "low": [0, 0.5, 1, 1.1],
    "high": [0, 1, 1.05],
}


def test_a_run_s_page_and_the_search_choose_the_same_rollouts(project, make_environment, recorded):
    environment = make_environment([Task(id=0, prompt="No target."), *sums(2)])
    replies = [
        "A: 2",
        "A: 3",
        "No answer.",
        "So. " * 99 + "\nA: 2",
        [Step("A", stop=Stop.TOKEN_LIMIT)],
    ]
    run = recorded(environment, dict.fromkeys((0, 1, 2), replies))
    results, visibility = results_of(run), Visibility(Access.of(None, project))
    chance, sizes = random.Random(0), set()
    for _ in range(150):
        terms = {name: chance.choice(CHOICES[name]) for name in chance.sample([*CHOICES], 2)}
        if terms.keys() & {"low", "high"}:
            terms["part"] = chance.choice(["", "correct", "brevity"])
        if terms.get("part"):  # only the search looks at an unscored rollout's parts
            terms["outcome"] = "scored"
        from_arrays = results.ids[RolloutFilter(**terms).apply(results)].tolist()
        found = RolloutSearch(run=run.pk, **terms).apply(visibility)
        assert from_arrays == list(found.values_list("pk", flat=True)), terms
        sizes.add(len(from_arrays))
    assert len(sizes) > 5
