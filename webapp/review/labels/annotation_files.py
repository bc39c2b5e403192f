"""Annotations to and from rows of a table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from environments.common import jsondata
from environments.common.columns import normalize_name, parse_list
from environments.common.errors import InputError, errors_at
from environments.formats.tables import Table
from environments.formats.tables.writing import unescape_formula
from environments.formats.trajectories import ImportedAnnotation
from environments.formats.trajectories.base import LenientModel, Text
from environments.formats.trajectories.pairs import judge_verdict
from environments.formats.trajectories.tau import failure_labels
from environments.tasks import TaskId
from webapp.review.blinding import Visibility
from webapp.review.labels import annotations
from webapp.review.labels.annotations import ModelName, Severity, Words
from webapp.review.labels.taxonomy import LabelName
from webapp.review.models import Annotation
from webapp.review.search import loading
from webapp.review.search.filters import Id
from webapp.runs.models import Rollout

MAX_ROWS = 50_000
SAME = (
    "occasion",
    "step",
    "cited",
    "quote",
    "occurrence",
    "severity",
    "root_cause",
    "verdict",
    "text",
)
COLUMNS = (
    *("id", "rollout", "identity", "task", "attempt", "rival", "rival_identity", "rival_attempt"),
    *(
        "labels",
        *SAME,
        "author",
        "model",
        "answers",
        "adjudication",
        "resolved",
        "created",
        "comments",
    ),
)


def export_rows(visibility: Visibility, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Of the annotations on these rollouts."""
    for batch in loading.rollouts_in_batches(ids):
        chosen = {rollout.trajectory: rollout for rollout in batch}
        found = visibility.annotations.filter(trajectory__in=chosen).prefetch_related(
            "labels", "comments"
        )
        known = {None, *(each.pk for each in found)}
        for each in found:
            rival = chosen.get(each.rival or 0) or (
                each.rival and annotations.rollout_of(each.rival)
            )
            if (rival or not each.rival) and each.answers_id in known:
                yield _row(each, chosen[each.trajectory], rival or None)


def _row(annotation: Annotation, rollout: Rollout, rival: Rollout | None) -> dict[str, Any]:
    return {
        "id": annotation.pk,
        "rollout": rollout.pk,
        "identity": loading.identity(rollout),
        "task": rollout.task_key,
        "attempt": rollout.attempt,
        "rival": rival and rival.pk,
        "rival_identity": rival and loading.identity(rival),
        "rival_attempt": rival and rival.attempt,
        "labels": annotation.label_names,
        **{name: getattr(annotation, name) for name in SAME},
        "author": annotation.author_name,
        "model": annotation.model,
        "answers": annotation.answers_id,
        "adjudication": annotation.is_final,
        "resolved": annotation.resolved,
        "created": annotation.created.isoformat(timespec="seconds"),
        "comments": [{"author": c.author_name, "text": c.text} for c in annotation.comments.all()],
    }


def _list(value: Any) -> Any:
    """A label may hold a comma, so a cell has semicolons between them."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    listed = parse_list(value)
    return (
        list(filter(None, map(str.strip, re.split("[;\n]", value)))) if listed is None else listed
    )


def _word(value: Any) -> str:
    text = jsondata.as_text(value).strip().lower()
    return {"pass": "success", "passed": "success", "fail": "failure", "failed": "failure"}.get(
        text, text
    )


def _named(*names: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


Number = Annotated[int, Field(ge=0, le=10**9)]


class _ReplyRow(LenientModel):
    author: Text = ""
    text: Words


class AnnotationRow(LenientModel):
    id: Text = ""
    rollout: Id | None = _named("rollout", "rollout_id")
    identity: Text = ""
    task: TaskId | None = _named("task", "task_id")
    attempt: Number | None = None
    rival: Id | None = None
    rival_identity: Text = ""
    rival_attempt: Number | None = None
    occasion: Text = Field("", max_length=40)
    step: Number | None = None
    message: Number | None = None
    cited: Annotated[list[Number], BeforeValidator(_list)] = []
    quote: Words = ""
    occurrence: Number = 0
    labels: Annotated[list[LabelName], BeforeValidator(_list)] = _named(
        "labels", "label", default=[]
    )
    severity: Annotated[Severity | None, BeforeValidator(_word)] = None
    root_cause: bool = False
    verdict: Annotated[
        Literal["success", "failure", "a", "b", "tie", "confirm", "reject"] | None,
        BeforeValidator(_word),
    ] = None
    text: Words = _named("text", "comment", "note", "notes", default="")
    author: Text = _named("author", "reviewer", "annotator", default="")
    model: ModelName = ""
    judge: Text = ""  # a model, for want of its name
    answers: Text = ""
    adjudication: bool = False
    resolved: bool = False
    created: Text = ""
    comments: Annotated[list[_ReplyRow], BeforeValidator(_list)] = []

    @model_validator(mode="before")
    @classmethod
    def _filled(cls, data: dict[str, Any]) -> dict[str, Any]:
        cells = {k: v.strip() if isinstance(v, str) else v for k, v in data.items()}
        return {key: value for key, value in cells.items() if value != ""}


def read(table: Table) -> Iterator[ImportedAnnotation]:
    """One without values is a row on which a model gave no verdict."""
    if table.count() > MAX_ROWS:
        raise InputError(f"{table.name}: more than {MAX_ROWS:,} rows, which is the limit")
    is_sheet = re.search(r"\.([ct]sv|xlsx)(\.gz)?$", table.name.lower())
    for row in table.rows():
        with errors_at(row.place):
            is_agentrx = {"trajectory_id", "failures"} <= row.values.keys()
            cells = (
                {k: unescape_formula(v) for k, v in row.values.items()} if is_sheet else row.values
            )
            found = list(failure_labels(row.values)) if is_agentrx else [cells]
            if {"idx", "gpt_result"} <= cells.keys():
                said = judge_verdict(cells)
                found = [said and {**said, "judge": Path(table.name).stem}]
        yield from (ImportedAnnotation(row.place, values) for values in found)


def content_digest(annotation: Annotation, labels: Iterable[str], author: str) -> str:
    names = ("trajectory", "rival", "answers_id", "model", "is_final", *SAME)
    values = [getattr(annotation, name) for name in names]
    return jsondata.digest([values, author, sorted(set(map(normalize_name, labels)))])
