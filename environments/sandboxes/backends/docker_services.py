"""One episode's service containers, which share a network namespace with its sandbox.

A container that does nothing holds the namespace and the volumes, so that they outlast a sandbox
that breaks. Every service's name stands for 127.0.0.1 there. No Docker network is made.
"""

import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from environments.common import machine
from environments.common.limits import MB
from environments.common.text import excerpt_end, make_storable, quoted
from environments.sandboxes.backends import build_context
from environments.sandboxes.backends.docker import (
    FAULTS,
    WEIGH_SECONDS,
    DockerBackend,
    engine_errors,
)
from environments.sandboxes.base import Channel, Layer, MachineBusy, SandboxError, TaskSetupError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.services import (
    CAPABILITIES,
    MAIN,
    PIPES,
    HealthCheck,
    Service,
    host_names,
)
from environments.sandboxes.spec import SandboxSpec

SHORTEST_WAIT = 30  # seconds, however few tries a service's health check allows

_PIPES_VOLUME = ":pipes"  # no volume of a task's has this name
_KILLED = 137


class ServiceGroup:
    def __init__(
        self,
        session: SandboxSession,
        services: list[Service],
        layers: Mapping[str, Layer],
        spec: SandboxSpec,
    ) -> None:
        """`layers` has each service's image."""
        backend = session.runtime.backend("docker")
        assert isinstance(backend, DockerBackend)
        self.session, self.services, self.spec = session, services, spec
        self.backend, self.api, self.layers = backend, backend.api, layers
        self._containers: dict[str, str] = {}  # by service
        self._volumes: dict[str, str] = {}  # Docker's names, by the task's
        self._too_large: set[str] = set()
        self._ended = threading.Event()
        self._holder: Any = None

    def open(self, layer: Layer) -> None:
        """Make the namespace and the volumes. `layer` is any system that has a shell."""
        network = self.backend.settings.docker_network
        if network == "host" or network.startswith("container:"):
            network = "bridge"  # or else episodes would share their ports
        names = {volume.name for service in self.services for volume in service.volumes}
        try:
            with engine_errors():
                for name in (_PIPES_VOLUME, *names):
                    self._volumes[name] = self._new_volume(
                        1 if name == _PIPES_VOLUME else self.spec.disk_mb
                    )
            options = {
                "network_mode": network if self.spec.network else "none",
                "extra_hosts": dict.fromkeys([MAIN, *host_names(self.services)], "127.0.0.1"),
                "mounts": [
                    self._mount(name, f"/mnt/{self._volumes[name]}") for name in self._volumes
                ],
            }
            idle = self.spec.model_copy(update={"writable_system": False})
            self._holder = self.session.open(
                layer, idle, opener=partial(self.backend.open_with, options=options)
            )
        except BaseException:
            self._remove()
            raise
        self._holder.channel.on_close = self._remove  # so the session's end is theirs too
        if self.services:
            threading.Thread(target=self._weigh, daemon=True).start()

    def close(self) -> None:
        if self._holder:
            self.session.release(self._holder)

    def open_sandbox(self, layer: Layer, spec: SandboxSpec) -> Channel:
        shared = {
            volume.in_sandbox: self._mount(
                volume.name, volume.in_sandbox, volume.read_only_in_sandbox
            )
            for service in self.services
            for volume in service.volumes
            if volume.in_sandbox
        }
        return self._join(layer, spec, list(shared.values()))

    def open_client(self, layer: Layer, spec: SandboxSpec) -> Channel:
        return self._join(layer, spec, [])

    def _join(self, layer: Layer, spec: SandboxSpec, mounts: list[Mount]) -> Channel:
        mounts = [*mounts, self._mount(_PIPES_VOLUME, PIPES)]
        return self.backend.open_with(
            layer, spec, {"network_mode": self._network, "mounts": mounts}
        )

    @property
    def _network(self) -> str:
        return f"container:{self._holder.channel.container}"

    def _new_volume(self, megabytes: int) -> str:
        """In memory, since Docker can limit no other volume's size."""
        name = f"rewardlab-{secrets.token_hex(12)}"
        options = {"type": "tmpfs", "device": "tmpfs", "o": f"size={megabytes}m,mode=777"}
        self.api.create_volume(name, "local", options, self.backend.labels)
        return name

    def _mount(self, name: str, path: str, read_only: bool = False) -> Mount:
        return Mount(path, self._volumes[name], read_only=read_only)

    def start(self, *, after_sandbox: bool) -> None:
        """In their order, each when the one before it is ready. Those that run are left alone."""
        for service in self.services:
            if service.after_sandbox == after_sandbox and service.name not in self._containers:
                self.session.activity = f"Starting the service {service.name}."
                try:
                    with engine_errors():
                        self._start(service, self.layers[service.name])
                        self._wait_for(service, self.layers[service.name])
                finally:
                    self.session.activity = ""

    def _start(self, service: Service, layer: Layer) -> None:
        memory = self.spec.memory_mb * MB
        host_config = self.api.create_host_config(
            network_mode=self._network,
            mounts=[self._mount(v.name, v.path, v.read_only) for v in service.volumes],
            cap_drop=["ALL"],
            cap_add=list(CAPABILITIES),
            security_opt=["no-new-privileges"],
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=self.spec.processes,
            restart_policy={"Name": "on-failure", "MaximumRetryCount": 10}
            if service.restarts
            else None,
            log_config={"type": "json-file", "config": {"max-size": "1m"}},
        )
        try:
            container = self._containers[service.name] = self.api.create_container(
                layer.image,
                entrypoint=[""] if service.entrypoint == [] else service.entrypoint,
                command=service.command,
                environment=service.variables,
                working_dir=service.workdir or None,
                user=service.user or None,
                stdin_open=True,  # an image whose command is a shell stays up
                detach=True,
                labels=self.backend.labels,
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                host_config=host_config,
            )["Id"]
            if service.files:
                self.api.put_archive(container, "/", build_context.pack_files(service.files))
            self.api.start(container)
        except APIError as error:
            cause = excerpt_end(str(error.explanation))
            raise TaskSetupError(
                f"The service {quoted(service.name)} does not start: {cause}"
            ) from error

    def _wait_for(self, service: Service, layer: Layer) -> None:
        container = self._containers[service.name]
        check = service.healthcheck if service.healthcheck is not None else self._own_check(layer)
        seconds = max(SHORTEST_WAIT, check.patience + check.interval) if check else SHORTEST_WAIT
        seconds = self.spec.setup_seconds if service.runs_once else seconds
        deadline, pause = time.monotonic() + seconds, 0.05
        while True:
            state = self.api.inspect_container(container)["State"]
            if state["Status"] in ("exited", "dead"):
                if state["ExitCode"] == 0 and (service.runs_once or not check):
                    return
                raise self._failure(service, f"exited with status {state['ExitCode']}")
            if not service.runs_once and (not check or self._passes(container, check)):
                return
            if time.monotonic() > deadline:
                if machine.is_overloaded():
                    raise MachineBusy
                raise self._failure(service, f"was not ready in {seconds:g} s")
            self._pause(pause := min(1, 1.5 * pause))

    def _own_check(self, layer: Layer) -> HealthCheck | None:
        found = (self.api.inspect_image(layer.image)["Config"] or {}).get("Healthcheck") or {}
        kind, *command = found.get("Test") or ["NONE"]
        if not command:
            return None
        return HealthCheck(
            run=command if kind == "CMD" else command[0],
            seconds=found.get("Timeout", 0) / 1e9 or 30,
            retries=found.get("Retries") or 3,
            interval=found.get("Interval", 0) / 1e9 or 30,
            start_period=found.get("StartPeriod", 0) / 1e9,
        )

    def _passes(self, container: str, check: HealthCheck) -> bool:
        command: Sequence[str] = (
            ["sh", "-c", check.run] if isinstance(check.run, str) else check.run
        )
        with suppress(APIError):  # it has just exited, or lacks the program
            started = self.api.exec_create(container, command)
            self.api.exec_start(started, detach=True)
            deadline = time.monotonic() + check.seconds
            while (status := self.api.exec_inspect(started)["ExitCode"]) is None:
                if time.monotonic() > deadline:
                    return False
                self._pause(0.05)
            return bool(status == 0)
        return False

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        self.session.check()

    def _failure(self, service: Service, what: str) -> TaskSetupError:
        said = self.api.logs(self._containers[service.name], tail=50).decode(errors="replace")
        cause = f"The service {quoted(service.name)} {what}. {excerpt_end(make_storable(said))}"
        return TaskSetupError(cause.strip())

    def check(self) -> None:
        """Raises if a service was ended from outside. A crash may be the agent's doing."""
        with engine_errors():
            for name, container in self._containers.items():
                state = self.api.inspect_container(container)["State"]
                is_at_limit = state["OOMKilled"] or container in self._too_large
                if not state["Running"] and state["ExitCode"] == _KILLED and not is_at_limit:
                    raise SandboxError(f"The service {quoted(name)} was killed from outside.")

    def _weigh(self) -> None:
        while not self._ended.wait(WEIGH_SECONDS):
            with suppress(*FAULTS):
                ids = list(self._containers.values())
                for each in self.api.containers(size=True, filters={"id": ids}) if ids else []:
                    if each.get("SizeRw", 0) > self.spec.disk_mb * MB:
                        self._too_large.add(each["Id"])
                        self.api.kill(each["Id"])

    def _remove(self) -> None:
        self._ended.set()
        for container in self._containers.values():
            self.backend.remove(container)
        for volume in self._volumes.values():
            self.backend.remove_volume(volume)
