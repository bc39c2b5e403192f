"""Time limits beside real busy processes. They share one core, to spare the other tests."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from environments.common import machine
from environments.sandboxes import shell
from environments.sandboxes.inside import clock
from environments.sandboxes.inside.clock import ClockSample, FairClock
from environments.sandboxes.runtime import SandboxRuntime
from environments.trajectory import Step, Stop
from rewards.measurement import Status
from tests.agents import bash, measure, play, settings_for, task_with

WORK = """import time
def solve():
    began = time.process_time()
    while time.process_time() - began < {seconds}: pass
    return 1
"""
SOLUTIONS = {
    "works": WORK.format(seconds=0.2),
    "loops": WORK.format(seconds=1e9),
    "sleeps": "import time\ndef solve(): time.sleep(1e6)",
}


def on_one_core(source):
    core = min(os.sched_getaffinity(0))
    return f"import os\nos.sched_setaffinity(0, [{core}])\n{source}"


def graders(source):
    return {
        "command": {"type": "command", "run": "python -c 'import s; s.solve()'", "seconds": 0.5},
        "tests": {"type": "tests", "framework": "unittest", "seconds": 0.7},
        "cases": {
            "type": "cases",
            "function": "s:solve",
            "cases": [{"expected": 1}],
            "case_seconds": 0.4,
        },
        "python": {
            "type": "python",
            "source": f"{source}\ndef grade(): return solve()",
            "seconds": 0.4,
        },
    }


def task_of(source):
    test = "import s, unittest\nclass T(unittest.TestCase):\n    def test(self): s.solve()"
    return task_with(files={"s.py": source}, hidden_files={"test_s.py": test})


@pytest.fixture
def busy(runtime):
    """Each has a session of its own, since Linux shares a core among sessions first."""
    play(runtime, [bash("true")])
    command = ["python3", "-Sc", on_one_core("while True: pass")]
    processes = [subprocess.Popen(command, start_new_session=True) for _ in range(6)]
    yield
    for process in processes:
        process.kill()
        process.wait()


def test_right_code_passes_and_endless_code_fails_on_a_busy_machine(runtime, busy):
    def outcome(case):
        source = on_one_core(SOLUTIONS[case[1]])
        found = measure(runtime, graders(source)[case[0]], [Step()], task_of(source))
        return "error" if found.status == Status.ERROR else found.value or 0

    cases = [(grader, solution) for solution in SOLUTIONS for grader in graders("")]
    with ThreadPoolExecutor(4) as threads:
        found = dict(zip(cases, threads.map(outcome, cases), strict=True))
    assert found == {case: int(case[1] == "works") for case in cases}


def test_an_agent_s_commands_get_their_time_on_a_busy_machine(runtime, busy):
    task = task_of(on_one_core(SOLUTIONS["works"]))
    steps = [bash("python3 -c 'import s; s.solve()'"), Step("Done.")]
    assert play(runtime, steps, task, max_seconds=1).stop == Stop.FINISHED


def test_code_that_never_gets_its_time_is_unscored_unless_the_machine_is_idle(runtime, monkeypatch):
    monkeypatch.setattr(clock, "longest_wait", lambda _: 0.2)
    grader = {"type": "command", "run": "sleep 60"}
    for is_overloaded, status in ((True, Status.ERROR), (False, Status.FAILED)):
        monkeypatch.setattr(machine, "is_overloaded", lambda known=is_overloaded: known)
        assert measure(runtime, grader, [Step()], task_with()).status == status


def test_code_cannot_gain_time_by_crowding_itself(runtime):
    run = "for n in 1 2 3 4 5 6 7 8; do while :; do :; done & done; wait"
    found = measure(runtime, {"type": "command", "run": run, "seconds": 0.3}, [Step()], task_with())
    assert found.status == Status.FAILED


def test_code_cannot_gain_time_in_children_that_nobody_waits_for(runtime):
    code = f"""{WORK.format(seconds=0.03)}
import os, signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(60):
    done, writing = os.pipe()
    if not os.fork():
        os._exit(solve())
    os.close(writing)
    os.read(done, 1)
"""
    grader = {"type": "command", "run": "python s.py", "seconds": 0.6}
    assert measure(runtime, grader, [Step()], task_of(code)).status == Status.FAILED


def test_a_machine_that_runs_out_of_memory_twice_leaves_it_unscored(runtime, monkeypatch):
    for kills, status in (([0, 1, 1, 1], Status.OK), ([0, 1, 1, 2], Status.ERROR)):
        monkeypatch.setattr(machine, "out_of_memory_kills", iter(kills).__next__)
        found = measure(runtime, {"type": "command", "run": "false"}, [Step()], task_with())
        assert found.status == status


def test_a_sandbox_that_is_killed_from_outside_twice_leaves_it_unscored(runtime, monkeypatch):
    def run(sandbox, *arguments, real=shell.Sandbox.run, **variables):
        sandbox.channel.process.kill()
        return real(sandbox, "sleep 5", 10)

    play(runtime, [bash("true")])
    monkeypatch.setattr(shell.Sandbox, "run", run)
    found = measure(runtime, {"type": "command", "run": "true"}, [Step()], task_with())
    assert (found.status, "from outside" in found.explanation) == (Status.ERROR, True)


def test_snapshots_are_not_the_agent_s_time(runtime, monkeypatch):
    def slow(*arguments, real=runtime.store.commit):
        subprocess.run(["sleep", "0.3"], check=True)
        return real(*arguments)

    monkeypatch.setattr(runtime.store, "commit", slow)
    steps = [bash("echo a >>log"), bash("echo b >>log"), Step("Done.")]
    assert play(runtime, steps, max_seconds=0.5).stop == Stop.FINISHED


def test_without_isolation_a_sleeper_still_fails():
    with SandboxRuntime.temporary(settings_for("unisolated")) as runtime:
        grader = {"type": "command", "run": "sleep 60", "seconds": 0.2}
        assert measure(runtime, grader, [Step()], task_with()).status == Status.FAILED


@pytest.mark.parametrize(
    ("cpu_share", "running", "used"),
    [(0, 0, 10), (1, 1, 10), (0.1, 1, 1), (2, 2, 10), (0.4, 2, 2), (2, 50, 10)],
)
def test_the_clock_runs_as_on_an_idle_machine(cpu_share, running, used):
    now = 0
    fair = FairClock(100, 2, lambda: now)
    for tick in range(101):
        now = tick / 10
        fair.add(ClockSample(cpu_share * now, running))
    assert fair.used == pytest.approx(used)
