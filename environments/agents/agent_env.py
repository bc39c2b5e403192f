"""A task's sandbox with an agent in it: starting the agent, watching it, and taking snapshots."""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote
from typing import TYPE_CHECKING

from environments.agents.spec import AgentSpec, prompt_for
from environments.common import limits
from environments.common.files import file_of
from environments.common.text import make_storable
from environments.episodes.sandbox_env import SandboxEnv
from environments.harness import Harness
from environments.sandboxes import toolkit
from environments.sandboxes.base import AGENT, Channel, Layer, Opener, SandboxDied, SandboxError
from environments.sandboxes.inside.clock import FairClock
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.shell import PATIENCE_SECONDS
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from environments.sandboxes.workspace import WorkspaceBusy, WorkspaceTooLarge
from environments.tasks import Task

if TYPE_CHECKING:
    from environments.sandboxes.backends.docker_services import ServiceGroup

OUTPUT_BYTES = 20_000  # are kept, from the end of what it printed
KILLED = 137  # the status of one that went without leaving any

# Only the command itself gets the agent's Python. What the model runs must find the task's.
_USE_OWN_PYTHON = """if [ -x {home}/bin/python3 ]; then
python3() {{ {home}/bin/python3 "$@"; }}; python() {{ {home}/bin/python3 "$@"; }}
fi; export PATH="$PATH":{home}/bin"""

# In place of `python -m`. PYTHONPATH would reach the commands that the model runs, too.
_RUN_OWN_MODULE = """import os, runpy, sys
sys.path[0] = os.environ["REWARDLAB_AGENT_DIR"]
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
_MODULE_FLAG = re.compile(r"(\bpython[\d.]*(?:[ \t]+-\w+)*?[ \t]+)-m[ \t]*(?=(\w+))")


@dataclass(frozen=True)
class AgentExit:
    status: int | None  # None where its sandbox has gone
    cause: str = ""  # why it has


class AgentEnv(SandboxEnv):
    """Its methods may be called from several threads. They take turns at the one shell."""

    def __init__(
        self, session: SandboxSession, harness: Harness, task: Task, seed: int, agent: AgentSpec
    ) -> None:
        super().__init__(session, harness, task, seed)
        # A command may name a test script, which must not come along if the task hides it.
        shown = {
            path: file
            for path, file in agent.include.items()
            if task.hidden_files.get(path) != file
        }
        self.agent = agent.model_copy(update={"include": shown})
        self.notes: list[str] = []  # on what was undone
        self._exit: AgentExit | None = None
        self._turn = threading.Lock()

    @property
    def loss(self) -> str:
        """Why its sandbox has gone, if it has."""
        return self._exit.cause if self._exit else ""

    @property
    def was_killed(self) -> bool:
        """By a signal or with its sandbox, which a command of the model's can bring about."""
        return self._exit is not None and (self._exit.status is None or self._exit.status > 128)

    def _opener(self, services: "ServiceGroup | None") -> Opener:
        files = self.agent.include if self.agent.setup else {}
        script = self.agent.install_script
        layer = self.setup.layer_with_agent(files, script) if script else self.setup.layer

        def open_with_agent(_: Layer, spec: SandboxSpec) -> Channel:
            backend = self.session.runtime.backend(layer.backend)
            return (services.open_sandbox if services else backend.open_listening)(layer, spec)

        return open_with_agent

    def open(self) -> tuple[Channel, int]:
        """Gives the port at which the agent will find the gateway, and a channel.

        That is its own, if it has a `listener`, and otherwise a relay's.
        """
        self.reset()
        self._sandbox = self.workspace.sandbox
        self._folder = f"{self._sandbox.scratch}/agent"
        channel = self._sandbox.channel
        if channel.listener:
            return channel, channel.listener.getsockname()[1]
        if not channel.open_neighbour:
            raise SandboxError("This sandbox back end cannot lead an agent to the gateway.")
        try:
            return self._start_relay(channel.open_neighbour)
        except (SandboxDied, ValueError) as error:
            raise SandboxError("The relay to the gateway did not start.") from error

    def _start_relay(self, opener: Opener) -> tuple[Channel, int]:
        """In a container of its own, where the agent cannot end it."""
        setup = self.setup
        if self._sandbox.do("python3 -c 'from __future__ import annotations'").status:
            setup = TaskSetup(self.session, SandboxSpec(), Task(id="relay", prompt="-"))
            setup.needs_docker = True
        spec = setup.spec.model_copy(update={"writable_system": False, "processes": 1024})
        relay = self.session.open(setup.layer, spec, opener=opener)
        path = relay.put_scratch("relay.zip", toolkit.script("relay"))
        port = relay.talk(f"exec python3 -I {quote(path)}\n".encode(), PATIENCE_SECONDS)
        return relay.channel, int(port)

    def start(self, port: int, key: str, model: str) -> None:
        sandbox, folder = self._sandbox, self._folder
        home = sandbox.place(AGENT)
        files = f"{home}/files" if self.agent.setup else f"{folder}/files"
        address = f"http://127.0.0.1:{port}"
        variables = {
            **self.agent.variables,
            "OPENAI_BASE_URL": f"{address}/v1",
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": address,
            "ANTHROPIC_API_KEY": key,
            "REWARDLAB_MODEL": model,
            "REWARDLAB_PROMPT_FILE": f"{folder}/prompt.txt",
            "REWARDLAB_ANSWER_FILE": f"{folder}/answer.txt",
            "REWARDLAB_AGENT_DIR": files,
        }
        lines = [f"export {name}={quote(value)}" for name, value in variables.items()]
        lines.append('[ -w "$HOME" ] || export HOME=/tmp')
        if self.agent.install_script:
            lines.append(_USE_OWN_PYTHON.format(home=quote(home)))
        lines.append(self._command())
        texts = {
            "run.sh": "\n".join(lines) + "\n",
            "prompt.txt": prompt_for(self.harness, self.task),
            "module.py": _RUN_OWN_MODULE,
            "status": "-   \n",  # it has its room, should the agent's output fill the disk
        }
        own = {} if self.agent.setup else self.agent.include
        written = {name: file_of(text.encode()) for name, text in texts.items()}
        written |= {f"files/{path}": file for path, file in own.items()}
        at = quote(folder)
        try:
            self.setup.write_files(sandbox, folder, written)
            sandbox.do(f"mkdir -p {at}/files")
            sandbox.spawn(f'"$SHELL" {at}/run.sh; echo $? 1<>{at}/status', f"{folder}/output")
            self._pid = int(sandbox.fetch("echo $!", 100).data)
        except (SandboxDied, WorkspaceTooLarge, ValueError) as error:
            raise SandboxError(f"The agent could not be started. {error}".strip()) from error

    def _command(self) -> str:
        """It runs in the workspace, so the name of one of its own files gets that file's path."""
        own = _modules_in(self.agent.include) - _modules_in(self.tree)
        launcher = quote(f"{self._folder}/module.py")
        command = _MODULE_FLAG.sub(
            lambda flag: f"{flag[1]}{launcher} " if flag[2] in own else flag[0], self.agent.command
        )
        for path in self.agent.include.keys() - self.tree.keys():
            word = rf"""(?<!\S)(["']?)(\./)?{re.escape(path)}\1(?![^\s;|&)])"""
            full = f'"$REWARDLAB_AGENT_DIR"/{quote(path)}'
            command = re.sub(word, full.replace("\\", r"\\"), command)
        return command

    def poll(self, clock: FairClock | None) -> AgentExit | None:
        """None while it runs. `clock` gets a sample if one is due."""
        with self._turn:
            if self._exit:
                return self._exit
            alive = f"jobs >/dev/null; kill -0 {self._pid} && printf 'alive '"
            read = f"status=; read -r status <{quote(self._folder)}/status; echo $status"
            try:
                said = self._sandbox.fetch(f"{{ {alive}; {read}; }}", 1000).data.split()
                if clock and clock.until_next_sample <= 0:
                    clock.add(self._sandbox.sample())
            except SandboxDied:
                return self._lose_sandbox()
            if said and said[-1].isdigit():
                self._exit = AgentExit(int(said[-1]))
            elif b"alive" not in said:
                self._exit = AgentExit(KILLED)
            return self._exit

    def _lose_sandbox(self) -> AgentExit:
        self.session.check()
        if self._sandbox.channel.was_killed():
            raise SandboxError("The agent’s sandbox was killed from outside.")
        self._release_sandbox()
        self._exit = AgentExit(None, "Its sandbox broke, perhaps at a limit.")
        return self._exit

    def take_snapshot(self, *, is_last: bool = False) -> str | None:
        """None if the files change too fast to be read while the agent runs."""
        with self._turn:
            if not self._workspace:
                return None
            before, self._workspace.may_stop_processes = self.tree, is_last
            try:
                notes = [note.strip("[]") for note in self._settle()]
            except WorkspaceBusy:
                return None
            except SandboxDied:
                self._lose_sandbox()
                return None
            if self._workspace:
                self.notes += notes
            else:
                self._exit = AgentExit(None, notes[0].partition(". ")[0] + ".")
            return self._commit(before, self.state)

    def stop(self) -> None:
        """End the agent, and all that it started."""
        with self._turn:
            if self._workspace and self._sandbox.channel.is_init:
                try:
                    self._sandbox.stop_processes()
                except SandboxDied:
                    self._lose_sandbox()

    def output_and_answer(self) -> tuple[str, str | None]:
        """The end of what it printed, and what it wrote to the answer file, if it did."""
        with self._turn:
            if not self._workspace:
                return "", None
            output = quote(f"{self._folder}/output")
            try:
                script = f"[ -f {output} ] && tail -c {OUTPUT_BYTES} {output}; rm -f {output}"
                printed = self._sandbox.do(script, most=2 * OUTPUT_BYTES).data
                answer = self._sandbox.read(f"{self._folder}/answer.txt", limits.MB)
            except SandboxDied:
                self._lose_sandbox()
                return "", None
        return _text(printed), None if answer is None else _text(answer).strip()


def _modules_in(paths: Iterable[str]) -> set[str]:
    return {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}


def _text(content: bytes) -> str:
    return make_storable(content.decode(errors="replace"))
