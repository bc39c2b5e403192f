"""A Harbor task's docker-compose.yaml, as the task's services. `main` is the agent's sandbox."""

import graphlib
import json
import posixpath
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.files import File, content_of
from environments.formats import yaml
from environments.sandboxes.backends.build_context import NEEDS_BUILDKIT, needs_buildkit
from environments.sandboxes.services import CAPABILITIES, MAIN, MAX_SERVICES

NAMES = ("docker-compose.yaml", "docker-compose.yml")

# The task's limits apply in their place, or they concern only the machine that Compose runs on.
_IGNORED = {
    *("annotations", "labels", "logging", "pull_policy", "platform", "tty", "stdin_open", "init"),
    *("stop_grace_period", "stop_signal", "cap_drop", "read_only", "tmpfs", "shm_size", "ulimits"),
    *("cpus", "cpu_shares", "mem_limit", "mem_reservation", "memswap_limit", "pids_limit"),
}
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-?+])((?:[^{}]|\{[^{}]*\})*))?\})")
_HARBORS_LOGS = re.compile(r"\$\{?HOST_\w+_PATH\b")
_DOES_NOTHING = re.compile(
    r"((ba)?sh -c )?'?(sleep (infinity|\d+d?)|tail -f /dev/null)'?|(/bin/)?(ba)?sh"
)
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}

Names = list[str] | dict[str, Any]
Words = str | list[str] | None


class _Loose(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, defer_build=True)


class _ComposeBuild(_Loose):
    context: str = "."
    dockerfile: str = "Dockerfile"
    dockerfile_inline: str = ""
    args: Names = []
    target: str = ""


class _ComposeCheck(_Loose):
    test: Words = None
    disable: bool = False
    interval: str = "30s"
    timeout: str = "30s"
    start_period: str = "0s"
    retries: int = 3


class _ComposeMount(_Loose):
    type: str = "volume"
    source: str = ""
    target: str
    read_only: bool = False


class _ComposeService(_Loose):
    image: str = ""
    build: str | _ComposeBuild | None = None
    entrypoint: Words = None
    command: Words = None
    environment: Names = []
    env_file: Words = None
    working_dir: str = ""
    user: str = ""
    volumes: list[str | _ComposeMount] = []
    healthcheck: _ComposeCheck | None = None
    depends_on: list[str] | dict[str, dict[str, Any] | None] = []
    restart: str | bool = "no"
    hostname: str = ""
    container_name: str = ""
    links: list[str] = []
    networks: list[str] | dict[str, dict[str, Any] | None] = []
    network_mode: str = ""
    expose: list[str] = []
    ports: list[str | dict[str, Any]] = []
    profiles: list[str] = []
    cap_add: list[str] = []
    security_opt: list[str] = []
    deploy: dict[str, Any] = {}


class _ComposeDocument(_Loose):
    services: dict[str, _ComposeService | None] = {}
    networks: dict[str, dict[str, Any] | None] | None = None
    volumes: dict[str, dict[str, Any] | None] | None = None


class ComposeFile:
    """`files` are those of environment/, and `variables` the task's own."""

    def __init__(self, path: Path, files: Mapping[str, File], variables: Mapping[str, str]) -> None:
        self.name, self.files = path.name, files
        self.document = yaml.load(path, _ComposeDocument, lambda data: data or {})
        self.variables = {**self._env_file(".env"), **variables, "CONTEXT_DIR": "."}
        self.lacking: list[str] = []  # what it needs that we do not have
        listed = {n: each or _ComposeService() for n, each in self.document.services.items()}
        self.all = {MAIN: _ComposeService()} | {n: s for n, s in listed.items() if not s.profiles}
        self.main = self.all[MAIN]
        if len(self.all) - 1 > MAX_SERVICES:
            raise InputError(f"{self.name}: more than {MAX_SERVICES} services, the limit")
        self.lacking += (
            ["Compose's “include”"] if "include" in (self.document.model_extra or {}) else []
        )
        for name, service in self.all.items():
            self._check(name, service)
        self._check_ports()
        self.is_offline = self._check_networks()
        self._mounts = {name: self._mounts_of(name) for name in self.all}
        self.services = [self._service(name) for name in self._in_order() if name != MAIN]
        self.sandbox = self._sandbox()
        check = self._healthcheck(self.main)
        self.healthcheck = check if isinstance(check, dict) else None

    def _sandbox(self) -> dict[str, Any]:
        """The settings that `main` adds."""
        main = self.main
        found: dict[str, Any] = {"variables": self._environment(main)}
        if main.build:
            found |= self._build(main.build)
        elif main.image and "_IMAGE_NAME" not in main.image and "Dockerfile" not in self.files:
            found["image"] = self._filled(main.image)
        if main.working_dir:
            found["workdir"] = self._filled(main.working_dir)
        command = shlex.join(self._words(main.command) or [])
        if command and not _DOES_NOTHING.fullmatch(command):
            found["service"] = command
        if main.entrypoint is not None:
            self.lacking.append("an entrypoint for main in Compose")
        if main.user not in ("", "root", "0", "0:0"):
            self.lacking.append("a user other than the image's")
        if any(mount.type == "bind" for mount in self._mounts[MAIN]):
            self.lacking.append("a folder of the task's mounted in main")
        return found

    def _service(self, name: str) -> dict[str, Any]:
        service = self.all[name]
        found = {
            "name": name,
            "aliases": self._aliases(name),
            "entrypoint": self._words(service.entrypoint),
            "command": self._words(service.command),
            "variables": self._environment(service),
            "workdir": self._filled(service.working_dir),
            "user": self._filled(service.user),
            "healthcheck": self._healthcheck(service),
            "restarts": service.restart not in ("no", False),
            "after_sandbox": self._needs_main(name),
            "runs_once": any(
                (each.depends_on.get(name) or {}).get("condition")
                == "service_completed_successfully"
                for each in self.all.values()
                if isinstance(each.depends_on, dict)
            ),
            "files": self._mounted_files(name),
            "volumes": self._shared_folders(name),
        }
        if service.build:
            return found | self._build(service.build)
        if not service.image:
            raise InputError(f"{self.name}: the service {name} has neither an image nor a build")
        if "_IMAGE_NAME" in service.image or service.image == self.main.image:
            return found  # it has the sandbox's
        builders = [s.build for s in self.all.values() if s.build and s.image == service.image]
        return found | (
            self._build(builders[0]) if builders else {"image": self._filled(service.image)}
        )

    def _check(self, name: str, service: _ComposeService) -> None:
        extra = service.model_extra or {}
        used = [key for key in extra if extra[key] and key not in _IGNORED and key[:2] != "x-"]
        deploy = service.deploy
        special = {
            "cap_add": {c.upper().removeprefix("CAP_") for c in service.cap_add} - {*CAPABILITIES},
            "security_opt": [o for o in service.security_opt if "no-new-privileges" not in o],
            "deploy": deploy.get("replicas", 1) != 1 or "devices" in str(deploy.get("resources")),
            f"network_mode: {service.network_mode}": service.network_mode
            not in ("", "bridge", "none")
            and not service.network_mode.startswith("service:"),
        }
        used += [key for key, is_used in special.items() if is_used]
        self.lacking += [f"“{key}” for the service {name}" for key in used]

    def _check_ports(self) -> None:
        """No port is published. All services have one address, so their ports must differ."""
        owners: dict[str, str] = {}
        for name, service in self.all.items():
            for port in (*service.expose, *service.ports):
                written = str(port.get("target")) if isinstance(port, dict) else port
                inner = written.rpartition(":")[2].removesuffix("/tcp")
                if owners.setdefault(inner, name) != name:
                    self.lacking.append(
                        f"two services on port {inner} ({owners[inner]} and {name})"
                    )

    def _check_networks(self) -> bool:
        """Whether `main` is cut off from the internet. All services get the network that it has."""
        declared = {name: each or {} for name, each in (self.document.networks or {}).items()}
        if any(each.get("external") or each.get("ipam") for each in declared.values()):
            self.lacking.append("an external network, or one with fixed addresses")
        joined = {name: self._networks(name) for name in self.all}
        is_offline = {
            name: all(declared.get(network, {}).get("internal") for network in networks)
            for name, networks in joined.items()
        }
        for name in self.all:
            if name != MAIN and not joined[name] & joined[MAIN]:
                self.lacking.append(f"a service that main must not reach ({name})")
            elif is_offline[MAIN] and not is_offline[name]:
                self.lacking.append(f"a service with more of the network than main ({name})")
        return is_offline[MAIN]

    def _networks(self, name: str) -> set[str]:
        service = self.all[name]
        service = self.all.get(service.network_mode.removeprefix("service:"), service)
        return set() if service.network_mode == "none" else set(service.networks or ["default"])

    def _aliases(self, name: str) -> list[str]:
        service = self.all[name]
        found = [service.hostname, service.container_name]
        if isinstance(service.networks, dict):
            for network in service.networks.values():
                aliases = (network or {}).get("aliases")
                found += map(str, aliases if isinstance(aliases, list) else [])
        for link in (link for each in self.all.values() for link in each.links):
            found += [link.partition(":")[2]] if link.partition(":")[0] == name else []
        return [
            alias for alias in dict.fromkeys(found) if alias not in ("", name) and "$" not in alias
        ]

    def _in_order(self) -> list[str]:
        needs = {name: list(service.depends_on) for name, service in self.all.items()}
        if unknown := [each for names in needs.values() for each in names if each not in needs]:
            raise InputError(f"{self.name}: depends_on names {unknown[0]}, which is no service")
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise InputError(f"{self.name}: depends_on goes in a circle") from error

    def _needs_main(self, name: str) -> bool:
        return any(each == MAIN or self._needs_main(each) for each in self.all[name].depends_on)

    def _mounts_of(self, name: str) -> list[_ComposeMount]:
        """Its named volumes, and what it mounts of environment/."""
        found = []
        for given in self.all[name].volumes:
            if _HARBORS_LOGS.match(given if isinstance(given, str) else given.source):
                if name != MAIN:  # where /logs is there already
                    self.lacking.append(f"Harbor's logs mounted in the service {name}")
                continue
            mount = self._mount(given)
            if mount.type == "tmpfs" or not mount.source:
                continue
            if mount.type == "volume":
                settings = (self.document.volumes or {}).get(mount.source) or {}
                is_own = not (settings.get("external") or settings.get("driver_opts"))
            else:
                mount.source = posixpath.normpath(mount.source)
                is_own = mount.type == "bind" and not _is_outside(mount.source)
            if is_own:
                found.append(mount)
            else:
                self.lacking.append(f"the host's {mount.source} mounted in the service {name}")
        return found

    def _mount(self, given: str | _ComposeMount) -> _ComposeMount:
        if not isinstance(given, str):
            paths = {"source": self._filled(given.source), "target": self._filled(given.target)}
            return given.model_copy(update=paths)
        source, target, options, *_ = [*self._filled(given).split(":"), "", ""]
        if not target:
            return _ComposeMount(target=source)
        kind = "bind" if source.startswith((".", "/", "~")) else "volume"
        return _ComposeMount(
            type=kind, source=source, target=target, read_only="ro" in options.split(",")
        )

    def _others_with(self, name: str, mount: _ComposeMount) -> dict[str, _ComposeMount]:
        return {
            other: each
            for other, mounts in self._mounts.items()
            for each in mounts
            if other != name and (each.type, each.source) == (mount.type, mount.source)
        }

    def _mounted_files(self, name: str) -> dict[str, File]:
        """The service gets copies, so that nothing writes to the task's folder."""
        found: dict[str, File] = {}
        for mount in (each for each in self._mounts[name] if each.type == "bind"):
            if not mount.read_only and self._others_with(name, mount):
                self.lacking.append(f"a folder of the task's that services share ({mount.source})")
            if mount.source in self.files:
                found[mount.target] = self.files[mount.source]
            for path, file in self._under(mount.source).items():
                found[posixpath.join(mount.target, path)] = file
        return found

    def _shared_folders(self, name: str) -> list[dict[str, Any]]:
        """A volume that one service has to itself needs nothing: it is new with each episode."""
        found = []
        for mount in (each for each in self._mounts[name] if each.type == "volume"):
            if others := self._others_with(name, mount):
                folder = {"name": mount.source, "path": mount.target, "read_only": mount.read_only}
                if main := others.get(MAIN):
                    folder |= {"in_sandbox": main.target, "read_only_in_sandbox": main.read_only}
                found.append(folder)
        return found

    def _under(self, folder: str) -> dict[str, File]:
        start = "" if folder == "." else f"{folder}/"
        return {p.removeprefix(start): f for p, f in self.files.items() if p.startswith(start)}

    def _build(self, given: str | _ComposeBuild) -> dict[str, Any]:
        build = _ComposeBuild(context=given) if isinstance(given, str) else given
        context = posixpath.normpath(self._filled(build.context))
        path = posixpath.normpath(posixpath.join(context, self._filled(build.dockerfile)))
        if _is_outside(context) or _is_outside(path):
            self.lacking.append(f"a build from outside environment/ ({context})")
            return {}
        dockerfile = self._filled(build.dockerfile_inline) or self._text(path)
        if not dockerfile:
            raise InputError(f"{self.name}: there is no environment/{path}")
        extra = (build.model_extra or {}).keys() & {"secrets", "ssh", "additional_contexts"}
        self.lacking += [NEEDS_BUILDKIT] if extra or needs_buildkit(dockerfile) else []
        for name, value in self._pairs(build.args).items():
            dockerfile = _with_argument(dockerfile, name, value)
        if build.target:
            stages = re.split(r"(?im)^(?=[ \t]*FROM[ \t])", dockerfile)
            names = [stage.partition("\n")[0].lower().split()[-2:] for stage in stages]
            if ["as", build.target.lower()] not in names:
                raise InputError(f"{self.name}: environment/{path} has no stage {build.target}")
            dockerfile = "".join(stages[: names.index(["as", build.target.lower()]) + 1])
        files = {name: file for name, file in self._under(context).items() if name != "Dockerfile"}
        return {"dockerfile": dockerfile, "build_files": files}

    def _healthcheck(self, service: _ComposeService) -> dict[str, Any] | bool | None:
        check = service.healthcheck
        if check and (check.disable or check.test == ["NONE"]):
            return False
        if not (check and check.test):
            return None
        kind, *words = ["CMD-SHELL", check.test] if isinstance(check.test, str) else check.test
        words = [self._filled(word) for word in words]
        return {
            "run": words if kind == "CMD" else " ".join(words),
            "seconds": self._seconds(check.timeout) or 30,
            "interval": self._seconds(check.interval),
            "start_period": self._seconds(check.start_period),
            "retries": check.retries or 3,
        }

    def _seconds(self, duration: str) -> float:
        piece, duration = r"(\d+(?:\.\d+)?)(us|ms|s|m|h)", self._filled(duration)
        if not re.fullmatch(f"0|(?:{piece})+", duration):
            raise InputError(f"{self.name}: {duration} should be a time such as 1m30s")
        return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(piece, duration))

    def _environment(self, service: _ComposeService) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in (
            [service.env_file] if isinstance(service.env_file, str) else service.env_file or []
        ):
            if posixpath.normpath(path) not in self.files:
                raise InputError(f"{self.name}: there is no environment/{path}")
            found |= self._env_file(posixpath.normpath(path))
        return found | self._pairs(service.environment)

    def _env_file(self, path: str) -> dict[str, str]:
        lines = re.findall(
            r"(?m)^[ \t]*(?:export +)?([\w.]+)[ \t]*=[ \t]*(.*?)[ \t\r]*$", self._text(path)
        )
        values = (
            (name, re.match(r"""(["'])(.*?)\1|(.*?)(?: #.*)?$""", text)) for name, text in lines
        )
        return {name: found[2] or found[3] or "" for name, found in values if found}

    def _pairs(self, given: Names) -> dict[str, str]:
        """A name without a value takes the task's variable of that name."""
        if isinstance(given, list):
            split = (each.partition("=") for each in given)
            given = {name: value if sign else None for name, sign, value in split}
        return {
            name: self._filled(f"${{{name}}}" if value is None else jsondata.as_text(value))
            for name, value in given.items()
            if not (
                isinstance(value, str) and re.fullmatch(r"\$\{(TEST_DIR|ENV_\w+_PATH)\}", value)
            )
        }

    def _words(self, given: Words) -> list[str] | None:
        if not isinstance(given, str):
            return given and [self._filled(word) for word in given]
        try:
            return shlex.split(self._filled(given))
        except ValueError as error:
            raise InputError(f"{self.name}: {error} in the command {given}") from error

    def _filled(self, text: str) -> str:
        """No variable of the host reaches a container, so ${NAME:-default} is its default."""

        def value_of(found: re.Match[str]) -> str:
            dollar, bare, braced, sign, other = found.groups("")
            name = bare or braced
            is_set = name in self.variables and bool(self.variables[name] or ":" not in sign)
            if dollar or sign.endswith("+"):
                return dollar or (self._filled(other) if is_set else "")
            if is_set or sign.endswith("-"):
                return self.variables[name] if is_set else self._filled(other)
            self.lacking.append(f"the host's variable {name}")
            return ""

        return _VARIABLE.sub(value_of, text)

    def _text(self, path: str) -> str:
        return content_of(self.files.get(path, "")).decode("utf-8-sig", errors="replace")


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "~")) or path.split("/")[0] == ".." or ":" in path


def _with_argument(dockerfile: str, name: str, value: str) -> str:
    """A build argument becomes its ARG's default, so that the Dockerfile says all."""
    written = json.dumps(value, ensure_ascii=False).replace("$", "\\$")
    line = rf"(?m)^[ \t]*(?i:ARG)[ \t]+{re.escape(name)}(=.*)?[ \t\r]*$"
    return re.sub(line, lambda _: f"ARG {name}={written}", dockerfile)
