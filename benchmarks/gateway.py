"""What the gateway adds to a request, and whether it holds 256 streams at once.

One client asks the stand-in directly, from a sandbox, and through the web app. What is added is
the difference between the medians. Docker is measured where DOCKER_HOST names the tests' engine.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from environments.agents.spec import AgentSpec
from environments.sandboxes.runtime import SandboxRuntime
from tests.agents import play_agent, settings_for
from tests.installation import Installation
from tests.samples import manifest, write_files

CLIENT = Path(__file__).with_name("gateway_client.py")
WORK = [("latency", "instant"), ("latency", "brisk"), ("streams", "any")]
TURNS = 1000


def run_client(work, model, url, key="none"):
    variables = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key, "REWARDLAB_MODEL": model}
    return json.loads(subprocess.check_output([sys.executable, CLIENT, work], env=variables))


def in_sandbox(runtime, url, work, model):
    files = {"client.py": CLIENT.read_text()}
    agent = AgentSpec(name="client", command=f"python3 client.py {work}", include=files)
    server = SimpleNamespace(url=url)
    played = play_agent(runtime, server, agent, model=model, max_turns=TURNS).trajectory
    assert len(played.steps) == (300 if work == "latency" else 256), played.error
    return json.loads(played.steps[-1].agent_output)


def start_site(stack, url):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    site = stack.enter_context(Installation(folder).migrated())
    reward = {"parts": [{"name": "said", "grader": {"type": "regex", "pattern": "."}}]}
    files = {
        "environment.yaml": manifest(harness={"max_turns": TURNS}, reward=reward),
        "tasks.jsonl": [{"prompt": "Go."}],
    }
    site.serve()
    site.call("run", write_files(folder / "env", files), "--policy", "noop").check_returncode()
    site.become_administrator()
    site.api("connections/", {"name": "Stand-in", "model": "any", "base_url": url})
    return site


def through_web_app(site, work, model):
    training = site.api("trainings/", {"environment": 1})["id"]
    episode = site.api(f"trainings/{training}/episodes/", {"task": 1, "gateway": {"model": model}})
    given = episode["gateway"]
    measured = run_client(work, model, given["openai_base_url"], given["key"])
    ended = site.api(f"episodes/{episode['episode']}/finish/", {})
    assert ended["number"] == (300 if work == "latency" else 256), ended
    return measured


def main():
    with ExitStack() as stack:
        command = [sys.executable, "-m", "benchmarks.standin"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(server.kill)
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        site = start_site(stack, url)
        ways = {"web app": lambda *work: through_web_app(site, *work)}
        for name in ["bubblewrap", *(["docker"] if os.environ.get("DOCKER_HOST") else [])]:
            runtime = stack.enter_context(SandboxRuntime.temporary(settings_for(name)))
            ways[name] = lambda *work, runtime=runtime: in_sandbox(runtime, url, *work)
        for work, model in WORK:
            for name, measure in ways.items():
                direct, found = run_client(work, model, url), measure(work, model)
                if work == "latency":
                    added = {key: f"{found[key] - direct[key]:.1f} ms" for key in found}
                    print(
                        f"{model} model, {name}: adds {added['median']}, and {added['p95']} at 95%"
                    )
                else:
                    print(
                        f"streams, {name}: {found['whole']} whole, {found['at_once']} at once, "
                        f"{found['seconds']:.1f} s, and {direct['seconds']:.1f} s directly"
                    )


if __name__ == "__main__":
    main()
