"""An agent's conversation as a trajectory, which any model policy can send in its own protocol."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from environments.formats.messages import prompts
from environments.formats.messages.chat import assistant_step, restore_tool_names
from environments.formats.messages.normalize import Message
from environments.formats.messages.text_calls import parse_calls
from environments.trajectory import Step, ToolResult, ToolSpec, Trajectory


def to_trajectory(
    messages: Sequence[Message], tools: Sequence[ToolSpec], providers: Mapping[str, dict[str, Any]]
) -> Trajectory:
    """`providers` has each earlier step's `provider`, by its first call's id.

    It holds signed reasoning, which the agent's protocol has no place for and the server demands.
    """
    first = next((n for n, m in enumerate(messages) if m["role"] != "system"), len(messages))
    system = "\n\n".join(map(prompts.shown_text, messages[:first]))
    turns = messages[first:]
    # A step holds text alone, so all up to the last image is given as the prompt's messages.
    start = max((n for n, m in enumerate(turns) if isinstance(m["content"], list)), default=0)
    replies = (n for n in range(start, len(turns)) if turns[n]["role"] == "assistant")
    start = next(replies, len(turns))
    steps: list[Step] = []
    for message in turns[start:]:
        text = prompts.shown_text(message)
        if message["role"] == "assistant":
            steps.append(step := assistant_step(message))
            step.provider = providers.get(step.tool_calls[0].id, {}) if step.tool_calls else {}
        elif message["role"] == "tool":
            result = ToolResult(message["tool_call_id"], text, bool(message.get("is_error")))
            steps[-1].results.append(result)
        else:  # many servers take a system message only at the start
            steps[-1].user = "\n\n".join(filter(None, [steps[-1].user, text]))
    opening = _with_images_from_the_user(turns[:start])
    prompt = prompts.as_one_text(opening)
    return Trajectory(system, prompt, steps, tools=tools, prompt_messages=opening)


def _with_images_from_the_user(turns: Sequence[Message]) -> list[Message]:
    """Only a user's message can hold an image in every protocol. It follows the tools' results."""
    found: list[Message] = []
    images: list[Message] = []
    for message in turns:
        if images and message["role"] != "tool":
            found.append({"role": "user", "content": images})
            images = []
        if message["role"] == "tool":
            images += map(prompts.image_part, prompts.image_urls([message]))
            text = prompts.shown_text(message)
            message = {"role": "tool", "tool_call_id": message["tool_call_id"], "content": text}
        found.append({**message, "role": "user"} if message["role"] == "system" else message)
    return [*found, {"role": "user", "content": images}] if images else found


def adapt_reply(step: Step, sent: Trajectory, stops: Sequence[str]) -> None:
    """Make a reply from another protocol what the agent's own would have given."""
    for stop in stops:  # the Responses API has no stop sequences
        step.content = step.content.partition(stop)[0]
    if sent.calls_in_text:
        parse_calls(step, len(sent.steps) + 1)
    restore_tool_names(step, sent.tools)
    taken = {call.id for earlier in sent.steps for call in earlier.tool_calls}
    for place, call in enumerate(step.tool_calls):
        if not call.id or call.id in taken or sent.calls_in_text:
            step.tool_calls[place] = replace(call, id=f"call_{secrets.token_hex(8)}")
        taken.add(call.id)
