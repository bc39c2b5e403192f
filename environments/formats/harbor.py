"""Harbor's task folders. A task that needs what we lack is kept, and set aside with the reason."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from environments.common import jsondata, limits
from environments.common.errors import InputError, explain_error
from environments.common.files import LITTER, File, read_folder, too_large_message
from environments.common.text import excerpt, make_storable
from environments.formats.tables.base import read_lines
from environments.harness import Harness
from environments.sandboxes.backends.build_context import NEEDS_BUILDKIT, needs_buildkit
from environments.tasks import Task

SETTINGS = "task.toml"
HARNESS = Harness(
    tools=["bash", "read_file", "write_file", "edit_file"],
    max_turns=200,
    command_seconds=600,
    on_overflow="drop_old_output",
)
_VARIABLE = re.compile(r"\$\{(\w+)(:-(.*))?\}")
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
    for name in (SETTINGS, "instruction.md", "environment", "tests", "solution"):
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
    lacking = list(_unsupported(folder, config))
    prompt = _CANARY.sub("", _text(folder / "instruction.md"))
    if not prompt.strip() and not lacking:
        raise InputError("it has no instruction.md")
    tests, solution, build = (_files(folder / n) for n in ("tests", "solution", "environment"))
    if sum(len(str(files)) for files in (tests, solution, build)) > 2 * limits.ROW_BYTES:
        raise InputError(too_large_message())
    if "test.sh" not in tests and not lacking:
        raise InputError("it has no tests/test.sh")
    fields = {
        "prompt": prompt if prompt.strip() else "(Its instructions are in its steps.)",
        "tags": [metadata.get(name) for name in ("category", "difficulty")],
        "columns": metadata,
        "sandbox": _sandbox(environment, build, bool(lacking)),
        "max_seconds": agent.get("timeout_sec"),
        "hidden_files": {f"/tests/{path}": file for path, file in tests.items()},
        "verifier": {
            "run": _started("/tests/test.sh"),
            "seconds": verifier.get("timeout_sec", 600),
            "variables": _variables(verifier),
        },
        "set_aside": f"Not supported: {'; '.join(lacking)}." if lacking else "",
    }
    if environment.get("docker_image") and not (folder / "environment/Dockerfile").exists():
        fields["files"] = build  # with nothing to build, they go to the working directory
    if "solve.sh" in solution:
        files = {f"/solution/{path}": file for path, file in solution.items()}
        fields["reference"] = {"files": files, "script": _started("/solution/solve.sh")}
    return fields


def _started(script: str) -> str:
    return f"chmod +x {script} && {script}"


def _sandbox(environment: dict[str, Any], build: dict[str, File], lacks: bool) -> dict[str, Any]:
    dockerfile = build.pop("Dockerfile", "")
    dockerfile = dockerfile if isinstance(dockerfile, str) else dockerfile.text or ""
    if image := environment.get("docker_image"):
        source = {"image": image}
    elif dockerfile or lacks:
        source = {"dockerfile": dockerfile, "build_files": build}
    else:
        raise InputError("it has neither a docker_image nor an environment/Dockerfile")
    is_open = environment.get("allow_internet", True)
    return {
        **source,
        "workdir": environment.get("workdir", ""),
        "setup_seconds": environment.get("build_timeout_sec", 600),
        "variables": _variables(environment),
        "network": environment.get("network_mode", "public" if is_open else "") == "public",
        "writable_system": True,
        "memory_mb": _megabytes(environment, "memory", 2048),
        "disk_mb": _megabytes(environment, "storage", 10_240),
        "processes": 4096,
    }


def _unsupported(folder: Path, config: dict[str, Any]) -> Iterator[str]:
    phases = {n: _table(config, n) for n in ("environment", "agent", "verifier", "solution")}
    environment, verifier = phases["environment"], phases["verifier"]
    modes = {phase["network_mode"] for phase in phases.values() if "network_mode" in phase}
    own_mode = environment.get("network_mode", "public")
    features = {
        "several steps": config.get("steps") or (folder / "steps").is_dir(),
        "docker-compose": any(folder.glob("environment/docker-compose.y*ml")),
        NEEDS_BUILDKIT: not environment.get("docker_image")
        and needs_buildkit(_text(folder / "environment" / "Dockerfile")),
        "MCP servers": environment.get("mcp_servers"),
        "GPUs or TPUs": environment.get("gpus") or environment.get("tpu"),
        "Windows": str(environment.get("os", "")).lower() == "windows",
        "a health check": environment.get("healthcheck"),
        "skills": environment.get("skills_dir"),
        "a network allowlist": "allowlist" in modes,
        "a network that differs by phase": modes - {own_mode, "allowlist"},
        "a separate verifier container": verifier.get("environment_mode") == "separate"
        or verifier.get("environment")
        or (folder / "tests" / "Dockerfile").exists(),
        "a trajectory given before the run": (folder / "trajectory.json").exists(),
        "a user other than the image's": any(
            phase.get("user") not in (None, "root", 0) for phase in phases.values()
        ),
        "variables for the solution": phases["solution"].get("env"),
    }
    yield from (name for name, is_used in features.items() if is_used)
    for phase in (environment, verifier):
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


def _text(path: Path) -> str:
    return make_storable("".join(read_lines(path, limits.ROW_BYTES))) if path.is_file() else ""


def _files(folder: Path) -> dict[str, File]:
    return read_folder(folder) if folder.is_dir() else {}
