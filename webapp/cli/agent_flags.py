"""The agent that the flags of `rewardlab run` describe."""

import glob
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from environments.agents.spec import AgentSpec
from environments.common import limits
from environments.common.errors import InputError, errors_at
from environments.common.files import File, as_text, file_of, read_folder
from environments.common.text import excerpt, quoted

_BEFORE_SCRIPT = re.compile(
    r"(.*/)?(python[\d.]*|node|deno|bun|bash|sh|ruby|perl|uv|run|env|exec|timeout)|-.*|\w+=.*|\d+",
    re.DOTALL,
)
_NOT_THE_AGENTS = (".git", ".venv", "venv", "node_modules", "__pycache__", ".env", ".env.*")


def own_agent(arguments: Namespace) -> AgentSpec | None:
    """Of `--agent-command`, with each script that the command names."""
    command: str | None = arguments.agent_command
    if command is None:
        if arguments.agent_file or arguments.agent_package or arguments.save_agent:
            raise InputError("--agent-file, --agent-package and --save-agent need --agent-command")
        return None
    if arguments.agent:
        raise InputError("give --agent or --agent-command, not both")
    name, files = arguments.save_agent or excerpt(command, 100), dict[str, File]()
    for path in arguments.agent_file:
        files |= _files_at(path, arguments.folder)
    for word in _programs(command):
        if word not in files and (script := _script_named(word, arguments.folder)):
            is_inside = not (word.startswith(("/", "~")) or ".." in Path(word).parts)
            own_path = Path(word).as_posix() if is_inside else script.name
            files[own_path] = _file(script)
            command = command if is_inside else command.replace(word, own_path)
    given = {"name": name, "command": command, "packages": arguments.agent_package}
    with errors_at("the agent"):
        return AgentSpec.model_validate({**given, "include": files})


def _programs(command: str) -> Iterator[str]:
    """The first word of each command in it, or what an interpreter there is given to run."""
    reader = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    reader.whitespace_split, is_expected = True, True
    with suppress(ValueError):  # such as a here-document with one quote in it
        for word in reader:
            if word in (";", "&&", "||", "|", "&", "("):
                is_expected = True
            elif is_expected and not _BEFORE_SCRIPT.fullmatch(word):
                is_expected = False
                yield word


def _script_named(word: str, folder: Path) -> Path | None:
    """In the current folder, or else in the environment's. A sandbox has the system's own."""
    if word.startswith(("/usr/", "/bin/", "/sbin/")):
        return None
    with suppress(OSError, RuntimeError):  # it is no path
        for path in (Path(word).expanduser(), folder / word):
            if path.is_file() and path.stat().st_size <= limits.ROW_BYTES:
                return path if as_text(path.read_bytes()) is not None else None
    return None


def _files_at(path: Path, environment: Path) -> dict[str, File]:
    """A folder keeps its name, so that it can be imported. “.” gives what is in it."""
    if path.is_file():
        return {path.name: _file(path)}
    if not path.is_dir():
        raise InputError(f"there is no file or folder {quoted(str(path))}")
    with errors_at(str(path)):
        files = read_folder(path, left_out=(*_NOT_THE_AGENTS, *_secrets_in(path, environment)))
    prefix = f"{path.name}/" if path.name not in ("", "..") else ""
    return {prefix + name: file for name, file in files.items()}


def _secrets_in(folder: Path, environment: Path) -> Iterator[str]:
    """Patterns for the folders that hold the tasks' answers and Rewardlab's own keys."""
    folder = folder.resolve()
    for secret, what in ((environment.resolve(), "the environment"), (settings.DATA, "the data")):
        if secret == folder:
            raise InputError(
                f"this is {what} folder, which the model must not read. Name the agent’s own files"
            )
        if secret.is_relative_to(folder):
            yield f"./{glob.escape(secret.relative_to(folder).as_posix())}"


def _file(path: Path) -> File:
    if path.stat().st_size > limits.ROW_BYTES:
        raise InputError(f"{path} is larger than {limits.format_size(limits.ROW_BYTES)}, the limit")
    return file_of(path.read_bytes(), bool(path.stat().st_mode & 0o100))
