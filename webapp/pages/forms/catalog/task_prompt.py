"""A task's prompt in its form: the last message as text and images, and the earlier as rows."""

import base64
from typing import Any, Literal

from pydantic import Field

from environments.common import images
from environments.common.config import MULTILINE, Config
from environments.common.errors import field_error
from environments.common.files import Files, content_of, file_of, plain_files
from environments.common.text import quoted
from environments.formats.messages.normalize import Message
from environments.formats.messages.prompts import image_part, image_urls, parts_of
from environments.tasks import Task
from webapp.pages.forms.controls import Draft


class EarlierMessage(Config):
    role: Literal["user", "assistant", "system", "tool"] = "user"
    content: str = Field("", title="Text", json_schema_extra=MULTILINE)
    more: dict[str, Any] = Field({}, title="Calls or images, as JSON")


def to_fields(task: Task) -> Draft:
    if isinstance(task.prompt, str):
        return {"prompt": task.prompt}
    *earlier, last = task.prompt
    if last["role"] != "user" or any(map(images.is_remote, image_urls([last]))):
        return {"earlier": [_row(message) for message in task.prompt]}
    files = {}
    for number, url in enumerate(image_urls([last]), 1):
        media_type, encoded = images.split_data_url(url)
        files[f"{number}.{media_type.removeprefix('image/')}"] = file_of(base64.b64decode(encoded))
    rows = [_row(message) for message in earlier]
    return {"prompt": _words(last), "images": plain_files(files), "earlier": rows}


def _words(message: Message) -> str:
    return "\n".join(part["text"] for part in parts_of(message) if part["type"] == "text")


def _row(message: Message) -> Draft:
    is_text = isinstance(message["content"], str)
    shown = ("role", "content") if is_text else ("role",)
    more = {key: value for key, value in message.items() if key not in shown}
    return {key: message[key] for key in shown} | ({"more": more} if more else {})


def from_fields(
    text: str, earlier: list[EarlierMessage], files: Files, old: Task | None
) -> str | list[Message]:
    was_list = old is not None and isinstance(old.prompt, list)
    if not (earlier or files or (was_list and text.strip())):
        return text
    messages = [{"role": row.role, "content": row.content, **row.more} for row in earlier]
    urls = [_url(name, content_of(file)) for name, file in files.items()]
    if not (text.strip() or urls):
        return messages
    last = old.messages[-1] if old else None
    if last and (_words(last).splitlines(), image_urls([last])) == (text.splitlines(), urls):
        return [*messages, last]  # its images stay where they stand among its words
    content = [*map(image_part, urls), {"type": "text", "text": text}]
    return [*messages, {"role": "user", "content": content}]


def _url(name: str, content: bytes) -> str:
    url = images.data_url(content)
    if url is None:
        raise field_error((("images",), f"{quoted(name)} is not a PNG, JPEG, GIF or WebP image"))
    return url
