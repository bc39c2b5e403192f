"""From any tool's chat messages to steps."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from environments.common import jsondata
from environments.common.errors import InputError, explain_error
from environments.common.jsondata import as_text
from environments.formats.messages.chat import Message, assistant_step
from environments.formats.messages.normalize import (
    READ_BLOCKS,
    check_nothing_is_missed,
    is_message,
    standard_blocks,
    standard_message,
    without_padding,
)
from environments.trajectory import Step, ToolCall, ToolResult, ToolSpec

_CACHED_TOKENS = ("cache_creation_input_tokens", "cache_read_input_tokens")  # Anthropic's
_REACH = 50  # steps back to the call that a result answers


@dataclass
class ConversationBuilder:
    system: str = ""
    prompt: str = ""
    steps: list[Step] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    positions: list[tuple[int, str]] = field(default_factory=list)  # each message's step and role

    def hear(self, role: str, text: str) -> None:
        """From the system or the user. Before the first step, that is the task."""
        holder, name = (self.steps[-1], role) if self.steps else (self, role)
        name = "prompt" if holder is self and role == "user" else name
        if text:
            setattr(holder, name, join_texts(getattr(holder, name), text))

    def act(self, step: Step) -> None:
        number = len(self.steps) + 1
        step.tool_calls = [
            call if call.id else ToolCall(f"call_{number}_{place}", call.name, call.arguments)
            for place, call in enumerate(step.tool_calls, 1)
        ]
        self.steps.append(step)

    def answer(self, result: ToolResult) -> int:
        """To the nearest open call with its id. Without one, to the last step's first open call."""
        if not self.steps:
            self.steps.append(Step())
        last = len(self.steps)
        for number in range(last, max(0, last - (_REACH if result.call_id else 1)), -1):
            step = self.steps[number - 1]
            waiting = [call.id for call in step.tool_calls]
            for given in step.results:
                if given.call_id in waiting:
                    waiting.remove(given.call_id)
            if waiting and (result.call_id or waiting[0]) in waiting:
                step.results.append(result if result.call_id else result.answering(waiting[0]))
                return number
        self.steps[-1].results.append(result)
        return last

    def extend(self, messages: Any) -> "ConversationBuilder":
        for number, message in enumerate(
            without_padding(parse_objects(messages, "the messages")), 1
        ):
            try:
                self._add(standard_message(message))
            except (InputError, ValidationError) as error:
                raise InputError(f"message {number}: {explain_error(error)}") from error
        return self

    def _add(self, message: Message) -> None:
        check_nothing_is_missed(message)
        role, content = message["role"], message["content"]
        results = [block for block in standard_blocks(content) if block["type"] == "tool_result"]
        number = None
        if role == "assistant":
            self.act(read_step(message))
        for result in results or ([message] if role == "tool" else []):
            number = self.answer(read_result(result))
        if role in ("system", "user"):
            self.hear(role, text_of(content))
        self.positions.append((number or len(self.steps), role))

    def complete(self, completion: Any) -> "ConversationBuilder":
        """Add a reply that a record has beside its messages, unless they end with it already."""
        if completion in (None, "", []):
            return self
        if not (is_message(completion) or isinstance(completion, list)):
            completion = {"role": "assistant", "content": as_text(completion)}
        messages = completion if isinstance(completion, list) else [completion]
        if not self.positions or self.positions[-1][1] != "assistant":
            if not _end_alike(
                self.steps, ConversationBuilder().extend(messages).steps, with_results=True
            ):
                self.extend(messages)
        elif not _end_alike(self.steps, ConversationBuilder().extend(messages).steps):
            raise InputError("“messages” end with one reply, and “completion” is another; keep one")
        return self

    def add_reasoning(self, reasoning: Any) -> None:
        """That a record has beside its last reply. A request has settings under the same key."""
        if isinstance(reasoning, str) and self.steps and not self.steps[-1].reasoning:
            self.steps[-1].reasoning = reasoning

    def set_context(self, messages: Any) -> "ConversationBuilder":
        """Messages that are all context, though some may be an assistant's worked examples."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        given = [
            standard_message(each)
            for each in without_padding(parse_objects(messages, "the prompt"))
        ]
        has_examples = any(message["role"] == "assistant" for message in given)
        for message in given:
            check_nothing_is_missed(message)
            role, text = message["role"], _as_context(message)
            if has_examples and role != "system":
                text = f"[{role}]\n{text}"
            self.hear("system" if role == "system" else "user", text)
            self.positions.append((0, role))
        return self

    def offer(self, tools: Any) -> "ConversationBuilder":
        """Tools in OpenAI's, its legacy or Anthropic's shape."""
        for tool in parse_objects(tools or [], "the tools"):
            tool = tool["function"] if isinstance(tool.get("function"), dict) else tool
            schema = tool.get("parameters") or tool.get("input_schema")
            texts = (as_text(tool.get(key)) for key in ("name", "description"))
            self.tools.append(ToolSpec(next(texts), next(texts), as_object(schema)))
        return self


def join_texts(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def parse_objects(value: Any, name: str) -> list[Message]:
    """Some tools store the list, or each of its items, as JSON text."""

    def decoded(item: Any) -> Any:
        return jsondata.parse_or(item, item) if isinstance(item, str) else item

    value = decoded(value)
    if isinstance(value, list):
        items = [decoded(item) for item in value]
        if all(isinstance(item, dict) for item in items):
            return items
    raise InputError(f"{name} should be a list of objects")


def text_of(content: Any) -> str:
    """Media are named, by their path or else a digest, and never opened."""
    if isinstance(content, str):
        return content
    texts = []
    for block in standard_blocks(content):
        kind = as_text(block["type"]).removeprefix("input_").removeprefix("output_")
        if kind in ("text", "refusal"):
            texts.append(as_text(block.get(kind, block)))
        elif kind not in READ_BLOCKS:
            path = as_text(as_object(block.get("source")).get("path"))
            is_media = kind.startswith(("image", "audio", "video", "document", "file"))
            name = f"{kind.removesuffix('_url')}: {path or jsondata.digest(block)[:6]}"
            texts.append(f"[{name}]" if is_media else as_text(block))
    return "\n".join(filter(None, texts))


def _as_context(message: Message) -> str:
    """A message of the prompt as text, with any calls and results in it."""
    blocks = standard_blocks(message["content"])
    results = (read_result(block).content for block in blocks if block["type"] == "tool_result")
    if message["role"] != "assistant":
        return join_texts(*results, text_of(blocks))
    step = read_step(message)
    return join_texts(step.content, *(f"{call.name}({call.arguments})" for call in step.tool_calls))


def _end_alike(steps: list[Step], last: list[Step], with_results: bool = False) -> bool:
    """Whether `steps` end with those that are `last`."""

    def said(some: list[Step]) -> list[Any]:
        return [
            (
                step.content.strip(),
                [(call.name, call.arguments) for call in step.tool_calls],
                (len(step.results), step.user) if with_results else None,
            )
            for step in some
        ]

    return bool(last) and said(steps[-len(last) :]) == said(last)


def read_step(message: Message) -> Step:
    calls = parse_objects(message.get("tool_calls") or [], "its tool calls")
    if old_style := message.get("function_call"):
        calls = [*calls, *parse_objects([old_style], "its call")]
    step = assistant_step({**message, "tool_calls": calls})
    step.content = text_of(message["content"]) or step.content
    step.provider = {}  # blocks of other types are in the text here
    response = as_object(as_object(message.get("extra")).get("response"))
    step.input_tokens, step.output_tokens = read_usage(
        message.get("usage") or response.get("usage")
    )
    return step


def read_usage(given: Any) -> tuple[int | None, int | None]:
    """The input tokens, with those that were cached, and the output tokens, as any API has them."""
    usage = as_object(given)
    sent = _tokens(usage.get("prompt_tokens", usage.get("input_tokens")))
    if sent is not None and "prompt_tokens" not in usage:
        sent += sum(_tokens(usage.get(key)) or 0 for key in _CACHED_TOKENS)
    return sent, _tokens(usage.get("completion_tokens", usage.get("output_tokens")))


def _tokens(value: Any) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 13:
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 10**12 else None


def read_result(message: Message) -> ToolResult:
    listed = message.get("tool_call_ids")
    ids = [message.get(key) for key in ("tool_call_id", "tool_use_id")]
    ids += listed if isinstance(listed, list) else []
    ids += [message.get("id")] if "requestor" in message else []  # elsewhere it is the message's
    content, error = message.get("content"), message.get("error") or message.get("is_error")
    is_blocks = isinstance(content, list) and all("type" in as_object(item) for item in content)
    text = text_of(content) if is_blocks and content else as_text(content)
    status = as_object(message.get("extra")).get("returncode")
    return ToolResult(
        as_text(next(filter(None, ids), "")),
        join_texts(text, as_text(as_object(error).get("message"))),
        bool(error),
        status if type(status) is int else None,
    )
