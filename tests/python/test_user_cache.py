"""The set-ups that `load`, `score` and `new` keep."""

import os
import time
import zlib

import pytest

from environments.harness import Harness
from environments.sandboxes import user_cache
from environments.tasks import Task
from environments.trajectory import Step, ToolCall
from rewards.grading import pipeline
from rewards.spec import Reward

WRITTEN = "only-the-attempt-says-this"
GRADER = {
    "type": "python",
    "setup": "echo $RANDOM$RANDOM$$ >stamp; date +%N >>stamp; head -c 300000 /dev/urandom >large",
    "source": "def grade(task):\n    return {'value': 1, 'explanation': open('stamp').read()}",
}


@pytest.fixture
def cache(tmp_path, monkeypatch, runtime):
    monkeypatch.setenv("REWARDLAB_CACHE", str(tmp_path))
    monkeypatch.setenv("REWARDLAB_SANDBOX", "bubblewrap")
    return tmp_path


def stamp(grader=GRADER):
    """What the set-up wrote, which differs each time that it runs."""
    reward = Reward(parts=[{"name": "stamp", "grader": grader}])
    call = ToolCall("1", "bash", f'{{"command": "echo {WRITTEN} >answer"}}')
    attempt = Task(id="1", prompt="?"), [Step(tool_calls=[call]), Step(content=WRITTEN)]
    with user_cache.open_runtime() as runtime:
        [result] = pipeline.score(Harness(tools=["bash"]), reward, [attempt], runtime)
        assert any(WRITTEN.encode() in content for content in contents(runtime.scratch))
    assert result.reward == 1
    return result.parts[0].measurement.explanation


def contents(folder):
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            yield (
                zlib.decompress(path.read_bytes())
                if "snapshots" in path.parts
                else path.read_bytes()
            )


def test_a_set_up_is_kept_without_the_attempts_and_goes_when_there_is_no_room(cache, monkeypatch):
    first = stamp()
    assert stamp() == first
    assert not any(WRITTEN.encode() in content for content in contents(cache))

    def is_kept():
        return any(first.split()[0].encode() in content for content in contents(cache))

    assert is_kept()
    for path in cache.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2, follow_symlinks=False)
    monkeypatch.setenv("REWARDLAB_SETUP_CACHE_GB", "0.0001")
    stamp(GRADER | {"setup": "echo other >stamp"})
    assert not is_kept()
