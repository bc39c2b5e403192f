"""For each framework, the harness and the reward that run it."""

import re
import tomllib
from pathlib import Path

from environments.common.errors import InputError
from environments.common.files import plain_files
from environments.common.text import quoted
from environments.formats import code_files
from environments.sandboxes.runtime import SandboxSession
from environments.tools.mcp import is_plain_address
from rewards.frameworks.base import FrameworkSource, Settings, WrappedEnvironment, adapter, call

REASONING_GYM = "reasoning-gym==0.1.25"
TEXTARENA = "textarena==0.7.4"
NUMPY = "numpy==2.2.6"  # Sokoban imports it, though TextArena does not ask for it
VERIFIERS = "verifiers==0.4.0"
OPENENV = "openenv==0.10.0"

_NLTK_DATA = """\
python - <<'END'
import nltk, sys
if not nltk.download(["words", "averaged_perceptron_tagger_eng"], quiet=True):
    sys.exit("This game needs NLTK's word lists, and they could not be downloaded.")
END
"""
_PACKAGE = re.compile(r"([A-Za-z0-9][\w.-]*)(==[\w.]+)?")
_OTHERS = "other rewards"  # as the adapter calls them


def reasoning_gym(session: SandboxSession, asked: FrameworkSource) -> WrappedEnvironment:
    name = asked.name.lower().replace("-", "_")
    code = adapter("reasoning_gym_grader", "grade.py", {"name": name}, packages=[REASONING_GYM])
    found = call(session, code, "describe", count=asked.count, seed=asked.seed)
    grader = {"type": "python", **code}
    parts = [{"name": "score", "grader": grader}]
    return WrappedEnvironment(name, {"system": found["system"]}, parts, found["tasks"])


def reasoning_gym_sets(session: SandboxSession) -> list[str]:
    code = adapter(
        "reasoning_gym_grader", "grade.py", {"name": "chain_sum"}, packages=[REASONING_GYM]
    )
    return list(call(session, code, "list_sets"))


def textarena(session: SandboxSession, asked: FrameworkSource) -> WrappedEnvironment:
    code = adapter("textarena_game", "game.py", {"id": asked.name}, packages=[TEXTARENA, NUMPY])
    if call(session, code, "needs_nltk_data"):
        code["setup"] = _NLTK_DATA
    found = call(session, code, "describe", count=asked.count, seed=asked.seed)
    harness = {"env": {**code, "class": "Game"}, "max_turns": 1000}  # each game has its own limit
    parts = [{"name": "game", "grader": {"type": "env"}}]
    return WrappedEnvironment(asked.name, harness, parts, found["tasks"])


def openenv(session: SandboxSession, asked: FrameworkSource) -> WrappedEnvironment:
    url = re.sub("^ws", "http", asked.name.rstrip("/").removesuffix("/ws"))
    if not is_plain_address(url):
        raise InputError("give the server’s http(s) address, without a password")

    def code(settings: Settings) -> Settings:
        return adapter(
            "openenv_session", "session.py", {"url": url, **settings}, packages=[OPENENV]
        )

    found = call(session, code({}), "describe", True, count=asked.count, seed=asked.seed)
    env = {**code(found["settings"]), "class": "Session", "network": True}
    harness = {"env": {**env, "max_concurrent": found["sessions"]}}
    parts = [{"name": "reward", "grader": {"type": "env"}}]
    return WrappedEnvironment(url.partition("//")[2], harness, parts, found["tasks"])


def verifiers(
    session: SandboxSession, asked: FrameworkSource, may_read_paths: bool
) -> WrappedEnvironment:
    if may_read_paths and Path(asked.name).expanduser().exists():
        name, needs = _local_taskset(Path(asked.name).expanduser().resolve())
    elif named := _PACKAGE.fullmatch(asked.name):
        name, needs = named[1], {"packages": [VERIFIERS, asked.name]}
    elif may_read_paths:
        raise InputError(f"{quoted(asked.name)} is neither a path nor the name of a package")
    else:
        raise InputError("give a package’s name. For a folder, use rewardlab new, and import that")

    def code(settings: Settings) -> Settings:
        return adapter("verifiers_taskset", "taskset_runner.py", {"id": name, **settings}, **needs)

    found = call(session, code({}), "describe", True, count=asked.count, seed=asked.seed)
    if "include" not in needs:
        needs["packages"] = [VERIFIERS, *(found["pins"] or [asked.name])]
    ready = code(found["settings"])
    if found["is_one_reply"]:
        harness, grader = {}, {"type": "python", **ready, "function": "score_reply"}
    else:
        harness, grader = {"env": {**ready, "class": "Episode"}}, {"type": "env"}
    weights = found["settings"]["rewards"] | ({_OTHERS: 1} if found["has_others"] else {})
    parts = [
        {"name": key[:60], "weight": weight, "grader": {**grader, "key": key}}
        for key, weight in weights.items()
    ]
    metrics = (key for key in found["metrics"] if key not in weights)
    parts += [{"name": k[:60], "role": "metric", "grader": {**grader, "key": k}} for k in metrics]
    return WrappedEnvironment(name, harness, parts, found["tasks"])


def _local_taskset(path: Path) -> tuple[str, Settings]:
    """A project is installed. A bare module or package is imported from beside the adapter."""
    files = plain_files(code_files.read_files(path.parent, [path.name]))
    needs: Settings = {"packages": [VERIFIERS], "include": files}
    project = path / "pyproject.toml"
    if not project.is_file():
        return path.name.removesuffix(".py"), needs
    try:
        name = tomllib.loads(project.read_text("utf-8"))["project"]["name"]
    except (ValueError, LookupError) as error:
        raise InputError(f"{path.name}/pyproject.toml names no project ({error})") from error
    needs["include"] = {f"project{each.removeprefix(path.name)}": f for each, f in files.items()}
    return name, {**needs, "setup": f"pip install --quiet ./project {VERIFIERS}"}
