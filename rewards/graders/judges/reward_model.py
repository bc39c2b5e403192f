from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from environments.common import jsondata
from environments.common.errors import field_error
from environments.common.text import excerpt, join_names, quoted
from environments.episodes.loop import CHARS_PER_TOKEN
from environments.formats.messages import prompts
from environments.formats.messages.chat import to_messages
from environments.formats.messages.normalize import Message
from environments.policies.classifier import ClassifierInput, Route, request_body
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.graders.base import Between, GraderFamily, check_finished, final_reply
from rewards.graders.judges.base import ModelGrader, check_attempted, image_name
from rewards.measurement import EPSILON, GraderError, Measurement, measured


@dataclass(frozen=True)
class ClassifierRequest:
    route: Route
    body: dict[str, Any]

    @property
    def fields(self) -> dict[str, Any]:
        """As it is stored and shown, with a short name in place of each image."""
        if "messages" not in self.body:
            return {"route": self.route, "request": self.body}
        messages = list(map(_with_image_names, self.body["messages"]))
        return {"route": self.route, "request": {**self.body, "messages": messages}}

    @property
    def tokens(self) -> int:
        """A rough guess."""
        return len(jsondata.dump(self.fields["request"])) // CHARS_PER_TOKEN


class RewardModelGrader(ModelGrader):
    """The score of a reward model or a classifier that vLLM or Text Embeddings Inference serves.

    The value is a probability from 0 to 1, or else the raw logit. The model never sees the
    reasoning or the target, and its input is never cut.
    """

    type = "reward_model"
    family = GraderFamily.JUDGED
    is_relative = True
    called = "reward model"
    reading_settings = ("label", "between", "if_longer")

    route: Route = Field(
        "classify",
        description="vLLM has classify, and pooling for models that score each token. TEI has "
        "predict.",
    )
    input: Literal["auto", "messages", "pair", "text", "reply"] = Field(
        "auto",
        description="Auto gives vLLM the chat messages, and TEI the pair of prompt and reply. Text "
        "is the whole conversation, and reply is the final reply alone.",
    )
    label: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] = Field(
        "",
        description="Which class counts, if the model has several: its number for vLLM, and its "
        "name for TEI.",
    )
    output: Literal["probability", "logit"] = "probability"
    between: Between | None = Field(
        None,
        title="Least and most value",
        description="Required for a logit. One beyond them counts as the nearer end.",
    )
    system_prompt: bool = Field(True, title="Send the system prompt")
    if_longer: Literal["failed", "unscored"] = Field(
        "failed", description="For an attempt that does not fit the model’s context."
    )

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        is_tei = self.route == "predict"
        if self.input == "messages" and is_tei:
            raise field_error((("input",), "TEI’s predict route takes no chat messages"))
        if self.input == "pair" and not is_tei:
            raise field_error((("input",), "only TEI’s predict route takes a pair"))
        if self.label and not (is_tei or self.label.isdecimal()):
            how = "give the class’s number, as in id2label in the model’s config.json"
            raise field_error((("label",), f"vLLM’s scores have no names, so {how}"))
        if self.output == "logit" and not self.between:
            raise field_error((("between",), "a logit needs this, since a failure gets the least"))
        if self.output == "probability" and self.between:
            raise field_error((("between",), "is only for a logit: a probability is from 0 to 1"))
        return self

    @property
    def _input(self) -> str:
        if self.input != "auto":
            return self.input
        return "pair" if self.route == "predict" else "messages"

    def check(self, task: Task) -> None:
        if task.images and self._input in ("pair", "text"):
            raise GraderError(
                f"The task has images, which the input “{self._input}” cannot hold. Send the "
                "messages to vLLM, or send the reply alone."
            )

    def request(self, trajectory: Trajectory) -> ClassifierRequest:
        """May raise `PolicyFault`."""
        body = request_body(self.route, self.model, self._given(trajectory), self.output == "logit")
        return ClassifierRequest(self.route, body)

    def _given(self, trajectory: Trajectory) -> ClassifierInput:
        if self._input == "reply":
            return final_reply(trajectory)
        if self._input == "pair":
            final_reply(trajectory)
        check_finished(trajectory)
        check_attempted(trajectory)
        steps = [each for step in trajectory.main_steps for each in _visible(step)]
        system = trajectory.system if self.system_prompt else ""
        messages = to_messages(replace(trajectory, system=system, steps=steps))
        while messages[-1]["role"] != "assistant":  # a model scores the last message
            messages.pop()
        if self._input == "pair":
            return prompts.as_one_text(messages[:-1]), messages[-1]["content"]
        return prompts.as_one_text(messages) if self._input == "text" else messages

    def read(self, scores: dict[str, float]) -> Measurement:
        """May raise `GraderError`."""
        label = self._label_among(scores)
        score, (low, high) = scores[label], self.between or (0, 1)
        if not self.between and not -EPSILON <= score <= 1 + EPSILON:
            raise GraderError(
                f"The reward model gave {score:g}, which is no probability. Set the output to "
                "logit, and give its least and most value."
            )
        value = min(high, max(low, score))
        of_label = f" for the label {quoted(label)}" if len(scores) > 1 else ""
        clipped = f", which counts as {value:g}" if abs(value - score) > EPSILON else ""
        said = f"The reward model gave a {self.output} of {score:.4g}{of_label}{clipped}."
        return measured(value, said)

    def _label_among(self, scores: dict[str, float]) -> str:
        if self.label in scores:
            return self.label
        if len(scores) == 1 and not self.label:
            return next(iter(scores))
        labels = excerpt(join_names(map(quoted, sorted(scores))), 300)
        if self.label:
            raise GraderError(f"The reward model has no label {quoted(self.label)}, only {labels}.")
        raise GraderError(f"The reward model has the labels {labels}. Choose one with “label”.")


def _visible(step: Step) -> list[Step]:
    """The step without its reasoning, and with what it gave to `submit` as a reply."""
    kept = [(call, result) for call, result in step.calls() if call.name != "submit"]
    shown = Step(
        step.said_and_thought()[0],
        tool_calls=[call for call, _ in kept],
        results=[result for _, result in kept if result],
        user=step.user,
        system=step.system,
    )
    if not step.submitted:
        return [shown]
    if kept:
        return [shown, Step(step.submitted)]
    return [replace(shown, content=f"{shown.content}\n\n{step.submitted}".strip())]


def _with_image_names(message: Message) -> Message:
    if isinstance(message["content"], str):
        return message
    parts = [
        prompts.image_part(image_name(part["image_url"]["url"])) if "image_url" in part else part
        for part in message["content"]
    ]
    return {**message, "content": parts}
