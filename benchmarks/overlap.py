"""Finding scripted copies of GSM8K's questions among 100,000 tasks, against `rewardlab up`.

Half of the questions are the uploaded benchmark. The other tasks are meant to be hard to tell from
it: the other half, and word problems that are spliced from that half's sentences.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation
from tests.samples import manifest, read_jsonl, wait_for, write_files

NAMES = "Aiko Bruno Chidi Dana Emre Farah Goran Hana Ivo Jun Kofi Lena".split()  # noqa: SIM905
SYNONYMS = dict(
    pair.split(":")
    for pair in """buys:purchases bought:purchased sells:trades sold:traded cost:run costs:runs
    total:altogether each:every every:each makes:produces made:produced gets:receives got:received
    has:owns had:owned wants:wishes needs:requires left:remaining more:extra money:cash
    spend:use spends:uses spent:used takes:needs friends:pals kids:children children:kids
    store:shop house:home big:large small:little students:pupils people:persons number:count
    gives:hands gave:handed eats:consumes ate:consumed pay:owe earns:makes starts:begins
    per:each less:fewer first:initial also:additionally now:currently""".split()  # noqa: SIM905
)
OPENINGS = ["Solve this problem.", "Here is a puzzle:", "Consider the following situation.", ""]


def sentences(text):
    return re.split(r"(?<=[.?!])\s+", text.strip())


def renumbered(text, chance):
    return re.sub(r"\d+", lambda found: str(int(found[0]) + chance.randint(1, 9)), text)


def reworded(text, chance, dropped=0.0):
    """Other numbers, names and words, and the statements in another order."""
    *told, asked = sentences(renumbered(text, chance))
    chance.shuffle(told)
    text = " ".join([*told, asked])
    inside = set(re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", text))
    swaps = SYNONYMS | {name: chance.choice(NAMES) for name in sorted(inside)}
    text = re.sub(r"[A-Za-z]+", lambda found: swaps.get(found[0], found[0]), text)
    words = [word for word in text.split() if chance.random() >= dropped]
    return " ".join([chance.choice(OPENINGS), *words]).strip()


WAYS = {
    "renumbered": renumbered,
    "reworded": reworded,
    "reworded, and a fifth of the words dropped": lambda text, chance: reworded(text, chance, 0.2),
}


def make_tasks(questions, count):
    chance = random.Random(0)
    benchmark, others = questions[::2], questions[1::2]
    pool = [sentence for question in others for sentence in sentences(question)]
    tasks = [
        {"id": f"{way} {row}", "prompt": copy(question, chance)}
        for way, copy in WAYS.items()
        for row, question in enumerate(benchmark, 1)
    ]
    tasks += [{"id": f"other {n}", "prompt": question} for n, question in enumerate(others)]
    for n in range(count - len(tasks)):
        spliced = " ".join(chance.sample(pool, chance.randint(2, 5)))
        tasks.append({"id": f"spliced {n}", "prompt": renumbered(spliced, chance)})
    chance.shuffle(tasks)
    return benchmark, tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="GSM8K's test.jsonl")
    parser.add_argument("--tasks", type=int, default=100_000)
    asked = parser.parse_args()
    questions = [row["question"] for row in read_jsonl(asked.questions)]
    benchmark, tasks = make_tasks(questions, asked.tasks)
    with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
        files = {"environment.yaml": manifest(), "tasks.jsonl": tasks}
        site.serve()
        folder = write_files(site.folder / "tasks", files)
        done = site.call("push", folder, "--url", site.url, REWARDLAB_TOKEN=site.token)
        assert done.returncode == 0, done.stderr
        site.api("suites/", {"name": "All", "environments": [{"environment": 1}]})
        lines = "\n".join(json.dumps({"question": question}) for question in benchmark)
        start = time.monotonic()
        site.upload("suites/1/overlap/benchmark/", "benchmark.jsonl", lines.encode())
        wait_for(lambda: time.sleep(0.5) or site.api("suites/1/overlap/")["task_count"], 900)
        seconds = time.monotonic() - start
        pairs = site.sql("SELECT task_key, other_key FROM suites_overlappair")
    right = Counter(way for key, row in pairs for way in WAYS if key == f"{way} {row}")
    for way in WAYS:
        print(f"{way}: {right[way]} of {len(benchmark)} found")
    others = Counter(key.split()[0] for key, _ in pairs if key.startswith(("other", "spliced")))
    print(f"False alarms among {len(tasks) - len(WAYS) * len(benchmark):,}: {dict(others)}")
    print(f"Copies paired with another row: {len(pairs) - right.total() - others.total()}")
    print(f"From the upload to the result: {seconds:.0f} s")


if __name__ == "__main__":
    main()
