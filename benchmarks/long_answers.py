"""The CPU time that text graders take on long, ordinary answers, and on ten times as much."""

import argparse
import json
import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.samples import grade

LOOSE = [
    {"path": "name", "compare": "similar"},
    {"path": "price", "compare": "number", "tolerance": 0.01},
]
KEYS = {"id": "integer", "name": "string", "price": "number", "city": "string", "tags": "array"}
SCHEMA = {
    "type": "array",
    "uniqueItems": True,
    "items": {"properties": {key: {"type": kind} for key, kind in KEYS.items()}},
}


def cases(count):
    """The name, grader, reply, target and settings of each."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=6)) for _ in range(2000)]

    def records():
        return [
            {
                "id": chance.randrange(10**9),
                "name": " ".join(chance.choices(words, k=3)),
                "price": chance.randrange(10**5) / 100,
                "city": chance.choice(words[:20]),
                "tags": chance.sample(words[:30], 3),
            }
            for _ in range(count)
        ]

    def shuffled(items):
        return json.dumps(chance.sample(items, len(items)))

    data = records()
    target = json.dumps(data)
    near = [{**each, "city": "?", "tags": each["tags"][::-1]} for each in data]
    loose = [{**each, "name": each["name"] + "s", "price": f"${each['price']}"} for each in data]
    yield "json_fields, right", "json_fields", target, target, {}
    yield "json_fields, shuffled", "json_fields", shuffled(data), target, {}
    yield "json_fields, a fault in each record", "json_fields", shuffled(near), target, {}
    yield "json_fields, near values", "json_fields", shuffled(loose), target, {"fields": LOOSE}
    yield "json_fields, other records", "json_fields", shuffled(records()), target, {}
    yield "json_schema, unique items", "json_schema", target, None, {"schema": SCHEMA}

    text = chance.choices(words, k=count * 10)
    edited = [word if chance.random() < 0.9 else "other" for word in text]
    prose, other = " ".join(text), " ".join(edited)
    for method in ("characters", "word order"):
        yield f"similarity, {method}", "similarity", other, prose, {"method": method}
    yield "checklist, 200 items", "checklist", prose, None, {"items": words[:200]}
    step = "So $x_{N} = \\frac{N}{2}$, as **step N** shows [N], and A is not B.\n"
    working = "".join(step.replace("N", str(n)) for n in range(count))
    after = {"extract": {"after": "Answer:"}}
    yield "math, boxed", "math", working + "\\boxed{1/2}", "0.5", {}
    yield "math, no box", "math", prose, "0.5", {}
    yield "number, after a marker", "number", working + "Answer: 7", "7", after
    yield "number, whole reply", "number", prose + " 7", "7", {}
    yield "choice", "choice", working + "The answer is C.", "C", {}
    yield "json_fields, after working", "json_fields", working + '{"a": 1}', '{"a": 1}', {}
    values = ", ".join(map(str, range(count // 4)))
    yield "math, many values", "math", ", ".join(values.split(", ")[::-1]), values, {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=400, help="records, or lines of working")
    size = parser.parse_args().size
    for _, grader, reply, target, settings in cases(30):  # imports are not timed
        grade(grader, reply, target, **settings)
    for count in (size, 10 * size):
        for name, grader, reply, target, settings in cases(count):
            began = time.process_time()
            value = grade(grader, reply, target, **settings).value or 0
            spent = time.process_time() - began
            print(f"{count:>6} {name:<36} {len(reply):>9,} chars {spent:5.2f} s  value {value:.2f}")


if __name__ == "__main__":
    main()
