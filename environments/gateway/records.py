"""Reading the requests and replies that the gateway records."""

from typing import Any

from environments.formats.messages.requests import tools_in
from environments.gateway.apis import APIS
from environments.gateway.apis.base import field
from environments.gateway.request_log import Record, RequestLog
from environments.gateway.steps import ModelCall


def call_in(record: Record, log: RequestLog) -> ModelCall:
    """The conversation in a record of `log`. Raises `InputError` if the request was not sound."""
    api = APIS[record["protocol"]]
    body = api.complete(record["body"], log)
    return ModelCall(api.messages(body), tools_in(body.get("tools")))


def tokens_in(reply: Any) -> dict[str, list[Any]] | None:
    """Token ids and logprobs, where a chat completion has them as vLLM or SGLang writes them."""
    choices = field(reply, "choices")
    choice = choices[0] if choices else None
    listed = field(choice, "logprobs", "content")
    listed = listed if isinstance(listed, list) else []
    named = [str(field(each, "token")).removeprefix("token_id:") for each in listed]
    are_ids = all(str(field(each, "token")).startswith("token_id:") for each in listed)
    found = {
        "prompt_token_ids": field(reply, "prompt_token_ids") or field(choice, "prompt_token_ids"),
        "token_ids": field(choice, "token_ids")
        or (are_ids and all(map(str.isdecimal, named)) and list(map(int, named))),
        "logprobs": [field(each, "logprob") for each in listed],
    }
    return {key: each for key, each in found.items() if each and isinstance(each, list)} or None
