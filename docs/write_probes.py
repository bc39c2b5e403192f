"""Writes probes.md from the probes' own classes."""

from itertools import groupby
from pathlib import Path

from rewards.audit.probes import all_probes

PAGE = Path(__file__).with_name("probes.md")
START = """# Probes

What an [audit](audit.md) tries: {count} probes, of which it plays those that fit the environment.
This page is written by `docs/write_probes.py`.
"""


def page():
    sections = [START.format(count=len(all_probes()))]
    for family, probes in groupby(all_probes().values(), lambda probe: probe.family):
        rows = "".join(f"| `{each.name}` | {each.must} | {each.about} |\n" for each in probes)
        sections.append(f"## {family}\n\n| probe | must | |\n|---|---|---|\n{rows}")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
