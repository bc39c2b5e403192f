"""The folder that holds the database, uploads, the broker's messages and the secret key."""

import os
import secrets
from pathlib import Path

import platformdirs
from filelock import FileLock


def prepare() -> Path:
    named = os.environ.get("REWARDLAB_DATA") or platformdirs.user_data_dir("rewardlab")
    folder = Path(named).expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("broker", "uploads", "worker"):
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    return folder


def folder_from_variable(variable: str) -> Path | None:
    """The folder that it names. It is rewritten, since a worker starts in another directory."""
    if not (named := os.environ.get(variable)):
        return None
    folder = Path(named).expanduser().resolve()
    os.environ[variable] = str(folder)
    return folder


def lock(folder: Path) -> FileLock:
    """Held while setting up, since several commands may start on a new folder at once."""
    return FileLock(folder / "setup.lock")


def secret_key(folder: Path) -> str:
    path = folder / "secret-key"
    if not path.exists():
        with lock(folder):
            if not path.exists():
                draft = path.with_suffix(".new")
                draft.touch(mode=0o600)
                draft.write_text(secrets.token_urlsafe(50))
                draft.rename(path)
    return path.read_text().strip()
