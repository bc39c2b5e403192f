"""Reading the requests and replies that the gateway records."""

from dataclasses import replace
from typing import Any

from environments.formats.messages.requests import tools_in
from environments.gateway.apis import APIS
from environments.gateway.apis.base import field
from environments.gateway.request_log import Record, RequestLog
from environments.gateway.steps import ModelCall
from environments.trajectory import Trajectory


def call_in(record: Record, log: RequestLog) -> ModelCall:
    """The conversation in a record of `log`. Raises `InputError` if the request was not sound."""
    api = APIS[record["protocol"]]
    body = api.complete(record["body"], log)
    return ModelCall(api.messages(body), tools_in(body.get("tools")))


def as_the_model_saw_it(trajectory: Trajectory) -> Trajectory:
    """An agent puts the task in a prompt of its own. Graders read the task, and trainers this."""
    first = next((step for step in trajectory.main_steps if step.requests), None)
    if not (first and trajectory.opening and trajectory.opening.agent):
        return trajectory
    log = RequestLog.of_steps(trajectory.steps)
    answered = [record["number"] for record in first.requests or () if "error" not in record]
    if not answered:
        return trajectory
    return replace(
        trajectory, system="", prompt_messages=call_in(log.records[answered[0]], log).messages
    )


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
    kinds = {"logprobs": {int, float, type(None)}}
    return {
        key: values
        for key, values in found.items()
        if values and isinstance(values, list) and set(map(type, values)) <= kinds.get(key, {int})
    } or None
