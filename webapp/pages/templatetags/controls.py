"""The choices that the templates of forms make."""

from typing import Any

from django import template
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from webapp.accounts.models import Membership
from webapp.pages.forms.controls import Control

register = template.Library()

_PLACEHOLDERS = {"lines": "One on each line", "variables": "NAME=value, one on each line"}


@register.simple_tag
def control_attributes(control: Control, unlabelled: bool = False) -> SafeString:
    """What ties an input to its label, its help and its error."""
    attributes = {"id": control.name, "name": control.name}
    if unlabelled:
        attributes["aria-label"] = control.label
    elif control.error or control.help:
        attributes["aria-describedby"] = f"{control.name}:note"
    if control.error:
        attributes["aria-invalid"] = "true"
    return _as_html(attributes)


@register.simple_tag
def textarea_attributes(control: Control) -> SafeString:
    attributes = {"rows": "1" if control.kind in ("line", "value") else "3"}
    if control.kind in _PLACEHOLDERS:
        attributes["placeholder"] = _PLACEHOLDERS[control.kind]
    if control.kind == "code":
        attributes["data-code"] = control.language
    return _as_html(attributes)


def _as_html(attributes: dict[str, str]) -> SafeString:
    return format_html_join(" ", '{}="{}"', attributes.items())


@register.filter
def has_code_files(controls: dict[str, Control]) -> bool:
    """Whether a config with code has files or a set-up script to show."""
    shown = (controls[name] for name in ("file", "include", "setup") if name in controls)
    return any(control.error or control.value not in ("", "{}") for control in shown)


@register.filter
def is_compound(control: Control) -> bool:
    """It has no single input for a label to point to."""
    return control.kind in ("rows", "pair", "files") or bool(control.column)


@register.filter
def is_value_of(choice: Any, control: Control) -> bool:
    return str(choice) == str(control.value)


@register.filter
def has_actions(reference: dict[str, Any] | None) -> bool:
    """Whether a task's draft has a reference that does more than reply."""
    if not reference:
        return False
    return any(reference.get(key) for key in ("files", "patch", "script", "calls"))


@register.filter
def has_more_choices(draft: dict[str, Any]) -> bool:
    """Whether a launch's draft uses any of the “More ways to choose”."""
    tasks = draft.get("tasks") or {}
    return any(tasks.get(key) for key in ("search", "ids", "warning")) or bool(draft.get("version"))


@register.filter
def removal_question(member: Membership) -> str:
    return (
        f"Remove {member.user.username} from this project? Their tokens, open invitations and "
        "inbox here go, and they leave its queues. Their annotations stay."
    )
