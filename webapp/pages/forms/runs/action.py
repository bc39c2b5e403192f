"""One turn, as a person writes it: something to say, and a call with a box for each argument."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest

from environments.common import jsondata
from environments.tasks import Action
from environments.trajectory import Step, ToolSpec
from webapp.pages.forms.controls import Control

_CODE = {"code": "python", "content": "text", "old": "text", "new": "text"}


class ActionForm:
    def __init__(
        self,
        request: HttpRequest,
        tools: Sequence[ToolSpec],
        like: Step | None = None,
        tool: str = "",
    ) -> None:
        """`like` is a step to start from, and `tool` the one to offer first without it."""
        self.specs = {spec.name: spec for spec in tools}
        self.typed: Any = request.POST if request.method == "POST" else _typed(like, tool)
        self.spec = self.specs.get(self.typed.get("tool", ""))

    @property
    def properties(self) -> dict[str, Any]:
        properties = self.spec.parameters.get("properties", {}) if self.spec else {}
        return {name: each if isinstance(each, dict) else {} for name, each in properties.items()}

    @property
    def required(self) -> list[str]:
        return self.spec.parameters.get("required", []) if self.spec else []

    def action(self) -> Action:
        arguments = {}
        for name, schema in self.properties.items():
            text = self.typed.get(f"argument.{name}", "")
            if text or name in self.required:
                arguments[name] = _value(schema, text)
        tool = self.spec.name if self.spec else ""
        return Action(say=self.typed.get("say", ""), tool=tool, arguments=arguments)

    @property
    def say(self) -> Control:
        label = "Say, with the call" if self.spec else "Reply"
        return Control(
            "line" if self.spec else "area", "say", label, value=self.typed.get("say", "")
        )

    @property
    def unused(self) -> list[tuple[str, str]]:
        """What was typed for other tools, to have again on going back to them."""
        own = {f"argument.{name}" for name in self.properties}
        typed = self.typed.items()
        return [
            (key, text) for key, text in typed if key.startswith("argument.") and key not in own
        ]

    @property
    def controls(self) -> dict[str, Control]:
        return {name: self._control(name, schema) for name, schema in self.properties.items()}

    def _control(self, name: str, schema: dict[str, Any]) -> Control:
        key = f"argument.{name}"
        control = Control("line", key, name, schema.get("description", ""), self.typed.get(key, ""))
        if name not in self.required:
            control.help = f"Optional. {control.help}"
        options = schema.get("anyOf", [])
        if options[1:] == [{"type": "null"}]:
            schema = options[0]
        if choices := schema.get("enum", [True, False] if schema.get("type") == "boolean" else []):
            texts = map(jsondata.as_text, ["", *choices])
            control.kind = "select"
            control.choices = [(text, text) for text in texts]
        elif name in _CODE:
            control.kind = "code"
            control.language = _CODE[name]
        elif schema.get("type") in ("array", "object"):
            control.help = f"As JSON. {control.help}"
        return control


def _takes_text(schema: dict[str, Any]) -> bool:
    return any(each.get("type") == "string" for each in schema.get("anyOf", [schema]))


def _value(schema: dict[str, Any], text: str) -> Any:
    """What does not parse goes as text, and the tool then says what is wrong."""
    return text if _takes_text(schema) else jsondata.parse_or(text, text)


def _typed(step: Step | None, tool: str) -> dict[str, str]:
    if step is None:
        return {"tool": tool}
    typed = {"say": step.said_and_thought()[0]}
    for call in step.tool_calls[:1]:
        given = jsondata.parse_or(call.arguments, {})
        pairs = given.items() if isinstance(given, dict) else ()
        typed |= {"tool": call.name, **{f"argument.{k}": jsondata.as_text(v) for k, v in pairs}}
    return typed
