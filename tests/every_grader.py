"""Unusual settings for each built-in grader, which the reward editor must keep as they are."""

EVERY_GRADER = [
    {"type": "exact", "also": ["two\nlines", " padded"], "extract": {"after": "\nA:"}},
    {"type": "contains", "whole_words": False, "expected": {"column": "n"}},
    {"type": "imported", "score": "DB", "between": [-1, 2]},
    {"type": "regex", "pattern": " ^a ", "extract": {"regex": {"column": "gone"}}},
    {"type": "number", "tolerance": 1e-7, "extract": {"boxed": True}},
    {"type": "math", "extract": {"tag": "answer"}},
    {"type": "choice", "options": {"column": "words"}, "target_is": "index from 1"},
    {"type": "tags", "tags": ["a", "b"], "allow_outside": False},
    {"type": "json_schema", "schema": {"type": "object", "required": ["é"]}},
    {
        "type": "json_fields",
        "fields": [{"path": "a.b", "compare": "number", "tolerance": 0}],
        "extract": {"json": "$"},
    },
    {"type": "similarity", "method": "word order"},
    {"type": "length", "full_until": {"column": "n"}, "zero_at": 50},
    {
        "type": "checklist",
        "items": [
            {"text": "a"},
            {"text": {"column": "n"}, "weight": 3},
            {"text": "b", "must": "not appear", "weight": 2, "before_tool": "t"},
        ],
    },
    {"type": "command", "run": "true\n", "value": "number", "between": [-1, 5]},
    {"type": "tests", "never_carry": [], "must_fix": {"column": "words"}},
    {
        "type": "cases",
        "function": "a:b",
        "cases": [{"expected": e} for e in ([], "", "7", 0, False, {})] + [{"args": [None]}],
    },
    {"type": "files", "max_lines": 0, "as_penalty": True},
    {"type": "state", "ignore": ["log"]},
    {"type": "tool_use", "order": ["a", "b ^c"]},
    {"type": "pattern", "shows": "command", "text": "git log"},
    {"type": "progress", "grader": {"type": "cases", "cases": {"column": "words"}}},
    {"type": "python", "source": "def grade(task):\n\treturn 1"},
    *(
        {
            "type": "python",
            "source": "from checks import score",
            "file": "grade.py",
            "include": {"checks.py": "score = None\r\n", "a.bin": {"base64": "AAE="}},
            "function": "score",
            "key": key,
        }
        for key in ("strict", "loose")
    ),
    {"type": "calls", "expected": "[]", "credit": "share", "ignore": ["look"]},
    {"type": "env", "key": "win", "between": [-3, 3], "if_unfinished": "failed"},
    {"type": "verifier", "name": "style"},
    {"type": "rubric", "model": "m", "criteria": [{"text": "a", "weight": -2}], "sees_task": False},
    {
        "type": "rubric",
        "model": "m",
        "criteria": [{"text": "a", "met_if": "no", "tags": ["axis:tone", "b"]}],
        "between": [-1, 1],
        "tag": "b",
    },
    {"type": "reward_model", "model": "m", "label": "1", "output": "logit", "between": [-9, 9]},
    {"type": "ranking", "model": "m", "connection": "Gone", "prompt": "One\ntwo", "temperature": 0},
]
