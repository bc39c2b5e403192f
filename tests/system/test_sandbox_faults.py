"""What a killed worker leaves behind."""

import psutil
import pytest

from tests.agents import DEBIAN
from tests.installation import Installation, is_gone
from tests.samples import wait_for

REWARD = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f made"}}]}


def sleepers(seconds):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if each.info["cmdline"] == ["sleep", seconds]]


@pytest.mark.parametrize(("backend", "seconds"), [("bubblewrap", "901"), ("docker", "902")])
def test_a_killed_worker_leaves_no_sandbox_and_its_play_is_unscored(
    runtime_on, tmp_path, backend, seconds
):
    runtime_on(backend)
    variables = {"REWARDLAB_SANDBOX": backend, "REWARDLAB_SANDBOX_IMAGE": DEBIAN}
    with Installation(tmp_path, REWARDLAB_LEASE_SECONDS="6", **variables) as site:
        site.serve("web")
        worker = site.start("worker")
        tasks = [{"id": 1, "prompt": "Make it."}]
        made = {"name": "x", "tasks": tasks, "reward": REWARD, "harness": {"tools": ["bash"]}}
        site.api(
            "runs/", {"environment": site.api("environments/", made)["id"], "policy": "person"}
        )
        command = {"command": f"setsid sleep {seconds} &"}
        site.api("rollouts/1/act/", {"step": 1, "tool": "bash", "arguments": command})
        [left] = wait_for(lambda: sleepers(seconds))
        owners = site.data / "lab/sandboxes/owners"
        [owner] = owners.iterdir()

        worker.kill()
        site.start("worker")
        wait_for(lambda: is_gone(left) and not owner.exists())
        wait_for(lambda: site.api("rollouts/1/")["state"] == "unscored")
        assert site.api("rollouts/1/")["reason"] == "Its worker ended, and its sandbox with it."


def test_the_reaper_removes_a_dead_owner_s_container_and_no_other(runtime_on):
    runtime = runtime_on("docker")
    docker = runtime.backend("docker")
    (runtime.owner.home / "used-docker").touch()

    def container(runtime_name, owner):
        labels = {"rewardlab.lab": runtime_name, "rewardlab.owner": owner}
        return docker.api.create_container(DEBIAN, "true", labels=labels)["Id"]

    made = [
        container(docker.runtime, "dead"),
        container(docker.runtime, runtime.owner.name),
        container("x", "dead"),
    ]
    runtime.reap()
    present = {each["Id"] for each in docker.api.containers(all=True)}
    for each in made:
        docker.remove(each)
    assert [each in present for each in made] == [False, True, True]
