"""Annotations to and from rows of a table."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from django.db import transaction
from django.db.models import QuerySet
from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from environments import jsondata
from environments.columns import written_list
from environments.errors import InputError, located
from environments.formats.tables import Table
from environments.formats.tables.writing import rearmed
from environments.formats.trajectories import Remark
from environments.formats.trajectories.base import Loose, Text
from environments.formats.trajectories.tau import failure_labels
from environments.tasks import TaskId
from environments.text import counted, excerpt, quoted, storable
from webapp.accounts.access import Access
from webapp.catalog import uploads
from webapp.database import among
from webapp.review import annotations, loading, taxonomy
from webapp.review.annotations import REVIEWABLE, ModelName, Severity, Words
from webapp.review.blinding import Sight
from webapp.review.finding import Id
from webapp.review.models import ANSWERS, OUTCOMES, PREFERENCES, Annotation, Comment, Label
from webapp.runs.models import Origin, Rollout, Run

MOST_ROWS = 200_000
_SAME = (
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
        *_SAME,
        "author",
        "model",
        "answers",
        "adjudication",
        "resolved",
        "created",
        "comments",
    ),
)


def rows(sight: Sight, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Of the annotations on these rollouts."""
    for batch in loading.rollouts(ids):
        chosen = {rollout.trajectory: rollout for rollout in batch}
        found = sight.annotations.filter(trajectory__in=chosen).prefetch_related(
            "labels", "comments"
        )
        for each in found:
            rival = chosen.get(each.rival or 0) or (
                each.rival and annotations.rollout_of(each.rival)
            )
            if rival or not each.rival:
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
        **{name: getattr(annotation, name) for name in _SAME},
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
    listed = written_list(value)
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


class _Said(Loose):
    author: Text = ""
    text: Words


class _Row(Loose):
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
    labels: Annotated[list[Text], BeforeValidator(_list)] = _named("labels", "label", default=[])
    severity: Annotated[Severity | None, BeforeValidator(_word)] = None
    root_cause: bool = False
    verdict: Annotated[
        Literal["success", "failure", "a", "b", "tie", "confirm", "reject"] | None,
        BeforeValidator(_word),
    ] = None
    text: Words = _named("text", "comment", "note", "notes", default="")
    author: Text = _named("author", "reviewer", "annotator", default="")
    model: ModelName = ""
    answers: Text = ""
    adjudication: bool = False
    resolved: bool = False
    comments: Annotated[list[_Said], BeforeValidator(_list)] = []

    @model_validator(mode="before")
    @classmethod
    def _filled(cls, data: dict[str, Any]) -> dict[str, Any]:
        cells = {k: v.strip() if isinstance(v, str) else v for k, v in data.items()}
        return {key: value for key, value in cells.items() if value != ""}


def read(table: Table) -> Iterator[Remark]:
    if table.count() > MOST_ROWS:
        raise InputError(f"{table.name}: more than {MOST_ROWS:,} rows, which is the limit")
    is_sheet = re.search(r"\.([ct]sv|xlsx)(\.gz)?$", table.name.lower())
    for row in table.rows():
        with located(row.place):
            is_agentrx = {"trajectory_id", "failures"} <= row.values.keys()
            cells = {k: rearmed(v) for k, v in row.values.items()} if is_sheet else row.values
            found = list(failure_labels(row.values)) if is_agentrx else [cells]
        yield from (Remark(row.place, values) for values in found)


@dataclass
class Intake:
    """Rows become annotations under the names that they give, never under a member's."""

    access: Access
    run: Run | None  # for rows that name a task
    source: str  # stands for the author where a row names none
    model: str = ""  # that made those that name none
    added: int = 0
    present: int = 0
    faults: list[str] = field(default_factory=list)

    @property
    def message(self) -> str:
        before = f" {self.present:,} were there already." if self.present else ""
        return f"Imported {counted(self.added, 'annotation')}.{before}"

    @transaction.atomic
    def take(self, remarks: Iterable[Remark], is_strict: bool = True) -> None:
        """If strict, one bad row refuses all. Otherwise it is named in `faults`."""
        self._labels = taxonomy.Finder(self.access.project, "Imported")
        self._rollouts: dict[Any, Rollout | None] = {}
        made = []
        for remark in remarks:
            try:
                with located(remark.place):
                    row = _Row.model_validate(remark.values)
                    made.append((row, self._annotation(row), self._labels(row.labels)))
            except InputError as error:
                if is_strict:
                    raise
                self.faults.append(str(error))
        by_id = self._store([each for each in made if not each[0].answers], {})
        self._store([each for each in made if each[0].answers], by_id)

    def _store(
        self, made: list[tuple[_Row, Annotation, list[Label]]], by_id: dict[str, Annotation]
    ) -> dict[str, Annotation]:
        stored = self.access.project.annotations.filter(
            deleted=False, trajectory__in=among({each.trajectory for _, each, _ in made})
        )
        known = {_mark(each, each.labels.all()): each for each in stored.prefetch_related("labels")}
        new, found = [], {}
        for row, annotation, labels in made:
            if row.answers and row.answers not in by_id:
                raise InputError(f"A row answers the row {quoted(row.answers)}, which is missing.")
            annotation.answers = by_id.get(row.answers) if row.answers else None
            found[row.id] = known.setdefault(_mark(annotation, labels), annotation)
            new += [(row, annotation, labels)] * (found[row.id] is annotation)
        by = annotations.name_of(self.access)
        annotations.create_many([(each, labels) for _, each, labels in new], by, "imported")
        Comment.objects.bulk_create(
            Comment(
                annotation=each,
                author_name=f"{excerpt(said.author, 150)} (imported)",
                text=said.text,
            )
            for row, each, _ in new
            for said in row.comments
        )
        self.added, self.present = self.added + len(new), self.present + len(made) - len(new)
        return found

    def _annotation(self, row: _Row) -> Annotation:
        rollout, rival = self._rollout(row.identity, row.rollout, row.task, row.attempt), None
        if row.rival or row.rival_identity or row.rival_attempt:
            rival = self._rollout(row.rival_identity, row.rival, row.task, row.rival_attempt)
            annotations.check_pair(rollout, rival)
        verdicts = PREFERENCES if rival else ANSWERS if row.answers else (*OUTCOMES, None)
        if row.verdict not in verdicts:
            raise InputError(f"the verdict should be {' or '.join(filter(None, verdicts))}")
        if not (row.labels or row.verdict or row.text or row.root_cause):
            raise InputError("it has no label, verdict or text")
        values = {name: getattr(row, name) for name in _SAME}
        values |= _at_message(rollout, row.message) if row.message is not None else {}
        for step in (values["step"], *row.cited):
            annotations.check_step(rollout, step, values["quote"])
        model = row.model or self.model
        values |= {"severity": row.severity or "", "verdict": row.verdict or "", "model": model}
        return Annotation(
            project=self.access.project,
            trajectory=rollout.trajectory,
            rival=rival.trajectory if rival else None,
            author_name=excerpt(row.author or ("" if model else self.source), 150),
            is_imported=True,
            is_final=row.adjudication and bool(row.verdict),
            resolved=row.resolved,
            **values,
        )

    @property
    def _candidates(self) -> QuerySet[Rollout]:
        runs = self.access.project.runs.all()
        return Rollout.objects.filter(REVIEWABLE, run__in=runs).select_related("run")

    def _rollout(
        self, identity: str, id_: int | None, task: str | None, attempt: int | None
    ) -> Rollout:
        """An id means nothing in another installation, so it has to fit the identity."""
        if (key := (identity, id_)) not in self._rollouts:
            found = self._candidates.filter(pk=id_).first() if id_ else None
            if identity and not (found and loading.identity(found) == identity):
                holders = Origin.objects.filter(identity=identity).values("rollout")
                alike = self._candidates.filter(pk__in=holders)
                found = alike.filter(run=self.run).first() or alike.last()
            self._rollouts[key] = found
        found = self._rollouts[key]
        if found and (identity or task in (None, found.task_key)):
            return found
        if found:
            raise InputError(f"rollout {found.pk} is an attempt at another task")
        if task is None or self.run is None or identity or id_:
            if identity or id_:
                raise InputError("its rollout is not in this project, or has not ended")
            raise InputError("it needs a “rollout”, or a “task” and a run to import into")
        attempts = self._attempts.get(task, [])
        attempts = [each for each in attempts if attempt in (None, each[0])]
        if len(attempts) != 1:
            which = f"task {quoted(task)}" + (f", attempt {attempt}" if attempt is not None else "")
            cause = "; add an “attempt” column, from 1" * (bool(attempts) and attempt is None)
            raise InputError(
                f"run {self.run.pk} has {len(attempts) or 'no'} rollouts of {which}{cause}"
            )
        return self._rollout("", attempts[0][1], None, None)

    @cached_property
    def _attempts(self) -> dict[str, list[tuple[int, int]]]:
        found = defaultdict(list)
        for task, *pair in self._candidates.filter(run=self.run).values_list(
            "task_key", "attempt", "id"
        ):
            found[task].append((pair[0], pair[1]))
        return found


def _at_message(rollout: Rollout, number: int) -> dict[str, Any]:
    """The step that holds the source's message of that number. A user's message is its passage."""
    positions = rollout.source.positions if rollout.source else []
    if not 1 <= number <= len(positions):
        raise InputError(f"the rollout was imported with {counted(len(positions), 'message')}")
    step, role = positions[number - 1]
    stored = rollout.steps.filter(number=step).first() if role == "user" else None
    return {"step": step} | ({"quote": (stored.step.user or "").strip()[:2000]} if stored else {})


def _mark(annotation: Annotation, labels: Iterable[Label]) -> str:
    names = ("trajectory", "rival", "answers_id", "author_name", "model", "is_final", *_SAME)
    return jsondata.digest(
        [[getattr(annotation, name) for name in names], sorted(x.pk for x in labels)]
    )


def take_upload(access: Access, run: Run | None, file: uploads.File | None, model: str) -> Intake:
    if file is None:
        raise InputError("Choose a file.")
    intake = Intake(access, run, storable(file.name or "")[-150:], model)
    with tempfile.NamedTemporaryFile() as copy:
        copy.writelines(file.chunks())
        copy.flush()
        intake.take(list(read(Table(Path(copy.name), intake.source))))
    return intake
