"""Starts the `rewardlab` command, or the engine of `load`, in a project with modules like ours."""

import sys
from importlib import import_module
from pathlib import Path

ENGINE = "--engine"
_OURS = ("environments", "rewardlab", "rewards", "webapp")


def main() -> None:
    _put_ours_first()
    import_module("webapp.cli.engine" if sys.argv[1:] == [ENGINE] else "webapp.cli").main()


def _put_ours_first() -> None:
    """Folders that hold another `rewards` or `environments` go to the end of the import path."""
    home = Path(__file__).resolve().parent.parent

    def hides_ours(entry: str) -> bool:
        folder = Path(entry).resolve()
        found = (folder / f"{name}{ending}" for name in _OURS for ending in (".py", "/__init__.py"))
        return folder != home and any(path.exists() for path in found)

    if not any(Path(entry).resolve() == home for entry in sys.path):
        sys.path.append(str(home))
    sys.path.sort(key=hides_ours)


if __name__ == "__main__":
    main()
