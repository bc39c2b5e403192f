"""Where the tests run as root, the back-end tests run once more as a user without privileges."""

import os
import subprocess
import sys
from pathlib import Path
from shlex import quote

from tests.samples import ROOT

USER = 54321


def opening_the_way_to(folder):
    """Python may lie in root's home. The mounts are seen by this one process tree alone."""
    if not (closed := [parent for parent in folder.parents if not parent.stat().st_mode & 1]):
        return ""
    inner, outer = quote(str(folder)), quote(str(closed[-1]))
    return (
        f"mount --bind {inner} /mnt; mount -t tmpfs -o mode=755 none {outer}; "
        f"mkdir -p {inner}; mount --move /mnt {inner}; "
    )


def test_conformance_and_limits(runtime):
    here = Path(__file__).parent
    tests = [str(here / f"test_{name}.py") for name in ("conformance", "limits")]
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    command += ["-k", "bubblewrap"]
    if os.geteuid() == 0:
        mounts = "".join(map(opening_the_way_to, [Path(sys.base_prefix).resolve(), ROOT]))
        script = f'set -e; {mounts}exec setpriv --reuid={USER} --regid={USER} --clear-groups "$@"'
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *command]
    variables = {"PATH": os.environ["PATH"], "HOME": "/tmp", "CI": "true"}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout
