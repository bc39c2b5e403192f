"""What the sections share: the stand-in server, the same tasks for both tools, and the clocks."""

import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from environments.formats import yaml
from tests.installation import Installation
from tests.samples import REWARD, ROOT, write_jsonl

GROUP = 4
SYSTEM = 'End with a line "A: <number>".'
FILLER = "A shop sells some things on one day and more things on the next day. " * 3
INSPECT = ROOT / ".venv/inspect/bin/inspect"
_ADOPT_ORPHANS = 36  # prctl's PR_SET_CHILD_SUBREAPER


class Rig:
    def __init__(self, folder, repeats, is_alone, postgres):
        self.postgres = postgres
        self.folder, self.repeats, self.is_alone = folder, repeats, is_alone

    def __enter__(self):
        if not self.is_alone:
            subprocess.run(["make", "--silent", ".venv/inspect"], cwd=ROOT, check=True)
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1)
        command = [sys.executable, ROOT / "benchmarks/standin.py"]
        self.server = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.url = f"http://127.0.0.1:{int(self.server.stdout.readline())}/v1"
        return self

    def __exit__(self, *_):
        self.server.terminate()
        self.server.communicate()

    def tally(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/tally") as answer:
            return json.load(answer)

    @contextmanager
    def scratch(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            yield Path(name)

    def environment(self, folder, rollouts, harness=None):
        """A folder that both tools read their tasks from."""
        folder = folder / "environment"
        folder.mkdir()
        rows = (
            {"id": n, "prompt": f"{FILLER}What is {n} modulo 3?", "target": str(n % 3)}
            for n in range(1, rollouts // GROUP + 1)
        )
        write_jsonl(folder / "tasks.jsonl", rows)
        manifest = {"format": 1, "name": "Benchmark", "tasks": {"file": "tasks.jsonl"}}
        manifest |= {"harness": {"system": SYSTEM, **(harness or {})}, "reward": REWARD}
        (folder / "environment.yaml").write_text(yaml.dump(manifest))
        return folder

    def run_arguments(self, environment, model, at_once):
        options = ["--group-size", GROUP, "--concurrency", at_once, "--base-url", self.url]
        return ["run", environment, "--policy", f"openai:{model}", "--json", *options]

    def ours(self, folder, model, rollouts, at_once):
        """Seconds of CPU for all of `rewardlab run`, on a data folder that has been used once."""
        harness = {"tools": ["bash"], "max_turns": 20} if model == "bash" else None
        site = Installation(folder, REWARDLAB_SANDBOX="bubblewrap").migrated()
        arguments = self.run_arguments(self.environment(folder, rollouts, harness), model, at_once)
        if harness:  # the sandboxes' Python is prepared once for a data folder
            site.call(*arguments, "--limit", 1).check_returncode()
        self.tally()
        with cpu() as used:
            summary = json.loads(site.call(*arguments).stdout)
        assert (summary["scored"], summary["tool_calls"]) == (
            rollouts,
            10 * rollouts * bool(harness),
        )
        return used[0]

    def theirs(self, folder, model, rollouts, at_once):
        """The same for `inspect eval`."""
        tasks = self.environment(folder, rollouts) / "tasks.jsonl"
        command = [INSPECT, "eval", "inspect_task.py", "--model", f"openai-api/standin/{model}"]
        command += [
            "-T",
            f"tasks={tasks}",
            "-T",
            f"with_tools={model == 'bash'}",
            "--epochs",
            GROUP,
        ]
        command += ["--max-connections", at_once, "--max-samples", at_once, "--display", "none"]
        command += ["--log-dir", folder / "logs"]
        variables = {"STANDIN_BASE_URL": self.url, "STANDIN_API_KEY": "none"}
        variables["HOME"] = str(folder)  # its tool starts a login shell, which reads one's profile
        self.tally()
        with cpu() as used:
            subprocess.run(
                list(map(str, command)),
                cwd=Path(__file__).parent,
                env=os.environ | variables | {"XDG_DATA_HOME": str(folder)},
                stdout=subprocess.DEVNULL,
                check=True,
            )
        [log] = (folder / "logs").glob("*.eval")
        header = json.loads(subprocess.check_output([INSPECT, "log", "dump", "--header-only", log]))
        assert (header["status"], header["results"]["completed_samples"]) == ("success", rollouts)
        return used[0]


@contextmanager
def cpu():
    """Gives a list that then holds the seconds of all processes that were started and ended."""

    def so_far():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, present, used = so_far(), set(psutil.Process().children()), []
    yield used
    for orphan in set(psutil.Process().children()) - present:
        with suppress(psutil.TimeoutExpired):
            orphan.wait(5)
    used.append(so_far() - before)


def spread(figures, unit, places=2):
    middle, low, high = (f(figures) for f in (statistics.median, min, max))
    return f"{middle:.{places}f} {unit} ({low:.{places}f} to {high:.{places}f})"


def verdict(is_met):
    return "met" if is_met else "MISSED"
