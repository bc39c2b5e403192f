"""Rewardlab beside Inspect AI against one stand-in server, and then at a team's size."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.scale import beside, growth, pages
from benchmarks.scale.rig import Rig

SECTIONS = {
    "cost": beside.cost,
    "open": beside.opening,
    "tools": beside.tools,
    "latency": beside.latency,
    "workers": growth.workers,
    "episodes": growth.episodes,
    "memory": growth.memory,
    "pages": pages.measure,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--keep", type=Path, help="a folder, to use its data again next time")
    parser.add_argument("--postgres", metavar="URL", help="one that holds that data already")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without Inspect")
    asked = parser.parse_args()
    if unknown := set(asked.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    with tempfile.TemporaryDirectory() as name:
        folder = (asked.keep or Path(name)).absolute()
        folder.mkdir(exist_ok=True)
        with Rig(folder, asked.repeats, asked.alone, asked.postgres) as rig:
            for section in asked.sections or SECTIONS:
                print(f"\n## {section}", flush=True)
                SECTIONS[section](rig)


main()
