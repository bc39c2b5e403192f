"""Puts a streamed chat completion together as the reply that would have come whole."""

from typing import Any

from environments.common import jsondata
from environments.formats.messages.chat import Message
from environments.policies.model import parsing_reply

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class ChunkAssembler:
    def __init__(self) -> None:
        self.size = 0
        self._reply: Message = {}
        self._choice: Message = {}
        self._message: Message = {"role": "assistant"}
        self._texts: dict[str, list[str]] = {}
        self._calls: list[Message] = []
        self._call_at: dict[Any, Message] = {}  # by the index that the server gives

    def add(self, event: Any) -> Message | None:
        with parsing_reply(event):
            choices = event.get("choices") or []
            if event.get("error") or any(choice.get("error") for choice in choices):
                return dict(event)
            self._reply |= {key: value for key, value in event.items() if value is not None}
            for choice in choices[:1]:
                self._add_choice(choice)
        return None

    def end(self) -> Message | None:
        if not self._choice.get("finish_reason"):
            return None
        message = self._message | {key: "".join(texts) for key, texts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = self._calls
        return {**self._reply, "choices": [{**self._choice, "message": message}]}

    def _add_choice(self, choice: Message) -> None:
        delta = choice.get("delta") or {}
        if reason := choice.get("finish_reason"):
            self._choice["finish_reason"] = reason
        if ids := choice.get("token_ids"):
            self._choice.setdefault("token_ids", []).extend(ids)
        if logprobs := (choice.get("logprobs") or {}).get("content"):
            kept = self._choice.setdefault("logprobs", {"content": []})["content"]
            kept += ({key: each.get(key) for key in ("token", "logprob")} for each in logprobs)
        for key in _TEXTS:
            if text := jsondata.as_text(delta.get(key)):
                self._texts.setdefault(key, []).append(text)
                self.size += len(text)
        if details := delta.get("reasoning_details"):
            self._message.setdefault("reasoning_details", []).extend(details)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _add_call(self, piece: Message) -> None:
        """Some servers give every call the same index, or none."""
        function, call = piece.get("function") or {}, self._call_at.get(piece.get("index"))
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
            call = {"id": piece.get("id"), "function": {"name": "", "arguments": ""}}
            self._call_at[piece.get("index")] = call
            self._calls.append(call)
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]
        arguments = jsondata.as_text(function.get("arguments"))
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += arguments
        self.size += len(arguments) + 1
