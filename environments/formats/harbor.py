"""Harbor's task folders. A task that needs what we lack is kept, and set aside with the reason."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from environments.common import jsondata, limits
from environments.common.errors import InputError, explain_error
from environments.common.files import LITTER, File, plain_files, read_folder, too_large_message
from environments.common.text import excerpt, make_storable
from environments.formats import compose
from environments.formats.compose import ComposeFile
from environments.formats.tables.base import read_lines
from environments.harness import Harness
from environments.sandboxes.backends.build_context import NEEDS_BUILDKIT, needs_buildkit
from environments.sandboxes.services import HealthCheck
from environments.tasks import Task

SETTINGS = "task.toml"
HARNESS = Harness(
    tools=["bash", "read_file", "write_file", "edit_file"],
    max_turns=200,
    command_seconds=600,
    on_overflow="drop_old_output",
)
_VARIABLE = re.compile(r"\$\{(\w+)(:-(.*))?\}")
_IN_HEADER = re.compile(r"\$\{(\w+)(:-([^}]*))?\}")
# Lines that mark a benchmark's files, so that they can be kept out of training data.
_CANARY = re.compile(
    r"(?i)\A(?:[ \t]*+(?:<!--.*canary.*-->|#.*canary.*?)[ \t\r]*+(?:\n|\Z))++(?:[ \t\r]*+\n)*+"
)
_UNITS = {"K": 1 / 1024, "M": 1, "G": 1024}


def task_folders(root: Path) -> list[Path]:
    found = []
    for folder, inner, files in os.walk(root):
        is_task = SETTINGS in files or ("instruction.md" in files and "tests" in inner)
        inner[:] = [] if is_task else sorted(n for n in inner if n[0] != "." and n not in LITTER)
        found += [Path(folder)] if is_task else []
    return found


def read_tasks(root: Path, folders: list[Path]) -> Iterator[Task]:
    """Each is named after its folder, or by its path where names repeat."""
    names_differ = len({folder.name for folder in folders}) == len(folders)
    for folder in folders:
        name = folder.resolve().name if names_differ else folder.relative_to(root).as_posix()
        name = make_storable(name)[-limits.ID_CHARS :]
        try:
            _check_links(root, folder)
            yield Task.model_validate({"id": name, **_fields(folder)})
        except (InputError, ValidationError, OSError) as error:
            cause = getattr(error, "strerror", None) or explain_error(error)
            reason = f"It cannot be read: {make_storable(excerpt(cause, 300))}."
            yield Task(id=name, prompt="(Not imported.)", set_aside=reason)


def _check_links(root: Path, folder: Path) -> None:
    names = [SETTINGS, "instruction.md", "environment", "tests", "solution", "steps"]
    for pattern in ("steps/*", "steps/*/*", "environment/docker-compose.y*ml"):
        names += [path.relative_to(folder).as_posix() for path in folder.glob(pattern)]
    for name in names:
        if not (folder / name).resolve().is_relative_to(root.resolve()):
            raise InputError(f"{name} is a link that leads out of the imported folder")


def _fields(folder: Path) -> dict[str, Any]:
    if not (folder / SETTINGS).is_file():
        raise InputError(f"it has no {SETTINGS}")
    try:
        config = jsondata.clean(tomllib.loads(_text(folder / SETTINGS)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{SETTINGS}: {error}") from error
    environment, agent, verifier, metadata = (
        _table(config, name) for name in ("environment", "agent", "verifier", "metadata")
    )
    tests, solution, build = (_files(folder / n) for n in ("tests", "solution", "environment"))
    steps = _tables(config, "steps")
    stages = [_stage(folder, step, agent, "test.sh" in tests) for step in steps]
    solutions = [_files(folder / "steps" / s["name"] / "solution") or solution for s in stages]
    if (
        sum(len(str(each)) for each in (tests, solution, build, stages, solutions))
        > 2 * limits.ROW_BYTES
    ):
        raise InputError(too_large_message())
    paths = (folder / "environment" / name for name in compose.NAMES)
    path = next(filter(Path.is_file, paths), None)
    composed = ComposeFile(path, dict(build), _variables(environment)) if path else None
    lacking = list(
        dict.fromkeys([*_unsupported(folder, config), *(composed.lacking if composed else [])])
    )
    prompt = stages[0].pop("prompt") if stages else _instruction(folder)
    if not prompt.strip():
        raise InputError("it has no instruction.md")
    if "test.sh" not in tests and not (stages or lacking):
        raise InputError("it has no tests/test.sh")
    fields = {
        "prompt": prompt,
        "tags": [metadata.get(name) for name in ("category", "difficulty")],
        "columns": metadata,
        "sandbox": _sandbox(environment, build, composed, bool(lacking)),
        "max_seconds": None if stages else agent.get("timeout_sec"),
        "hidden_files": _placed("/tests", tests),
        "verifier": {
            "run": _started("/tests/test.sh"),
            "seconds": verifier.get("timeout_sec", 600),
            "variables": _variables(verifier),
            "stage_rewards": config.get("multi_step_reward_strategy", "mean") if stages else "mean",
        },
        "stages": stages,
        "services": composed.services if composed else [],
        "mcp_servers": [_mcp_server(each) for each in _tables(environment, "mcp_servers")],
        "healthcheck": _both(composed.healthcheck if composed else None, _healthcheck(environment)),
        "reference": _reference(solutions) if stages else _solution(solution),
        "set_aside": f"Not supported: {'; '.join(lacking)}." if lacking else "",
    }
    has_recipe = composed or (folder / "environment/Dockerfile").exists()
    if environment.get("docker_image") and not has_recipe:
        fields["files"] = build  # with nothing to build, they go to the working directory
    return fields


def _instruction(folder: Path) -> str:
    return _CANARY.sub("", _text(folder / "instruction.md"))


def _stage(
    folder: Path, step: dict[str, Any], agent: dict[str, Any], has_test: bool
) -> dict[str, Any]:
    """One of Harbor's steps. `has_test` says whether the task has a test.sh for all of them."""
    name = step.get("name")
    if not isinstance(name, str) or name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise InputError(f"{SETTINGS}: each step needs a name, which is that of its folder")
    own, verifier = folder / "steps" / name, _table(step, "verifier")
    prompt, tests, files = _instruction(own), _files(own / "tests"), _files(own / "workdir")
    if not prompt.strip():
        raise InputError(f"it has no steps/{name}/instruction.md")
    if not (has_test or "test.sh" in tests):
        raise InputError(f"it has neither steps/{name}/tests/test.sh nor tests/test.sh")
    return {
        "name": name,
        "prompt": prompt,
        "files": files,
        "setup": 'bash "$PWD/setup.sh"' if "setup.sh" in files else "",
        "healthcheck": _healthcheck(step),
        "max_seconds": _table(step, "agent").get("timeout_sec", agent.get("timeout_sec")),
        "hidden_files": _placed("/tests", tests),
        "test_seconds": verifier.get("timeout_sec"),
        "test_variables": _variables(verifier),
        "min_reward": step.get("min_reward", {}),
    }


def _solution(files: dict[str, File]) -> dict[str, Any] | None:
    if "solve.sh" not in files:
        return None
    return {"files": _placed("/solution", files), "script": _started("/solution/solve.sh")}


def _reference(solutions: list[dict[str, File]]) -> dict[str, Any] | None:
    """Each step's solution in turn, with the reply that ends the step."""
    calls: list[dict[str, Any]] = []
    for solution in map(_solution, solutions):
        if solution is None:
            return None
        calls += [
            {"tool": "put_files", "arguments": {"files": plain_files(solution["files"])}},
            {"tool": "bash", "arguments": {"command": solution["script"]}},
            {"say": "Done."},
        ]
    return {"calls": calls[:-1], "completion": "Done."}


def _placed(folder: str, files: dict[str, File]) -> dict[str, File]:
    return {f"{folder}/{path}": file for path, file in files.items()}


def _healthcheck(holder: dict[str, Any]) -> dict[str, Any] | None:
    if not (check := _table(holder, "healthcheck")):
        return None
    return {
        "run": check.get("command", ""),
        "seconds": check.get("timeout_sec", 30),
        "retries": check.get("retries", 3) or 1,
        "interval": check.get("interval_sec", 5),
        "start_period": check.get("start_period_sec", 0),
    }


def _both(first: dict[str, Any] | None, second: dict[str, Any] | None) -> HealthCheck | None:
    """One health check that passes when both do, and waits as long as the two together."""
    checks = [HealthCheck.model_validate(each) for each in (first, second) if each]
    if len(checks) < 2:
        return next(iter(checks), None)
    return HealthCheck(
        run=" && ".join(f"(\n{check.script}\n)" for check in checks),
        seconds=sum(check.seconds for check in checks),
        start_period=sum(check.patience for check in checks),
        retries=1,
    )


def _mcp_server(server: dict[str, Any]) -> dict[str, Any]:
    transport = server.get("transport", "sse")
    if transport == "stdio":
        arguments = server.get("args", [])
        if not (server.get("command") and isinstance(arguments, list)):
            raise InputError(f"{SETTINGS}: a stdio server needs a command, and its args in a list")
        command = shlex.join(map(str, [server["command"], *arguments]))
        return {"name": server.get("name"), "command": command}
    headers = _table(server, "headers")
    return {
        "name": server.get("name"),
        "url": server.get("url", ""),
        "transport": "streamable-http" if transport == "http" else transport,
        "headers": {
            k: _IN_HEADER.sub(lambda found: found[3] or "", str(v)) for k, v in headers.items()
        },
    }


def _started(script: str) -> str:
    return f"chmod +x {script} && {script}"


def _sandbox(
    environment: dict[str, Any], build: dict[str, File], composed: ComposeFile | None, lacks: bool
) -> dict[str, Any]:
    main = composed.sandbox if composed else {}
    dockerfile = build.pop("Dockerfile", "")
    dockerfile = dockerfile if isinstance(dockerfile, str) else dockerfile.text or ""
    if image := environment.get("docker_image") or main.get("image"):
        source = {"image": image}
    elif "dockerfile" in main:
        source = {name: main[name] for name in ("dockerfile", "build_files")}
    elif dockerfile or lacks:
        source = {"dockerfile": dockerfile, "build_files": build}
    else:
        raise InputError("it has neither a docker_image nor an environment/Dockerfile")
    is_open = environment.get("allow_internet", True)
    is_public = environment.get("network_mode", "public" if is_open else "") == "public"
    return {
        **source,
        "workdir": environment.get("workdir") or main.get("workdir", ""),
        "service": main.get("service", ""),
        "setup_seconds": environment.get("build_timeout_sec", 600),
        "variables": main.get("variables", {}) | _variables(environment),
        "network": is_public and not (composed and composed.is_offline),
        "writable_system": True,
        "memory_mb": _megabytes(environment, "memory", 2048),
        "disk_mb": _megabytes(environment, "storage", 10_240),
        "processes": 4096,
    }


def _unsupported(folder: Path, config: dict[str, Any]) -> Iterator[str]:
    phases = {n: _table(config, n) for n in ("environment", "agent", "verifier", "solution")}
    steps = _tables(config, "steps")
    for number, step in enumerate(steps):
        phases |= {f"{name} {number}": _table(step, name) for name in ("agent", "verifier")}
    environment = phases["environment"]
    verifiers = [phase for name, phase in phases.items() if name.startswith("verifier")]
    places = [folder, *(folder / "steps" / step["name"] for step in steps)]
    modes = {phase["network_mode"] for phase in phases.values() if "network_mode" in phase}
    own_mode = environment.get("network_mode", "public")
    features = {
        NEEDS_BUILDKIT: not environment.get("docker_image")
        and needs_buildkit(_text(folder / "environment" / "Dockerfile")),
        "GPUs or TPUs": environment.get("gpus") or environment.get("tpu"),
        "Windows": str(environment.get("os", "")).lower() == "windows",
        "skills": environment.get("skills_dir"),
        "a network allowlist": "allowlist" in modes,
        "a network that differs by phase": modes - {own_mode, "allowlist"},
        "a separate verifier container": any(
            each.get("environment_mode") == "separate" or each.get("environment")
            for each in verifiers
        )
        or any((place / "tests" / "Dockerfile").exists() for place in places),
        "a trajectory given before the run": any(
            (place / "trajectory.json").exists() for place in places
        ),
        "a user other than the image's": any(
            phase.get("user") not in (None, "root", 0) for phase in phases.values()
        ),
        "variables for the solution": phases["solution"].get("env"),
    }
    yield from (name for name, is_used in features.items() if is_used)
    for server in _tables(environment, "mcp_servers"):
        for value in _table(server, "headers").values():
            names = (name for name, default, _ in _IN_HEADER.findall(str(value)) if not default)
            yield from (f"the host's variable {name}" for name in names)
    for phase in (environment, *verifiers):
        for value in _table(phase, "env").values():
            found = _VARIABLE.fullmatch(str(value))
            if found and not found[2]:
                yield f"the host's variable {found[1]}"


def _variables(phase: dict[str, Any]) -> dict[str, str]:
    """No variable of the host reaches a sandbox, so ${NAME:-default} is its default."""
    variables = {}
    for name, value in _table(phase, "env").items():
        if found := _VARIABLE.fullmatch(str(value)):
            variables[name] = found[3] or ""
        else:
            variables[name] = str(value)
    return variables


def _megabytes(environment: dict[str, Any], name: str, default: int) -> Any:
    written = environment.get(name)
    if written is None:
        return environment.get(f"{name}_mb", default)
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG])I?B?", str(written).strip().upper())):
        raise InputError(f'{SETTINGS}: {name} should be a size such as "2G"')
    return round(float(found[1]) * _UNITS[found[2]])


def _table(config: dict[str, Any], name: str) -> dict[str, Any]:
    found = config.get(name, {})
    if not isinstance(found, dict):
        raise InputError(f"{SETTINGS}: {name} should be a table")
    return found


def _tables(config: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = config.get(name, [])
    if not (isinstance(found, list) and all(isinstance(each, dict) for each in found)):
        raise InputError(f"{SETTINGS}: {name} should be a list of tables")
    return found


def _text(path: Path) -> str:
    return make_storable("".join(read_lines(path, limits.ROW_BYTES))) if path.is_file() else ""


def _files(folder: Path) -> dict[str, File]:
    return read_folder(folder) if folder.is_dir() else {}
