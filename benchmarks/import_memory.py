"""How much more memory `rewardlab import` needs for a file ten times the size, in each format.

To add a format, add a function to `FORMATS`. It gives the lines of rollout number `n`.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import spans
from tests.installation import Installation

STEPS = 10
WORDS = [f"word{n}" for n in range(5000)]
LOTS = random.Random(0)


def text(words=300):
    return " ".join(LOTS.choices(WORDS, k=words))


def items(n, steps=STEPS):
    """Of the Responses API."""
    for step in range(steps):
        id_ = f"call_{n}_{step}"
        yield {"type": "function_call", "call_id": id_, "name": "shell", "arguments": "{}"}
        yield {"type": "function_call_output", "call_id": id_, "output": text()}


def nemo_gym(n):
    request, response = {"input": text(30)}, {"id": str(n), "output": list(items(n))}
    yield {"responses_create_params": request, "response": response, "reward": n % 2}


def claude_code(n, session=None):
    """It logs each tool's output twice."""
    turns = [("user", text(30), None)]
    for step in range(STEPS):
        id_, output = f"call_{n}_{step}", text()
        call = {"type": "tool_use", "id": id_, "name": "Bash", "input": {}}
        result = {"type": "tool_result", "tool_use_id": id_, "content": output}
        turns += [("assistant", [call], None), ("user", [result], {"stdout": output})]
    for place, (role, content, shown) in enumerate(turns):
        marks = {"uuid": f"{n}-{place}", "parentUuid": f"{n}-{place - 1}" if place else None}
        message = {"id": marks["uuid"], "role": role, "content": content}
        line = {"type": role, "message": message, "toolUseResult": shown}
        yield {**line, **marks, "sessionId": session or str(n)}


def codex(n):
    yield {"type": "session_meta", "payload": {"id": str(n)}}
    for item in ({"type": "message", "role": "user", "content": text(30)}, *items(n)):
        yield {"type": "response_item", "payload": item}


def openhands_events(n):
    yield {"id": 0, "source": "user", "action": "message", "args": {"content": text(30)}}
    for id_ in range(1, 2 * STEPS, 2):
        metadata = {"function_name": "execute_bash", "tool_call_id": f"call_{n}_{id_}"}
        yield {"id": id_, "action": "run", "args": {}, "tool_call_metadata": metadata}
        yield {"id": id_ + 1, "cause": id_, "observation": "run", "content": text(), "extras": {}}


def openhands(n):
    yield {"instance_id": f"task-{n}", "test_result": {}, "history": list(openhands_events(n))}


def sharegpt(n):
    turns = [("human", text(30))]
    for _ in range(STEPS):
        turns += [("function_call", '{"name": "shell", "arguments": {}}'), ("observation", text())]
    yield {"conversations": [{"from": role, "value": value} for role, value in turns]}


def sharegpt_pairs(n):
    replies = {side: {"from": "gpt", "value": text()} for side in ("chosen", "rejected")}
    yield {"conversations": [{"from": "human", "value": text(30)}], **replies}


def request_log(n):
    history = [{"role": "user", "content": text(30)}, *items(n)]
    for place in range(1, len(history), 2):
        response = {"id": f"{n}-{place}", "object": "response", "output": [history[place]]}
        yield {"request": {"model": "m", "input": history[:place]}, "response": response}


def otlp(n):
    """As the Collector writes them. Each call's span repeats the history."""
    history = [spans.user(text(30))]
    for step in range(STEPS):
        reply = spans.calls("shell", id_ := f"call_{n}_{step}")
        yield spans.export([spans.chat(n + 1, step + 1, step, history, reply)])
        history += [reply, spans.returns(text(), id_)]


def verl(n):
    """A group of 8, and 64 groups to a step."""
    shared = {"input": f"user\n{text(30)}\nassistant\n", "gts": "1", "step": n // 64 + 1}
    for _ in range(8):
        yield {**shared, "output": text(100), "score": float(LOTS.randrange(2))}


def trl(n):
    rows = list(verl(n))
    scores = [row["score"] for row in rows]
    mean, scale = statistics.mean(scores), statistics.stdev(scores) + 1e-4
    for row in rows:
        texts = {"step": row["step"], "prompt": row["input"], "completion": row["output"]}
        yield {**texts, "accuracy": row["score"], "advantage": (row["score"] - mean) / scale}


def as_parquet_files(path):
    """A folder with a file for each step, as TRL writes it."""
    import pyarrow.parquet

    (folder := path.with_suffix(".completions")).mkdir()
    with path.open() as file:
        for step, rows in itertools.groupby(map(json.loads, file), lambda row: row["step"]):
            table = pyarrow.Table.from_pylist(list(rows))
            pyarrow.parquet.write_table(table, folder / f"completions_{step:05d}.parquet")
    return folder


FORMATS = {
    "nemo-gym": nemo_gym,
    "claude-code": claude_code,
    "claude-code-one-session": lambda n: claude_code(n, "one"),
    "codex": codex,
    "openhands": openhands,
    "openhands-events": openhands_events,
    "sharegpt": sharegpt,
    "sharegpt-pairs": sharegpt_pairs,
    "request-log": request_log,
    "otlp": otlp,
    "verl": verl,
    "trl": trl,
}


def write(path, lines_of, megabytes):
    with path.open("w") as file:
        n = 0
        while file.tell() < megabytes * 2**20:
            file.writelines(json.dumps(line) + "\n" for line in lines_of(n))
            n += 1


def measure(site, path):
    """The import's seconds, and its peak memory in MB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(site.start("import", path).pid, 0)
    assert status == 0, site.log.read_text()
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"of {', '.join(FORMATS)}; by default, all")
    parser.add_argument("--megabytes", type=float, default=5, help="of the smaller file")
    options = parser.parse_args()
    for name in options.formats or FORMATS:
        with tempfile.TemporaryDirectory() as folder, Installation(Path(folder)) as site:
            assert site.token
            peaks = []
            for megabytes in (options.megabytes, 10 * options.megabytes):
                write(path := site.folder / f"{megabytes}.jsonl", FORMATS[name], megabytes)
                seconds, peak = measure(site, as_parquet_files(path) if name == "trl" else path)
                peaks.append(peak)
            small, large = peaks
            print(f"{name}: {small:.0f} MB, then {large:.0f} MB in {seconds:.0f} s")


if __name__ == "__main__":
    main()
