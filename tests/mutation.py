"""Seeded damage to good files: to their bytes, or to one value in their JSON."""

import os
import random

ROUNDS = int(os.environ.get("REWARDLAB_TEST_ROUNDS", "1"))  # times the usual number of tries
ODD = [
    *(None, True, 0, -1, 1.5, 10**30, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "\0", "\ud800", "9" * 5000, "../x", "{{ x", "assistant", "tool"),
    *([], [None], [[]], ["x"], [{}], {}, {"": None}, {"type": "text"}, {"role": 1}),
]


def chances(count, seed=""):
    return (random.Random(f"{seed} {number}") for number in range(count * ROUNDS))


def damaged(content, chance):
    for _ in range(chance.choice((1, 1, 3))):
        start = chance.randrange(len(content) + 1)
        end = start + chance.choice((0, 1, 1, 8, len(content)))
        pieces = (
            b"",
            chance.randbytes(end - start if end < start + 9 else 2),
            content[start:end] * 2,
        )
        content = (
            content[:start] + chance.choice((*pieces, b'"', b"\n", b"\xff" * 4)) + content[end:]
        )
    return content


def trimmed(value):
    """The same shape, with short lists and texts."""
    if isinstance(value, dict):
        return {key: trimmed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [trimmed(each) for each in value[:6]]
    return value[:300] if isinstance(value, str) else value


def changed(value, chance):
    """With one value, at any depth, left out or replaced."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.12:
        return chance.choice(ODD)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.05:
        del copy[key]
    else:
        copy[key] = changed(copy[key], chance)
    return copy
