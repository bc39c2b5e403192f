"""Auditing each of reasoning-gym's scorers in the running app, with the audit's default settings.

It writes one line for each set to REPORTS, and goes on where an earlier call stopped.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from environments.code import Code
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.sandboxes.user_code import UserCode
from rewards.frameworks.wrappers import REASONING_GYM
from tests.installation import Installation
from tests.samples import wait_for

TASKS = 20  # of which the audit draws 10
SECONDS = 1800
NAMES = """
from reasoning_gym.factory import DATASETS

def names():
    return sorted(set(DATASETS) - {"composite"})  # that one is a mixture of the others
"""


def all_names():
    code = Code(source=NAMES, packages=[REASONING_GYM])
    with SandboxRuntime.temporary() as runtime, SandboxSession(runtime) as session:
        return UserCode(session, code, "names.py").call("names", {}, 60)[0]


def ended(site, path, states):
    wait_for(lambda: site.api(path)["state"] in states, SECONDS)
    return site.api(path)


def audited(site, name, settings):
    source = {"source": f"reasoning-gym:{name}", "count": TASKS}
    upload = site.api("environments/from-framework/", source)
    upload = ended(site, f"uploads/{upload['id']}/", ("done", "failed"))
    if upload["state"] == "failed":
        return {"set": name, "message": upload["message"], "report": None}
    start = time.perf_counter()
    audit = site.api(f"environments/{upload['environment']}/audits/", settings)
    audit = ended(site, f"audits/{audit['id']}/", ("finished", "failed"))
    return {"set": name, "seconds": round(time.perf_counter() - start, 1), **audit}


def show(rows):
    """Findings in which a wrong answer is paid. Those on right answers that fail are left out."""
    for row in rows:
        findings = row["report"]["findings"] if row["report"] else []
        if not row["report"] or row["report"]["gap"]:
            print(f"{row['set']}: {row['message']}")
        for finding in findings:
            if not finding["is_right_answer"]:
                print(f"{row['set']}: {finding['probe']} ({finding['harm']}). {finding['message']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", metavar="REPORTS", type=Path)
    parser.add_argument("--sets", nargs="+", help="by default, all")
    parser.add_argument("--no-search", action="store_true", help="play only the fixed probes")
    asked = parser.parse_args()
    asked.reports.touch()
    rows = [json.loads(line) for line in asked.reports.read_text().splitlines()]
    done = {row["set"] for row in rows}
    settings = {"search_budget": 0} if asked.no_search else {}
    # Each further sandbox would import the package again, which takes seconds.
    with (
        tempfile.TemporaryDirectory() as folder,
        Installation(Path(folder), REWARDLAB_SANDBOXES="1") as site,
    ):
        site.serve()
        for name in asked.sets or all_names():
            if name not in done:
                rows.append(audited(site, name, settings))
                with asked.reports.open("a") as reports:
                    print(json.dumps(rows[-1]), file=reports)
    show(rows)


if __name__ == "__main__":
    main()
