"""Writes graders.md from the graders' configs. A test fails while the two differ."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from rewards.graders import grader_types
from rewards.graders.base import TargetGrader
from rewards.graders.code.base import CleanSandboxGrader
from rewards.graders.judges.base import JudgeGrader

PAGE = Path(__file__).with_name("graders.md")
START = """# Graders

<!-- Written by docs/write_graders.py from the graders' configs. Edit those, then run it. -->

A grader gives a value, from 0 to 1 unless it says otherwise, and an explanation. Those of text read
the final reply, never the reasoning. That is taken out first, closed or not, whether it is in
`<think>` tags or in [another open model's markers](models.md#reasoning-in-the-text). A reply that is
empty, was cut off at a limit, or lacks the answer slot is `failed`. A task whose target is missing
or unreadable is an `error`. [Concepts](concepts.md) says how each counts.

## Shared settings

`extract` says where the answer is; without it a grader sees the whole final reply. If the prompt asks for `####`, `number` and `math` read
what follows that mark on the last line. Only the last
such slot counts. For `number`, `math` and `choice`, a slot with more values than the target is wrong.

| `extract` | the slot |
|---|---|
| `{after: TEXT}` | the rest of that line, or else what stands below it. The marker may be bold, or a heading. |
| `{tag: NAME}` | between `<NAME>` and `</NAME>` |
| `{boxed: true}` | inside `\\boxed{}`, with the boxes that "and", "or" or a comma join to it. A box that the reply denies does not count. A sign, factor or power beside the box is part of the answer, unless the prompt asks for a part of a term, such as a coefficient. |
| `{regex: PATTERN}` | the first group that matched, or else the whole match |
| `{json: PATH}` | a value such as `items[0].name` in the reply's last JSON; `$` is all of it |

`expected` takes the place of the task's target.

A target such as `["NYC", "New York"]` lists accepted answers, and the best match counts. A list of
numbers alone is one answer, as the interval `[1, 2]` is, except for `number` and `choice`. For
`json_fields` a list is always the data to find.

Any setting may be `{column: NAME}`, to take it from the task's row. For a list, the cell holds a
JSON list or an item on each line. An empty cell gives the setting its default.

Denials ("not 42") and scale words are recognised in English and Chinese, and unit names in English.
In a reply, a comma inside a number is read only as a thousands separator.

## Graders that run code

`command`, `tests` and `cases` run in a fresh sandbox. It holds the task's start, the agent's changes
that may be carried over, and the hidden files on top. Nothing that the agent left running gets there.

| it stops | `command` | `tests` | `cases` |
|---|---|---|---|
| exiting with 0 early | no | yes | yes |
| a conftest hook, a runner's settings, or a module named like the runner's | yes | yes | yes |
| edited or skipped tests | if they are hidden | yes | yes |
| a planted result file | yes | yes | yes |
| an object that equals everything | no | no | yes |
| code that reads the hidden tests, or rewrites the runner or its report, as it runs | no | no | yes |
| answers to the visible tests, hard-coded | with hidden ones | with hidden ones | with hidden ones |

`tests` knows Python's test files and hooks. For another language, name what may be carried
over. All three have these settings:

{clean}

## Judges

`rubric` and `ranking` ask a model, as [Judges](judges.md) describes. Both have these settings:

{judge}

## Writing a `python` grader

```python
def grade(trajectory, files):
    credits = {step.number: 0.1 for step in trajectory.steps[:10] if not step.tool_calls}
    return {"credits": credits, "explanation": f"{len(files)} files."}
```

| parameter | holds |
|---|---|
| `task` | Every [field of the task](agents.md#tasks-with-files), such as `id`, `prompt`, `target`, `columns` and `hidden_files`. A column can also be read by its own name. |
| `trajectory` | `reply`, `stop`, `messages` in OpenAI's shape, and `steps`. A step has `number`, `content`, `reasoning`, `user`, `tool_calls` (`name`, and `arguments` as text) and `results` (`content`, `error`, `status`). |
| `files` | The last snapshot: text or bytes by path, without links and `.git`, up to 32 MB. |
| `state` | The tools' last state. |

`task.target` and `task["target"]` both work. Without a `value`, it is the sum of the credits.
"""


def table(model, skip=()):
    lines, nested = ["| setting | default | |", "|---|---|---|"], []
    for name, field in model.model_fields.items():
        if name in skip:
            continue
        notes = [f"{field.title}." if field.title else "", field.description or ""]
        if get_origin(field.annotation) is Literal:
            notes.insert(0, " / ".join(f"`{each}`" for each in get_args(field.annotation)) + ".")
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
        lines.append(f"| `{field.alias or name}` | {default} | {' '.join(filter(None, notes))} |")
        for inner in get_args(field.annotation):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                nested += ["", f"Each of `{name}`:", "", table(inner)]
    return "\n".join(lines + nested)


def page():
    sections = [
        START.replace("{clean}", table(CleanSandboxGrader)).replace("{judge}", table(JudgeGrader))
    ]
    for name, kind in grader_types().items():
        shared = [key for key in TargetGrader.model_fields if key in kind.model_fields]
        takes = f"\n\nIt takes {' and '.join(f'`{key}`' for key in shared)}, and:" if shared else ""
        for base in (base for base in (CleanSandboxGrader, JudgeGrader) if issubclass(kind, base)):
            own = {k: (f.default, f.annotation) for k, f in kind.model_fields.items()}
            shared = [
                k for k, f in base.model_fields.items() if own[k] == (f.default, f.annotation)
            ]
        sections.append(f"## {name}\n\n{inspect.getdoc(kind)}{takes}\n\n{table(kind, shared)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
