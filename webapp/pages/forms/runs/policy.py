"""Forms that choose a model, starting from an earlier run's settings.

A model's name means something only on its own connection. So the earlier run's model is offered as
a choice of connection, "ID:MODEL", and the box for a model's name starts empty.
"""

from environments.harness import Harness
from webapp.accounts import connections
from webapp.accounts.models import Connection, Project
from webapp.pages.forms.base import ConfigForm, Settings, choose
from webapp.pages.forms.controls import Control, Draft

_MODEL_FIELDS = {"connection": "model", "user_connection": "user_model"}
_GONE = "gone"  # in place of the id of a connection that cannot be chosen


class PolicyForm(ConfigForm[Settings]):
    def settings(self) -> Settings:
        draft = dict(self.draft)
        for connection_field, model_field in _MODEL_FIELDS.items():
            number, _, model = str(draft.pop(connection_field, None) or "").partition(":")
            if number and number != _GONE:
                draft[connection_field] = number
            if model and not draft.get(model_field, "").strip():
                draft[model_field] = model
        return self.model.model_validate(draft)


def with_model_choices(launch: Draft, project: Project) -> Draft:
    """A run's settings as a `PolicyForm` starts from them."""
    draft = dict(launch)
    usual_models = dict(connections.list_connections(project).values_list("pk", "model"))
    for connection_field, model_field in _MODEL_FIELDS.items():
        number = draft.get(connection_field, 0)
        model = draft.pop(model_field, "")
        if model and number not in usual_models:
            draft[connection_field] = _GONE
        elif model and model != usual_models[number]:
            draft[connection_field] = f"{number}:{model}"
    return draft


def choose_models(fields: dict[str, Control], harness: Harness, models: list[Connection]) -> None:
    choose(fields["connection"], _choices(fields["connection"].value, models))
    scripted = [("", "Each task’s script")] if harness.user == "scripted" else []
    user = fields["user_connection"]
    choose(user, [*scripted, *_choices(user.value, models)])
    user.help = ""


def _choices(chosen: str, models: list[Connection]) -> list[tuple[object, str]]:
    choices: list[tuple[object, str]] = []
    if chosen == _GONE and models:
        choices.append((_GONE, "Choose one: the run’s own is gone"))
    number, _, model = chosen.partition(":")
    for each in models:
        choices.append((each.pk, f"{each.name} ({each.model})"))
        if model and number == str(each.pk):
            choices.append((chosen, f"{each.name} ({model})"))
    return choices
