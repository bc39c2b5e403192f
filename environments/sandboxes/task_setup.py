"""Where a task's episodes start: its image, files and set-up, prepared once and then cached."""

import base64
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from shlex import quote
from typing import Any
from urllib.parse import unquote

from environments.common import jsondata
from environments.common.caching import unlocked_cached_property
from environments.common.errors import InputError
from environments.common.files import File, content_of, plain_files
from environments.common.text import excerpt, excerpt_end, make_storable
from environments.sandboxes import git, toolkit
from environments.sandboxes.base import (
    AGENT,
    PREFIX,
    TOOLKIT,
    Layer,
    Opener,
    SandboxDied,
    SandboxError,
    TaskSetupError,
)
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.sandboxes.services import HealthCheck, Service
from environments.sandboxes.shell import CommandResult, Sandbox
from environments.sandboxes.spec import WORKSPACE, SandboxSpec
from environments.sandboxes.workspace import Workspace, WorkspaceTooLarge
from environments.storage.snapshots import Changes, SnapshotStore, Tree, diff_trees, overlay
from environments.tasks import Repository, Task

SERVICE_SECONDS = 30
SERVICE_LOG = "/tmp/service.log"
ENTRYPOINT_SECONDS = 20
SHORTEST_SECRET = 4  # characters. Hiding every “1” would only garble the log
_INSTALLS = re.compile(r"\s*(#.*|(python3? -m |uv )?(pip3?|apt-get|npm) [^;&|$`]*)?")


@dataclass(frozen=True)
class _PreparedTask:
    layer: Layer
    snapshot: str  # of the workspace after set-up, where that had to be read from a sandbox
    log: str


def cached_checkout(runtime: SandboxRuntime, repository: Repository) -> str | None:
    """The snapshot of a repository that has been read on this machine."""
    snapshot: str | None = runtime.setups.peek(jsondata.digest([repository.plain()]))
    return snapshot


class TaskSetup:
    """Nothing is fetched, built or run until it is asked for."""

    def __init__(
        self, session: SandboxSession, spec: SandboxSpec, task: Task, seed: int = 0
    ) -> None:
        self.session, self.store = session, session.store
        self.asked, self.task, self.seed = spec, task, seed
        self.needs_docker = task.has_own_network
        self._log: list[str] = []
        self._agent_has_failed = False  # so that the log shows its installation
        self._cached_as: list[str] = []
        self.image: list[str] = []  # once prepared under Docker: its image's name and id

    @unlocked_cached_property
    def snapshot(self) -> str:
        needs_sandbox = self.asked.setup or self.asked.needs_docker
        files = self._prepared.snapshot if needs_sandbox else self._given
        return self.store.commit(files, {}, self.task.state)

    @property
    def tree(self) -> Tree:
        return self.store.tree(self.snapshot)

    @property
    def log(self) -> str:
        """The digest of what building and set-up printed, if they have been asked for."""
        if "_prepared" in vars(self) and not self._agent_has_failed:
            return self._prepared.log
        return self.store.put("".join(self._log).encode()) if self._log else ""

    @unlocked_cached_property
    def hidden(self) -> Changes:
        """What graders put on top of the agent's files."""
        patch, changes = self.task.test_patch, {}
        if patch.strip():
            with _blaming("Its test patch does not apply"):
                scratch = self.session.runtime.owner.folder
                changes = git.apply_patch(self.tree, patch, self.store, scratch)
        return changes | self.store.put_files(self.task.hidden_files)

    @unlocked_cached_property
    def spec(self) -> SandboxSpec:
        workdir = self.asked.workdir or (self.asked.has_image and self._prepared.layer.workdir)
        return self.asked.model_copy(update={"workdir": workdir or WORKSPACE})

    @unlocked_cached_property
    def reads_seed(self) -> bool:
        """Whether set-up can give another result for another seed. If not, all seeds share one."""
        setup, task = self.asked.setup, self.task
        if not setup or "SEED" in setup:
            return bool(setup)
        may_run_unseen_code = task.repository or self.asked.has_image
        if may_run_unseen_code and not all(map(_INSTALLS.fullmatch, setup.splitlines())):
            return True
        return any(b"SEED" in content_of(file) for file in task.files.values())

    @property
    def fingerprint(self) -> str:
        """Stands for the system that its sandboxes start from."""
        return jsondata.digest(asdict(self._prepared.layer))

    @property
    def layer(self) -> Layer:
        return self._prepared.layer

    def service_layers(self) -> dict[str, Layer]:
        """By service, its image, pulled or built if need be."""
        return {service.name: self._service_layer(service) for service in self.task.services}

    def _service_layer(self, service: Service) -> Layer:
        spec = service.image_spec(self.asked)
        with self._remembering(_source_digest(spec)):
            layer = self.session.runtime.backend("docker").base(spec, self._note)
        return self._cached_layer(["built", asdict(layer)], lambda: self._kept(layer, "")).layer

    def prepare(self) -> None:
        """Fetch, build and set up now, so that `open` is quick."""
        _ = self._prepared

    def open(self, tree: Tree, opener: Opener | None = None) -> Workspace:
        """A fresh sandbox that holds `tree`. Raises `WorkspaceTooLarge` if it does not fit."""
        if not self.session.runtime.setups.mark_used(
            self._cached_as
        ):  # evicted since it was prepared
            self._cached_as = []
            vars(self).pop("_prepared", None)
        sandbox = self.session.open(self.layer, self.spec, {"SEED": str(self.seed)}, opener=opener)
        sandbox.image, sandbox.cached_as = self.image, self._cached_as
        try:
            workspace = Workspace(
                sandbox, self.store, self.tree if self.spec.writable_system else {}
            )
            workspace.restore(tree)
        except BaseException:
            self.session.release(sandbox)
            raise
        return workspace

    def run_entrypoint(self, sandbox: Sandbox) -> None:
        """For a task with tests of its own, since Harbor does. It may start services."""
        entrypoint = self._prepared.layer.entrypoint
        if not (entrypoint and self.task.verifier):
            return
        started = quote(f"{sandbox.scratch}/entrypoint-{sandbox.stops}")
        command = quote(f": >{started}; exec sleep 2147483647")
        sandbox.spawn(f"{entrypoint} sh -c {command}; : >{started}", "/tmp/entrypoint.log")
        # Some never come to their command, and that is no fault.
        tries = f"[ $((tries = tries + 1)) -gt {ENTRYPOINT_SECONDS * 10} ]"
        sandbox.run(f"tries=0; until [ -e {started} ] || {tries}; do sleep 0.1; done", 3600)

    def start_service(self, sandbox: Sandbox) -> str:
        """Why it did not come up, or nothing."""
        self.run_entrypoint(sandbox)
        if not self.spec.service:
            return ""
        log = SERVICE_LOG if sandbox.channel.is_init else f"{sandbox.scratch}/service.log"
        sandbox.spawn(self.spec.service, log)
        if not self.spec.service_ready:
            return ""
        probe = f'"$SHELL" -c {quote(self.spec.service_ready)} >/dev/null 2>&1'
        wait = f"until {probe}; do sleep 0.05 || sleep 1; done"
        if sandbox.run(wait, SERVICE_SECONDS).status == 0:
            return ""
        said = make_storable((sandbox.read(log, 100_000) or b"").decode(errors="replace"))
        return f"The service was not ready in {SERVICE_SECONDS} s. {excerpt_end(said)}".strip()

    @unlocked_cached_property
    def _given(self) -> str:
        """The snapshot of the repository and the task's files."""
        repo, is_there = self.task.repository, self.session.runtime.has_pinned
        base = self.cached([repo.plain()], self._checkout, is_there) if repo else ""
        before = self.store.tree(base)
        after = overlay(before, self.store.put_files(self.task.files))
        return self.store.commit(base, diff_trees(before, after))

    def _checkout(self) -> str:
        assert self.task.repository is not None
        runtime, self.session.activity = self.session.runtime, "Fetching the repository."
        with _blaming("Its repository cannot be read"):
            tree = git.checkout(self.task.repository, runtime)
        snapshot = self.store.commit("", overlay({}, tree))
        runtime.pin(snapshot)
        return snapshot

    @unlocked_cached_property
    def _prepared(self) -> _PreparedTask:
        spec = self.asked
        backend = self.session.runtime.backend_for(spec, needs_docker=self.needs_docker)
        with self._remembering(_source_digest(spec)):
            layer = backend.base(spec, self._note)
        if backend.name == "docker" and not spec.dockerfile:
            self.image = [spec.image, layer.image]
        if spec.has_image:
            built = self._cached_layer(["built", asdict(layer)], lambda: self._kept(layer, ""))
            self._log = [self.store.get(built.log).decode()] if built.log else []
        else:
            key: list[Any] = [asdict(layer), toolkit.version()]
            layer = self._cached_layer(key, lambda: self._install_toolkit(layer)).layer
        if not (spec.setup or spec.needs_docker):
            return _PreparedTask(layer, "", "")
        seed = self.seed if self.reads_seed else None
        key = [asdict(layer), self._given, spec.plain(), seed]
        return self._cached_layer(key, lambda: self._set_up(layer))

    def _install_toolkit(self, layer: Layer) -> _PreparedTask:
        self.session.activity = "Preparing Python for the sandboxes."
        with self._installing(layer, SandboxSpec(workdir=WORKSPACE), TOOLKIT) as sandbox:
            home = sandbox.place(TOOLKIT)
            self.write_files(sandbox, f"{home}/packages", toolkit.packages())
            script = f"set -e\n{toolkit.VENV}{toolkit.COMPILE}"
            result = sandbox.run(script, 600, PREFIX=home, TOOLKIT=home)
            if result.status != 0:
                raise SandboxError(
                    f"The default image has no usable Python: {describe_failure(result)}"
                )
            return _PreparedTask(sandbox.channel.commit(), "", "")

    def write_files(self, sandbox: Sandbox, folder: str, files: Mapping[str, File]) -> None:
        """Outside the workspace. No rollout refers to them, so they stay out of the store."""
        with tempfile.TemporaryDirectory(dir=self.session.runtime.owner.folder) as scratch:
            store = SnapshotStore(Path(scratch))
            placed = store.put_files({f"{folder}/{path}": file for path, file in files.items()})
            Workspace(sandbox, store).unpack({path: each for path, each in placed.items() if each})

    def layer_with_agent(self, files: Mapping[str, File], script: str) -> Layer:
        """The task's system, in which `script` has run once in the folder `AGENT`, with `files`."""

        def install(base: Layer) -> Layer:
            key = ["agent", asdict(base), plain_files(files), script, toolkit.version()]
            return self._cached_layer(key, lambda: self._install_agent(base, files, script)).layer

        backend, self._agent_has_failed = self.session.runtime.backend(self.layer.backend), True
        layer = backend.with_agent(self.layer, install)
        self._agent_has_failed = False
        return layer

    def _install_agent(self, layer: Layer, files: Mapping[str, File], script: str) -> _PreparedTask:
        self.session.activity = "Installing the agent."
        with self._installing(layer, self._roomy(layer, network=True), AGENT) as sandbox:
            home = sandbox.place(AGENT)
            self.write_files(sandbox, f"{home}/packages", toolkit.packages())
            self.write_files(sandbox, f"{home}/files", files)
            start = 'mkdir -p "$PREFIX/files"; cd "$PREFIX/files"; export PATH="$PREFIX/bin:$PATH"'
            venv = f'if command -v "${{PYTHON:-python3}}" >/dev/null; then {toolkit.VENV}\nfi'
            script = f"{start}\n{venv}\nhash -r\n{script}"
            self._run_script(sandbox, script, "The agent’s set-up", PREFIX=home, TOOLKIT=home)
            return self._kept(sandbox.channel.commit(), "")

    def _roomy(self, layer: Layer, network: bool) -> SandboxSpec:
        asked = self.asked
        roomy = {
            "workdir": asked.workdir or layer.workdir or WORKSPACE,
            "network": network,
            "memory_mb": max(asked.memory_mb, 4096),
            "disk_mb": max(asked.disk_mb, 4096),
            "processes": max(asked.processes, 1024),
        }
        return asked.model_copy(update=roomy)

    def _set_up(self, layer: Layer) -> _PreparedTask:
        asked, self.session.activity = self.asked, f"Setting up task {self.task.id}."
        with self._installing(layer, self._roomy(layer, bool(asked.setup)), PREFIX) as sandbox:
            workspace = Workspace(sandbox, self.store)
            workspace.capture()  # what the image has there
            workspace.restore(overlay(workspace.tree, self.store.tree(self._given)))
            if asked.setup:
                self._run_setup(sandbox)
            workspace.capture()
            if sum(entry.size for entry in workspace.tree.values()) > asked.disk_mb << 20:
                raise WorkspaceTooLarge(f"Its files pass the disk limit of {asked.disk_mb:,} MB.")
            is_changed = asked.setup or (asked.writable_system and self.store.tree(self._given))
            made = sandbox.channel.commit() if is_changed else layer
        return self._kept(made, self.store.commit("", workspace.tree))

    def _kept(self, layer: Layer, snapshot: str) -> _PreparedTask:
        prepared = _PreparedTask(layer, snapshot, self.log)
        self.session.runtime.pin(prepared.snapshot, prepared.log)
        return prepared

    def _run_setup(self, sandbox: Sandbox) -> None:
        venv = "" if self.asked.has_image else f"{toolkit.VENV}\nhash -r\n"
        own = {"SEED": str(self.seed), "TOOLKIT": sandbox.place(TOOLKIT)}
        self._run_script(sandbox, f"{venv}{self.asked.setup}", "Its set-up script", **own)

    def _run_script(self, sandbox: Sandbox, script: str, name: str, /, **own: str) -> None:
        variables = self.session.runtime.settings.variables_for_setup
        result = sandbox.run(f"set -e\n{script}", self.asked.setup_seconds, **{**variables, **own})
        result = replace(result, output=_without_values(result.output, variables))
        self._log.append(result.output)
        if result.status != 0:
            raise TaskSetupError(f"{name} failed: {describe_failure(result)}")
        if sandbox.channel.is_init:
            sandbox.stop_processes()

    @contextmanager
    def _installing(self, layer: Layer, spec: SandboxSpec, place: str) -> Iterator[Sandbox]:
        sandbox = self.session.open(layer, spec, install=place)
        try:
            yield sandbox
        except WorkspaceTooLarge as error:
            raise TaskSetupError(str(error)) from error
        except SandboxDied as error:
            raise SandboxError("The sandbox died during set-up.") from error
        finally:
            self.session.release(sandbox)

    def _note(self, text: str) -> None:
        self.session.check()
        self._log.append(make_storable(text))
        if text.strip():
            self.session.activity = f"Preparing the image: {excerpt(self._log[-1], 160)}"

    def _cached_layer(self, key: list[Any], make: Callable[[], _PreparedTask]) -> _PreparedTask:
        def is_there(found: Any) -> bool:
            runtime, layer = self.session.runtime, Layer(**found["layer"])
            is_stored = runtime.has_pinned(found["snapshot"], found["log"])
            return is_stored and runtime.backend(layer.backend).has(layer)

        found = self.cached(key, lambda: asdict(make()), is_there)
        self._cached_as.append(jsondata.digest(key))
        return _PreparedTask(**{**found, "layer": Layer(**found["layer"])})

    def cached(
        self, key: list[Any], make: Callable[[], Any], is_there: Callable[[Any], bool] | None = None
    ) -> Any:
        """JSON data that is made once for all who share the runtime's folder."""
        name, runtime = jsondata.digest(key), self.session.runtime

        def make_unless_broken() -> Any:
            with self._remembering(name):
                return make()

        _ = runtime.owner  # which makes the folder
        return runtime.setups.get(
            name, make_unless_broken, is_there or (lambda _: True), self.session.check
        )

    @contextmanager
    def _remembering(self, name: str) -> Iterator[None]:
        if name in self.session.failures:
            failure, self._log = self.session.failures[name]
            raise failure
        try:
            yield
        except TaskSetupError as error:
            self.session.failures[name] = error, self._log
            raise
        finally:
            self.session.activity = ""


def health_fault(sandbox: Sandbox, check: HealthCheck | None) -> str:
    """Why the check did not pass, or nothing. It is tried more often than it asks, for as long."""
    if check is None:
        return ""
    command = check.script
    # Running out of time would stop all the sandbox's processes, and not this try alone.
    if sandbox.do("command -v timeout").status == 0:
        command = f'timeout -s KILL {math.ceil(check.seconds)} "$SHELL" -c {quote(command)}'
    waited, pause = 0.0, 0.05
    while (result := sandbox.run(command, check.seconds + 5)).status != 0:
        if waited >= check.patience:
            return f"The health check did not pass: {describe_failure(result)}"
        time.sleep(pause := min(1, 1.5 * pause))
        waited += pause + result.seconds
    return ""


def _source_digest(spec: SandboxSpec) -> str:
    return jsondata.digest([spec.image, spec.dockerfile, spec.plain().get("build_files")])


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise TaskSetupError(f"{what}: {error}") from error


def _without_values(output: str, variables: Mapping[str, str]) -> str:
    """Viewers read the log, and any value may be a secret. So may a part of an address."""
    names = {}
    for name, value in variables.items():
        credentials = re.findall(r"//([^/@\s]+)@", value)
        parts = [piece for pair in credentials for piece in (pair, pair.rpartition(":")[2])]
        encoded = [base64.b64encode(unquote(pair).encode()).decode() for pair in credentials]
        for secret in (value, *value.split(), *parts, *map(unquote, parts), *encoded):
            if len(secret) >= SHORTEST_SECRET:
                names[secret.rstrip("/") or secret] = f"${name}"
    if not names:
        return output
    longest_first = sorted(names, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: names[found[0]], output)


def describe_failure(result: CommandResult) -> str:
    how = {"time": "it ran out of time", "output": "it printed too much"}.get(result.stopped)
    return f"{how or f'exit status {result.status}'}. {excerpt_end(result.output)}".strip()
