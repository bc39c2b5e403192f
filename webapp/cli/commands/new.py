"""`rewardlab new`. It does not load Django."""

import tempfile
from argparse import Namespace
from pathlib import Path
from shutil import copytree

from environments.common.errors import InputError
from environments.common.text import pluralize
from environments.formats import archives
from environments.sandboxes import user_cache
from rewards import frameworks
from rewards.folder import write_zip
from rewards.frameworks.base import FrameworkSource


def new(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Name a new folder, or an empty one")
    asked = FrameworkSource(source=arguments.source, count=arguments.count, seed=arguments.seed)
    with user_cache.open_runtime() as runtime:
        manifest, tasks = frameworks.wrap(asked, runtime, may_read_paths=True)
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as name:
        scratch = Path(name)
        with (scratch / "export.zip").open("wb") as file:
            write_zip(file, "folder", manifest, tasks)
        archives.extract(scratch / "export.zip", scratch / "unpacked")
        try:
            copytree(scratch / "unpacked" / "folder", folder, dirs_exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error}") from error
    parts = ", ".join(part.name for part in manifest.reward.parts)
    print(f"Wrote {pluralize(len(tasks), 'task')} to {folder}. The reward’s parts are: {parts}.")
