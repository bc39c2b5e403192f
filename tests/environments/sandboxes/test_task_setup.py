"""Repositories, set-up, images, and choosing a back end."""

import http.server
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from environments.harness import Harness
from environments.policies.reference import ReferencePolicy
from environments.sandboxes import proxy
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from environments.trajectory import Step, Trajectory
from rewards.graders.context import GradingContext
from tests.agents import DEBIAN, bash, commit, measure, outputs, play, settings_for, task_with
from tests.samples import wait_for

FIX = "--- a/code.txt\n+++ b/code.txt\n@@ -1 +1 @@\n-broken\n+mended\n"
TEST = "--- /dev/null\n+++ b/check.sh\n@@ -0,0 +1 @@\n+grep mended code.txt\n"
INSTALL = (
    'echo "VALUE = $SEED" >"$(python -c "import site; print(site.getsitepackages()[0])")/dep.py"'
)


@pytest.fixture
def repository(tmp_path):
    commit(tmp_path, {"code.txt": "older\n"})
    start = commit(tmp_path, {"code.txt": "broken\n"})
    commit(tmp_path, {"code.txt": "mended in the future\n"})
    return {"url": str(tmp_path), "commit": start}


@pytest.mark.parametrize("length", [40, 8])
def test_a_repository_comes_without_any_other_history(runtime, repository, length):
    task = task_with(repository={**repository, "commit": repository["commit"][:length]})
    every_object = "git cat-file --batch-all-objects --batch | grep -ac 'future\\|older'"
    steps = [
        bash("git status --short; git log --all --format=%s; cat code.txt"),
        bash(every_object),
    ]
    assert outputs(play(runtime, steps, task)) == ["Start\nbroken\n", "0\n[Exit status 1.]"]


def test_the_two_patches(each_runtime, repository):
    task = task_with(repository=repository, test_patch=TEST, reference={"patch": FIX})
    grader = {"type": "command", "run": "sh check.sh"}
    solved = play(each_runtime, [], task, policy=ReferencePolicy()).steps
    assert [measure(each_runtime, grader, steps, task).value for steps in (solved, [Step()])] == [
        1,
        0,
    ]
    assert outputs(play(each_runtime, [bash("ls")], task)) == ["code.txt\n"]
    unfit = task_with(reference={"patch": FIX})
    assert "cannot be put in place" in play(each_runtime, [], unfit, policy=ReferencePolicy()).error
    stale = task.model_copy(update={"test_patch": FIX.replace("-broken", "-other")})
    assert "test patch does not apply" in measure(each_runtime, grader, solved, stale).explanation


def test_a_wrong_commit_and_a_folder_that_is_not_allowed(runtime, repository):
    wrong = task_with(repository={**repository, "commit": "0" * 40})
    assert "it has no commit 0000" in play(runtime, [Step()], wrong).error
    with SandboxRuntime.temporary(SandboxSettings()) as closed:
        refused = play(closed, [Step()], task_with(repository=repository))
    assert "REWARDLAB_REPOSITORIES" in refused.error


def test_what_set_up_installs_is_there_for_agent_and_grader_and_stays_as_it_is(each_runtime):
    steps = [bash("python -c 'import dep; print(dep.VALUE)'; rm -f $PREFIX/lib/*/*/dep.py")]
    sandbox = {"setup": INSTALL}
    for seed in (0, 5, 0):
        assert outputs(play(each_runtime, steps, seed=seed, sandbox=sandbox))[0].startswith(
            f"{seed}\n"
        )
    grader = {"type": "command", "run": "python -c 'import dep'"}
    assert measure(each_runtime, grader, steps, task_with(), sandbox=sandbox).value == 1


def test_a_dockerfile_is_built_once_and_a_broken_one_names_the_cause(runtime_on):
    runtime = runtime_on("docker")
    lines = [f"FROM {DEBIAN}", "WORKDIR /app", "COPY given .", "RUN date +%N >built"]
    sandbox = {"dockerfile": "\n".join(lines), "build_files": {"given": "x"}}
    task = task_with(files={"own": "y"})
    first, second = (
        play(runtime, [bash("pwd; ls; cat built")], task, sandbox=sandbox) for _ in "12"
    )
    assert outputs(first) == outputs(second)
    assert outputs(first)[0].startswith("/app\nbuilt\ngiven\nown\n")
    broken = play(runtime, [Step()], sandbox={"dockerfile": f"FROM {DEBIAN}\nRUN exit 7"})
    assert "The Dockerfile does not build" in broken.error


@pytest.fixture
def server():
    """On loopback, as the app's database and broker may be."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"private")

    asked = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_set_up_reaches_this_machine_only_where_the_operator_says(runtime, server, monkeypatch):
    def fetched(url, prefix=""):
        fetch = f"import urllib.request as u; print(u.urlopen('{url}').read().decode())"
        played = play(
            runtime, [bash("cat got")], sandbox={"setup": f'{prefix} python -c "{fetch}" >got'}
        )
        return played.error or outputs(played)[0]

    host, asked = server
    assert "Connection refused" in fetched(f"http://{host}/")
    for spelling in (
        host,
        host.replace("127.0.0.1", "localhost"),
        host.replace("127.0.0.1", "127.1"),
    ):
        assert "REWARDLAB_SETUP_HOSTS" in fetched(f"http://{spelling}/", "no_proxy= NO_PROXY=")
    task = task_with(repository={"url": f"http://{host}/code.git", "commit": "0" * 40})
    assert "REWARDLAB_SETUP_HOSTS" in play(runtime, [Step()], task).error
    assert asked == []

    rules = runtime.network({"PIP_INDEX_URL": f"http://me:pw@{host}/simple"})
    monkeypatch.setattr(runtime.backend("bubblewrap"), "network", rules)
    assert (fetched(f"http://{host}/simple?a=1"), asked) == ("private\n", ["/simple?a=1"])


def test_set_up_goes_on_through_the_operator_s_own_proxy(runtime, server, monkeypatch):
    host, asked = server
    monkeypatch.setattr(
        runtime.backend("bubblewrap"), "network", runtime.network({"HTTP_PROXY": host})
    )
    monkeypatch.setattr(proxy, "_look_up", lambda name: ["192.0.2.7"])
    monkeypatch.setattr(proxy, "_is_local", lambda address: False)
    setup = "python -c \"import urllib.request as u; u.urlopen('http://index.test/a')\""
    assert (play(runtime, [Step()], sandbox={"setup": setup}).error, asked) == (
        "",
        ["http://index.test/a"],
    )


def test_no_value_of_a_set_up_variable_is_in_the_log(runtime, monkeypatch):
    values = {"TOKEN": "hf_made-up", "INDEX": "https://me:s3%2Fcret@index.test/simple"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(runtime, "settings", SandboxSettings(setup_variables=tuple(values)))
    played = play(runtime, [Step()], sandbox={"setup": "echo $TOKEN $INDEX s3/cret; false"})
    assert played.error.endswith("$TOKEN $INDEX $INDEX")


def test_a_slow_set_up_holds_up_no_other_task_and_no_turn(runtime, monkeypatch):
    monkeypatch.setattr(runtime, "grading", threading.Semaphore(1))
    grader = {"type": "command", "run": "true"}
    with SandboxSession(runtime) as session, ThreadPoolExecutor() as threads:
        start = TaskSetup(session, SandboxSpec(setup="sleep 600"), task_with())
        context = GradingContext(start, Harness(), Trajectory("", "", []))
        slow = threads.submit(context.in_sandbox, {}, {}, print)
        wait_for(lambda: session.activity.startswith("Setting up") and session.sandboxes)
        try:
            quick = threads.submit(
                measure, runtime, grader, [Step()], task_with(), sandbox={"setup": ":"}
            )
            assert (quick.result(60).value, slow.done()) == (1, False)
        finally:
            session.abort()


def test_the_least_recently_used_set_up_is_evicted_and_made_again(each_runtime, monkeypatch):
    def made(name):
        setup = f"head -c 300000 /dev/urandom | tee $PREFIX/{name} | md5sum >made"
        return outputs(play(each_runtime, [bash("cat made")], sandbox={"setup": setup}))

    cache = each_runtime.setups
    before = set(cache.folder.glob("*.json"))
    old = made("old")
    for path in set(cache.folder.glob("*.json")) - before:
        os.utime(path, (0, 0))
    recent = made("recent")
    monkeypatch.setattr(
        each_runtime, "settings", each_runtime.settings.model_copy(update={"setup_cache_gb": 0})
    )
    each_runtime.reap()
    assert (made("old") == old, made("recent") == recent) == (False, True)


def test_a_missing_back_end_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("DOCKER_HOST", "unix:///nowhere/docker.sock")
    with SandboxRuntime.temporary(SandboxSettings()) as runtime:
        assert "apt-get install bubblewrap" in play(runtime, [bash("ls")]).error
        assert "needs Docker" in runtime.unavailable_reason(SandboxSpec(image="any"))


def test_unisolated_runs_where_it_is_chosen_by_name():
    with SandboxRuntime.temporary(settings_for("unisolated")) as runtime:
        grader = {"type": "command", "run": "python -c 'import pytest' && grep -x 1 made"}
        assert measure(runtime, grader, [bash("echo 1 >made")], task_with()).value == 1


def test_storage_grows_with_the_changes_alone(runtime):
    def stored():
        return {path for path in runtime.store.folder.rglob("*") if path.is_file()}

    task = task_with(files={f"file {n}": f"content {n}" for n in range(300)})
    play(runtime, [bash("true")], task)
    before = stored()
    play(runtime, [bash(f"echo {n} >>'file 1'") for n in range(10)], task)
    assert sum(path.stat().st_size for path in stored() - before) < 10 * 300
