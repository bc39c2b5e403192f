"""A million tasks through a real server and worker: the import, pages, one edit, and a refusal."""

import argparse
import json
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from environments.common import limits
from tests.installation import Installation
from tests.samples import REWARD, wait_for

MAPPING = {"prompt": "{{ question }}", "target": "{{ answer | after('####') }}"}


@contextmanager
def timed(what):
    started = time.monotonic()
    yield
    print(f"{time.monotonic() - started:7.2f} s  {what}", flush=True)


def rows(count, filler):
    lines = (
        json.dumps({"question": f"{filler}What is {n} plus 1?", "answer": f"#### {n + 1}"})
        for n in range(count)
    )
    return "\n".join(lines).encode()


def bring(site, environment, content):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="tasks.jsonl"\r\n\r\n'
    headers = {
        "Authorization": f"Bearer {site.token}",
        "Content-Type": "multipart/form-data; boundary=edge",
    }
    body = head + content + b"\r\n--edge--\r\n"
    upload = json.loads(site.fetch(f"/api/v1/{environment}tasks/upload/", body, headers)[1])
    path = f"uploads/{upload['id']}/"
    site.api(f"{path}import/", {"tasks": {"mapping": MAPPING}})

    def outcome():
        time.sleep(0.5)
        return site.api(path)["message"]

    print(wait_for(outcome, seconds=3600))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    count = parser.parse_args().tasks
    content, too_many = rows(count, "A shop sells things. " * 8), rows(limits.ROWS + 1, "")
    with tempfile.TemporaryDirectory() as folder, Installation(Path(folder)) as site:
        site.serve()
        made = site.api("environments/", {"name": "Many", "reward": REWARD})
        environment = f"environments/{made['id']}/"
        with timed(f"upload and import {count:,} tasks ({len(content) // limits.MB} MB)"):
            bring(site, environment, content)
        for what, path in {
            "the first page of tasks": "tasks/",
            "search the prompts": "tasks/?search=is+777+plus",
            "count splits, tags and warnings (once for each set of tasks)": "tasks/overview/",
        }.items():
            with timed(what):
                site.api(environment + path)
        with timed("edit one task"):
            site.api(f"{environment}versions/", {"tasks": [{"id": 5, "prompt": "Edited."}]})
        with timed("score one attempt"):
            site.api(f"{environment}score/", {"attempts": [{"task": 7, "completion": "A: 7"}]})
        with timed("upload and refuse a file with one row too many"):
            bring(site, environment, too_many)


if __name__ == "__main__":
    main()
