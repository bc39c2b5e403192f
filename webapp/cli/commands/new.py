"""`rewardlab new`. It does not load Django."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from shutil import copytree

from environments.common.errors import InputError
from environments.common.text import pluralize
from environments.formats import archives, yaml
from environments.sandboxes import user_cache
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from rewards import frameworks
from rewards.folder import Manifest, write_zip
from rewards.frameworks.base import FrameworkSource
from rewards.suite_folder import SUITE_MANIFEST

ALL_OF_REASONING_GYM = "reasoning-gym:all"


def new(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Name a new folder, or an empty one")
    asked = FrameworkSource(source=arguments.source, count=arguments.count, seed=arguments.seed)
    with user_cache.open_runtime() as runtime:
        if asked.source.lower() == ALL_OF_REASONING_GYM:
            _write_suite(folder, asked, runtime)
            return
        manifest, tasks = frameworks.wrap(asked, runtime, may_read_paths=True)
    _write(folder, manifest, tasks)
    parts = ", ".join(part.name for part in manifest.reward.parts)
    print(f"Wrote {pluralize(len(tasks), 'task')} to {folder}. The reward’s parts are: {parts}.")


def _write_suite(folder: Path, asked: FrameworkSource, runtime: SandboxRuntime) -> None:
    members = []
    for name in frameworks.reasoning_gym_sets(runtime):
        own = asked.model_copy(update={"source": f"reasoning-gym:{name}"})
        try:
            _write(folder / name, *frameworks.wrap(own, runtime))
        except InputError as error:
            print(f"Left out: {error}", file=sys.stderr)
        else:
            members.append({"path": name})
    if not members:
        raise InputError("none of reasoning-gym’s sets could be made")
    suite = {"format": 1, "name": "reasoning-gym", "environments": members}
    (folder / SUITE_MANIFEST).write_text(yaml.dump(suite), "utf-8")
    print(f"Wrote a suite of {pluralize(len(members), 'environment')} to {folder}.")


def _write(folder: Path, manifest: Manifest, tasks: list[Task]) -> None:
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as name:
        scratch = Path(name)
        with (scratch / "export.zip").open("wb") as file:
            write_zip(file, "folder", manifest, tasks)
        archives.extract(scratch / "export.zip", scratch / "unpacked")
        try:
            copytree(scratch / "unpacked" / "folder", folder, dirs_exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error}") from error
