"""Chats that a trainer has decoded from tokens, so that their roles are bare lines of text."""

import re

from environments.formats.messages.normalize import Message
from environments.formats.messages.text_calls import parse_calls
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.trajectory import Step, ToolResult

# Llama's template leaves no line break before a role, and two after it.
_ROLE = re.compile(r"(?:^|(?<=\n))(system|user|assistant)\n|(user|assistant)\n\n")
_REPLY_OPENER = re.compile(r"\n?(?:assistant|model)\n*(?:<think>\s*(?:</think>\s*)?)?\Z")
_TOOL_TURN = re.compile(
    r"\n?(?:user|tool)\n(<tool_response>.*?</tool_response>)\n?(?:assistant\n|\Z)", re.DOTALL
)
_TOOL_RESPONSE = re.compile(r"<tool_response>\n?(.*?)\n?</tool_response>", re.DOTALL)


def read_prompt(text: str) -> list[Message]:
    """Text that does not begin with a role and end with the assistant's is one message."""
    first, opener = _ROLE.match(text), _REPLY_OPENER.search(text[-60:])
    if not (first and opener):
        return [{"role": "user", "content": text}]
    body, is_llama = text[: -len(opener[0])], text[first.end() :].startswith("\n")
    messages: list[Message] = []
    role, start = first[1] or first[2], first.end()
    for found in _ROLE.finditer(body, start):
        following = "assistant" if role == "user" else "user"  # any other is part of the text
        if following == found[1] or (is_llama and following == found[2]):
            messages.append({"role": role, "content": body[start : found.start()].strip("\n")})
            role, start = following, found.end()
    if role != "user":
        return [{"role": "user", "content": text}]
    return [*messages, {"role": role, "content": body[start:].strip("\n")}]


def read_completion(conversation: ConversationBuilder, text: str) -> None:
    """One step, or several where the results of tools stand between them."""
    pieces = _TOOL_TURN.split(text) if "</tool_response>" in text else [text]
    for said, results in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        if results or said or not conversation.steps:
            step = Step(said)
            if results:
                parse_calls(step, len(conversation.steps) + 1)
            conversation.act(step)
            conversation.positions.append((len(conversation.steps), "assistant"))
        for result in _TOOL_RESPONSE.findall(results):
            conversation.positions.append((conversation.answer(ToolResult("", result)), "tool"))
