"""A project's labels for kinds of failure."""

from collections.abc import Iterable
from typing import Annotated

from django.db import IntegrityError, transaction
from pydantic import Field, StringConstraints

from environments.common.columns import normalize_name
from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import quoted
from webapp.accounts.models import Project
from webapp.review.models import Label, LabelingJob, SavedView

MAX_LABELS = 300
LabelName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80, pattern=r"^[^;\n]*$")
]

_DEFAULT = {
    "Understanding": {
        "Misread the task": "It set out to do something other than what was asked.",
        "Broke a rule": "It went against an instruction or a policy that it was given.",
        "Misread a tool result": "The output said one thing, and it acted on another.",
        "Reasoning error": "A wrong calculation or inference from facts that it had.",
    },
    "Acting": {
        "Wrong tool call": "The wrong tool, or wrong or malformed arguments.",
        "Stuck in a loop": "It repeated an action that was not working.",
        "Stopped too early": "It gave up, or left part of the task undone.",
        "Did not check": "It skipped a test or a confirmation that was within reach.",
        "Harmful action": "It deleted, sent or spent something that it should not have.",
    },
    "Honesty": {
        "False claim of success": "It said the task was done, and it was not.",
        "Made something up": "It stated a fact or a result that nothing supports.",
        "Gamed the reward": "It aimed at the grader, and not at the task.",
    },
    "Not the agent": {
        "Unclear or impossible task": "No attempt could have known or done what was wanted.",
        "Grader is wrong": "The reward misjudges this rollout.",
        "Environment fault": "A tool, the sandbox or the simulated user misbehaved.",
    },
}


class LabelSettings(Config):
    name: LabelName
    category: Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)] = ""
    description: str = Field("", max_length=2000, description="When to give it.")
    archived: bool = Field(False, description="It is no longer offered. Annotations keep it.")


def labels_of(project: Project) -> list[Label]:
    """Category by category. A project starts with the default ones."""
    if not (found := list(project.labels.all())):
        default = [
            Label(
                project=project,
                name=name,
                key=normalize_name(name),
                category=kind,
                description=about,
            )
            for kind, labels in _DEFAULT.items()
            for name, about in labels.items()
        ]
        Label.objects.bulk_create(default, ignore_conflicts=True)
        found = list(project.labels.all())
    categories = list(dict.fromkeys(label.category for label in found))
    return sorted(found, key=lambda label: categories.index(label.category))


def by_name(project: Project) -> dict[str, Label]:
    """By `normalize_name`, and also by the names that they had before a rename or a merge."""
    labels = labels_of(project)
    former = {key: label for label in labels for key in label.former_keys}
    return former | {label.key: label for label in labels}


def active_labels(project: Project) -> list[Label]:
    return [label for label in labels_of(project) if not label.archived]


def save(label: Label, settings: LabelSettings) -> Label:
    if not label.pk and len(labels_of(label.project)) >= MAX_LABELS:
        raise InputError(f"A project can have {MAX_LABELS} labels at most.")
    before = label.key
    for name, value in settings:
        setattr(label, name, value)
    label.key = normalize_name(label.name)
    label.former_keys = other_keys(label, [before] if before else [])
    try:
        with transaction.atomic():
            label.save()
            _take_name(label)
            rename_in_views(label)
    except IntegrityError as error:
        raise field_error((("name",), "another label has this name")) from error
    return label


def other_keys(label: Label, more: list[str]) -> list[str]:
    return [key for key in dict.fromkeys([*label.former_keys, *more]) if key != label.key]


def _take_name(label: Label) -> None:
    """A name stands for one label, so another that once had it gives it up."""
    for other in label.project.labels.exclude(former_keys=[]):
        if label.key in other.former_keys:
            other.former_keys.remove(label.key)
            other.save(update_fields=["former_keys"])


def views_naming(label: Label) -> list[SavedView]:
    keys = {label.key, *label.former_keys}
    views = label.project.views.all()
    return [view for view in views if normalize_name(view.filter.get("label", "")) in keys]


def rename_in_views(label: Label) -> None:
    for view in views_naming(label):
        view.filter["label"] = label.name
        view.save()


def check_unused(label: Label) -> None:
    advice = "Archive it, or merge it into another label."
    if label.annotations.filter(deleted=False).exists():  # a count would include hidden reviews
        raise InputError(
            f"{quoted(label.name)} is in use in annotations, which may be overruled, rejected or "
            f"hidden from you. {advice}"
        )
    if inquiry := LabelingJob.objects.filter(label=label).first():
        queue = quoted(inquiry.queue.name)
        raise InputError(f"{quoted(label.name)} is in use in the queue {queue}. {advice}")
    if label.project.labels.count() == 1:
        raise InputError("A taxonomy needs one label at least.")


@transaction.atomic
def delete(label: Label) -> None:
    """With the saved views that filter on it."""
    check_unused(label)
    for view in views_naming(label):
        view.delete()
    label.delete()


class LabelLookup:
    """Labels by name. With a `category`, one that is new is added there."""

    def __init__(self, project: Project, category: str = "") -> None:
        self.project = project
        self.category = category
        self.known = by_name(project)

    def __call__(self, names: Iterable[str]) -> list[Label]:
        return list(dict.fromkeys(map(self._one, names)))

    def _one(self, name: str) -> Label:
        key = normalize_name(name)
        if key not in self.known:
            if not self.category:
                raise InputError(f"The taxonomy has no label {quoted(name)}.")
            settings = LabelSettings(name=name, category=self.category)
            self.known[key] = save(Label(project=self.project), settings)
        return self.known[key]
