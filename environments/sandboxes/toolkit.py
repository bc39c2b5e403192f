"""Python, pip and pytest for a task that names no image, and our own scripts for any sandbox."""

import io
import sys
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

from environments.common.files import File, file_of

PACKAGES = ("pip", "pytest", "iniconfig", "packaging", "pluggy", "pygments")

VENV = """
"${PYTHON:-python3}" -m venv --without-pip $([ "$PYTHON" ] || echo --system-site-packages) "$PREFIX"
for site in "$PREFIX"/lib/python*/site-packages; do echo "$TOOLKIT/packages" >"$site/rewardlab.pth"
done
for pair in pip:pip pip3:pip pytest:pytest; do
  printf '#!/bin/sh\\nexec "%s" -m %s "$@"\\n' "$PREFIX/bin/python3" "${pair#*:}" \\
    >"$PREFIX/bin/${pair%:*}"
  chmod +x "$PREFIX/bin/${pair%:*}"
done
"""
"""Makes $PREFIX a virtual environment that sees our packages behind its own."""

COMPILE = """cd "$TOOLKIT/packages"
"$PREFIX/bin/python3" -m compileall -q _pytest pytest pluggy iniconfig pygments/*.py || :
"""


@cache
def version() -> list[str]:
    return [sys.version, VENV, COMPILE, *map(metadata.version, PACKAGES)]


def packages() -> dict[str, File]:
    return {
        str(path): file_of(Path(path.locate()).read_bytes())
        for name in PACKAGES
        for path in metadata.files(name) or []
        if ".." not in path.parts and path.suffix not in (".pyc", ".exe", ".so")
    }


@cache
def javascript(name: str) -> bytes:
    """One of the scripts for Node in inside/."""
    return (Path(__file__).with_name("inside") / f"{name}.js").read_bytes()


@cache
def script(name: str, *imports: str) -> bytes:
    """One of the scripts in inside/, with what it imports, as a zip that Python can run."""
    content, folder = io.BytesIO(), Path(__file__).with_name("inside")
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("__main__.py", f"from _rewardlab.{name} import main\nmain()\n")
        for module in ("__init__", "clock", name, *imports):
            archive.writestr(f"_rewardlab/{module}.py", (folder / f"{module}.py").read_text())
    return content.getvalue()
