"""Rows in the layouts that trainers and benchmarks use, read as tasks with no template."""

import re
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from environments.common import images, jsondata, limits
from environments.common.columns import parse_list
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.formats.messages import prompts
from environments.formats.messages.normalize import Message, first_of, standard_message
from environments.formats.tool_schemas import are_tools
from environments.tasks import split_named

Row = dict[str, Any]

PROMPT_COLUMNS = (
    *("prompt", "question", "problem", "problem_statement", "input", "instruction", "query"),
    *("text", "question_text", "stem", "ctx", "goal", "sentence", "messages", "conversations"),
)
"""The names that a column of prompts usually has, the likeliest first."""
_CONVERSATION_COLUMNS = ("prompt", "messages", "conversations", "conversation", "question", "input")
_TOOL_COLUMNS = ("tools", "functions", "function")
_TARGET_COLUMNS = ("target", "ground_truth", "answer", "solution")
_VERL_OBJECTS = ("reward_model", "extra_info")
_BEGINS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["']role["']\s*:""")
_IMAGE_COLUMNS = ("images", "image")
_IMAGE_MARK = "<image>"  # verl's


def conversation_in(cell: Any) -> list[Message] | None:
    """A template gives a list as JSON text, and pandas writes one into a CSV file as Python."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[{", "[[", "[\n", "[ ")):
        if not jsondata.is_valid(cell):
            cell = cell.replace("}\n {", "}, {")  # NumPy leaves out the commas
        try:
            cell = parse_list(cell) or jsondata.parse_or(cell, None)
        except InputError:
            return None
    return prompts.as_conversation(cell)


def is_dataset_row(row: Row) -> bool:
    """Whether the row has a conversation, in a layout that `with_task_fields` knows."""
    return _conversation_column(_unwrapped(row)) is not None


def with_task_fields(row: Row) -> Row:
    """The row, with what it holds under the names of a task's fields."""
    row = _unwrapped(row)
    if "columns" in row:  # an export has its fields in place
        return row
    if _verl_fields(row):
        row = row | {name: data for name in _VERL_OBJECTS if (data := _as_object(row.get(name)))}
    name = _conversation_column(row)
    if name is None:
        if _BEGINS_MESSAGES.match(jsondata.as_text(row.get("prompt"))):
            raise InputError("the prompt begins as a list of messages, and cannot be read as one")
        return _with_target(row) if "prompt" in row and "target" not in row else row
    conversation = conversation_in(row.pop(name))
    assert conversation is not None
    completion = conversation_in(row.get("completion")) or []
    row["prompt"] = conversation
    if tool_column := next((each for each in _TOOL_COLUMNS if are_tools(row.get(each))), None):
        row["tools"] = row.pop(tool_column)
    row = _with_target(row)
    if name != "prompt" or completion:
        row["prompt"] = [*conversation, *completion]
        return with_reply_as_reference(row)
    return row


def _with_target(row: Row) -> Row:
    row = _verl_fields(row) | row
    targets = (row.get(each) for each in _TARGET_COLUMNS)
    return row | {"target": next((each for each in targets if each not in (None, "")), None)}


def _unwrapped(row: Row) -> Row:
    """NeMo Gym keeps the messages and the tools in the body of a request."""
    request = row.get("responses_create_params")
    if not isinstance(request, dict):
        return row
    inner = {"prompt": request.get("input"), "tools": request.get("tools")}
    inner["system"] = request.get("instructions")
    return {name: value for name, value in inner.items() if value} | row


def _conversation_column(row: Row) -> str | None:
    """A `prompt` in plain text wins over any other column."""
    names = _CONVERSATION_COLUMNS[:1] if row.get("prompt") else _CONVERSATION_COLUMNS
    return next((name for name in names if conversation_in(row.get(name))), None)


def _verl_fields(row: Row) -> Row:
    scoring, extra = (_as_object(row.get(name)) for name in _VERL_OBJECTS)
    if "ground_truth" not in scoring:
        return {}
    fields = {"target": scoring["ground_truth"], "tags": row.get("data_source")}
    split = split_named(jsondata.as_text(extra.get("split")))
    return fields | ({"split": split} if split else {})


def _as_object(cell: Any) -> Row:
    """A CSV file holds it as JSON or as Python."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(InputError):
            cell = (parse_list(f"[{cell}]") or [None])[0]
    return cell if isinstance(cell, dict) else {}


def with_reply_as_reference(fields: Row) -> Row:
    """A conversation for fine-tuning ends with the right reply, which is no part of the prompt.

    It becomes the reference, and the target too, unless the task has its own.
    """
    *earlier, last = fields["prompt"]
    if standard_message(last)["role"] != "assistant":
        return fields
    [reply] = prompts.read_messages([last])
    calls = [
        {"name": function["name"], "arguments": jsondata.parse(function["arguments"])}
        for function in (call["function"] for call in reply.get("tool_calls", ()))
    ]
    reference = None if calls else reply["content"]
    target = fields.get("target")
    return fields | {
        "prompt": earlier,
        "target": (calls or reply["content"]) if target in (None, "") else target,
        "reference": fields.get("reference") or reference,
    }


def with_images(fields: Row, folder: Path | None, *, is_templated: bool) -> Row:
    """Move the images of the task's `images` or `image` column to their places in its prompt.

    An image that is given as a path is read from `folder`. A template says what the model is
    sent, so there a path or an address is taken only if the prompt marks a place for it.
    """
    prompt = fields.get("prompt")
    if isinstance(prompt, str) and fields["columns"].keys().isdisjoint(_IMAGE_COLUMNS):
        return fields
    columns = dict(fields["columns"])
    name = next((each for each in _IMAGE_COLUMNS if _holds_images(columns.get(each))), None)
    if name and is_templated and not (_has_place_for_image(prompt) or _is_data(columns[name])):
        name = None
    if name is None and not isinstance(prompt, list):
        return fields
    cell = columns.pop(name) if name else []
    spare = [prompts.image_address(each) for each in (cell if isinstance(cell, list) else [cell])]
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    conversation = prompts.as_conversation(given)
    if conversation is None:
        return fields
    placed = _placed(list(map(standard_message, deepcopy(conversation))), spare, folder)
    return fields | {"prompt": placed, "columns": columns}


def _holds_images(cell: Any) -> bool:
    """A column called “image” may name a Docker image instead."""
    path = _first_address(cell).partition("?")[0]
    return path.endswith((".png", ".jpg", ".jpeg", ".gif", ".webp")) or _is_data(cell)


def _is_data(cell: Any) -> bool:
    return _first_address(cell).startswith("data:image/")


def _first_address(cell: Any) -> str:
    return prompts.image_address(cell[0] if isinstance(cell, list) and cell else cell).lower()


def _has_place_for_image(prompt: Any) -> bool:
    """In text, a conversation, a message or one of its parts."""
    if isinstance(prompt, list):
        return any(map(_has_place_for_image, prompt))
    if not isinstance(prompt, dict):
        return isinstance(prompt, str) and _IMAGE_MARK in prompt
    if prompt.get("type") in prompts.IMAGE_TYPES:
        return not prompts.image_address(prompt)
    return _has_place_for_image(first_of(prompt, "content", "value", "text"))


def _placed(messages: list[Message], spare: list[str], folder: Path | None) -> list[Message]:
    """Where no message marks a place, the images go before the first words of the user."""
    users = [message for message in messages if message["role"] == "user"]
    for message in users:
        if spare and isinstance(message["content"], str):
            message["content"] = _split_at_marks(message["content"])
    blocks = [
        block
        for message in users
        if isinstance(message["content"], list)
        for block in message["content"]
        if isinstance(block, dict) and block.get("type") in prompts.IMAGE_TYPES
    ]
    places = [block for block in blocks if not prompts.image_address(block)]
    if spare and users and not places:
        places = [{"type": "image"} for _ in spare]
        users[0]["content"] = [*places, *users[0]["content"]]
        blocks += places
    if len(places) != len(spare):
        raise InputError(
            f"the prompt has {pluralize(len(places), 'place')} for an image, and the row has "
            f"{pluralize(len(spare), 'image')}"
        )
    for block, address in zip(places, spare, strict=True):
        block["image_url"] = address
    for block in blocks:
        block["image_url"] = _loaded(prompts.image_address(block), folder)
    return messages


def _split_at_marks(text: str) -> list[Message]:
    first, *others = text.split(_IMAGE_MARK)
    blocks = [{"type": "text", "text": first}]
    for piece in others:
        blocks += [{"type": "image"}, {"type": "text", "text": piece}]
    return blocks


def _loaded(address: str, folder: Path | None) -> str:
    is_path = len(address) < limits.PATH_CHARS and "." in address and ":" not in address
    if not (is_path and folder):
        return address
    path = (folder / address).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        raise InputError(f"there is no image {quoted(address)} in the environment’s folder")
    if path.stat().st_size > limits.ROW_BYTES:
        limit = limits.format_size(limits.ROW_BYTES)
        raise InputError(f"the image {quoted(address)} is larger than {limit}, the limit")
    return images.data_url(path.read_bytes()) or address
