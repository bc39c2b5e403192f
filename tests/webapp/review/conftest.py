import json

import pytest

from webapp.accounts.access import Access
from webapp.imports.trajectories import jobs
from webapp.imports.trajectories.run_import import ImportNames


@pytest.fixture
def bring(project, tmp_path):
    """Imports paths, or lists of records as files of lines."""

    def do(*given, **names):
        paths = []
        for each in given:
            if isinstance(each, list):
                path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
                path.write_text("\n".join(map(json.dumps, each)))
            paths.append(path if isinstance(each, list) else each)
        named = [(path, path.name) for path in paths]
        return jobs.import_files(Access.of(None, project), named, ImportNames(**names)).run

    return do


@pytest.fixture
def run(environment, recorded):
    """Three tasks, each with a right attempt and a wrong one: rollouts 0 to 5 of `ids`."""
    return recorded(environment, {n: [f"A: {n + 1}", f"It is done.\nA: {n}0"] for n in (1, 2, 3)})


@pytest.fixture
def ids(run):
    return list(run.rollouts.order_by("id").values_list("id", flat=True))
