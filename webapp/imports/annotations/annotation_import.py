"""Storing the rows of a file as annotations: under the names that they give, never a member's."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from django.db import transaction

from environments.common.errors import InputError, errors_at
from environments.common.text import excerpt, make_storable, pluralize, quoted
from environments.formats.tables import Table
from environments.formats.trajectories import ImportedAnnotation
from webapp.accounts.access import Access
from webapp.accounts.models import Project
from webapp.database import among, batches
from webapp.imports.annotations.rollout_matching import RolloutMatcher
from webapp.imports.tables import uploads
from webapp.review.labels import annotations, taxonomy
from webapp.review.labels.annotation_files import SAME, AnnotationRow, content_digest, read
from webapp.review.models import ANSWERS, OUTCOMES, PREFERENCES, Annotation, Comment
from webapp.runs.models import Rollout, Run

Made = tuple[AnnotationRow, Annotation]


@dataclass
class AnnotationImport:
    access: Access
    run: Run | None  # for rows that name a task
    source: str  # stands for the author where a row names none
    model: str = ""  # that made those that name none
    is_anew: bool = False
    added: int = 0
    present: int = 0
    blank: int = 0
    faults: list[str] = field(default_factory=list)

    @property
    def message(self) -> str:
        counts = {"were there already": self.present, "rows hold no verdict": self.blank}
        more = "".join(f" {count:,} {what}." for what, count in counts.items() if count)
        return f"Imported {pluralize(self.added, 'annotation')}.{more}"

    def take(self, remarks: Iterable[ImportedAnnotation], is_strict: bool = True) -> None:
        """If strict, one bad row refuses all. Otherwise it is named in `faults`.

        All are checked first, and then stored in short transactions, which it is safe to repeat.
        """
        rows, made = [], []
        for remark in remarks:
            self.blank += not remark.values
            with self._checking(remark.place, is_strict):
                rows += (
                    [(remark.place, AnnotationRow.model_validate(remark.values))]
                    if remark.values
                    else []
                )
        placer = RolloutMatcher(
            self.access.project, self.run, [row for _, row in rows], self.is_anew
        )
        parents = {row.id for _, row in rows if not row.answers}
        for place, row in rows:
            with self._checking(place, is_strict):
                if row.answers and row.answers not in parents:
                    raise InputError(f"it answers the row {quoted(row.answers)}, which is missing")
                made.append((row, self._annotation(row, *placer.place(row))))
        self._labels = taxonomy.LabelLookup(self.access.project, "Imported")
        with transaction.atomic():
            self._labels(name for row, _ in made for name in row.labels)
        self._name_author([(row, each) for row, each in made if not (row.author or each.model)])
        self._by_id: dict[str, Annotation] = {}
        for is_answer in (False, True):
            for batch in batches(each for each in made if bool(each[0].answers) == is_answer):
                self._store(batch)

    @contextmanager
    def _checking(self, place: str, is_strict: bool) -> Iterator[None]:
        try:
            with errors_at(place):
                yield
        except InputError as error:
            if is_strict:
                raise
            self.faults.append(str(error))

    def _stored(self, made: list[Made]) -> Iterable[Annotation]:
        about = among({each.trajectory for _, each in made})
        return self.access.project.annotations.filter(trajectory__in=about).prefetch_related(
            "labels", "comments"
        )

    def _name_author(self, unsigned: list[Made]) -> None:
        """The file, unless it is an earlier file under another name."""
        said = defaultdict(set)
        for each in self._stored(unsigned) if unsigned else []:
            if each.is_imported and not each.deleted:
                said[each.author_name].add(content_digest(each, each.label_names, ""))
        marks = {content_digest(each, row.labels, "") for row, each in unsigned}
        earlier = (name for name, theirs in said.items() if marks <= theirs)
        name = next(earlier, excerpt(self.source, 150))
        for _, each in unsigned:
            each.author_name = name

    @transaction.atomic
    def _store(self, made: list[Made]) -> None:
        """A row that this project exported is known by its id, even if that has changed since."""
        list(Project.objects.select_for_update().filter(pk=self.access.project.pk))
        stored = list(self._stored(made))
        exported = {
            (str(e.pk), e.trajectory, e.created.isoformat(timespec="seconds")): e for e in stored
        }
        known = {
            content_digest(e, e.label_names, e.author_name): e for e in stored if not e.deleted
        }
        said = {(each.pk, comment.text) for each in stored for comment in each.thread}
        new, kept = [], []
        for row, annotation in made:
            annotation.answers = self._by_id.get(row.answers) if row.answers else None
            found = exported.get((row.id, annotation.trajectory, row.created))
            found = found or known.setdefault(
                content_digest(annotation, row.labels, annotation.author_name), annotation
            )
            new += [(annotation, self._labels(row.labels))] if found is annotation else []
            kept.append(found)
            self._by_id[row.id] = found
        annotations.create_many(new, self.access.author_name, "imported")
        Comment.objects.bulk_create(
            Comment(
                annotation=each, author_name=f"{excerpt(c.author, 150)} (imported)", text=c.text
            )
            for (row, _), each in zip(made, kept, strict=True)
            for c in row.comments
            if (each.pk, c.text) not in said
        )
        self.added, self.present = self.added + len(new), self.present + len(made) - len(new)

    def _annotation(
        self, row: AnnotationRow, rollout: Rollout, rival: Rollout | None
    ) -> Annotation:
        verdicts: tuple[str | None, ...] = (*OUTCOMES, None)
        if rival:
            verdicts = tuple(PREFERENCES)
        elif row.answers:
            verdicts = tuple(ANSWERS)
        if row.verdict not in verdicts:
            raise InputError(f"the verdict should be {' or '.join(filter(None, verdicts))}")
        if not (row.labels or row.verdict or row.text or row.root_cause):
            raise InputError("it has no label, verdict or text")
        values = {name: getattr(row, name) for name in SAME}
        values |= _at_message(rollout, row.message) if row.message is not None else {}
        for step in (values["step"], *row.cited):
            annotations.check_step(rollout, step, values["quote"])
        values |= {"severity": row.severity or "", "verdict": row.verdict or ""}
        return Annotation(
            project=self.access.project,
            trajectory=rollout.trajectory,
            rival=rival.trajectory if rival else None,
            author_name=excerpt(row.author, 150),
            model=row.model or self.model or excerpt(row.judge, 200),
            is_imported=True,
            is_final=row.adjudication and bool(row.verdict),
            resolved=row.resolved,
            **values,
        )


def _at_message(rollout: Rollout, number: int) -> dict[str, Any]:
    """The step that holds the source's message of that number. A user's message is its passage."""
    positions = rollout.source.positions if rollout.source else []
    if not 1 <= number <= len(positions):
        raise InputError(f"the rollout was imported with {pluralize(len(positions), 'message')}")
    step, role = positions[number - 1]
    stored = rollout.steps.filter(number=step).first() if role == "user" else None
    return {"step": step} | ({"quote": (stored.step.user or "").strip()[:2000]} if stored else {})


def import_upload(
    access: Access, run: Run | None, file: uploads.File | None, model: str
) -> AnnotationImport:
    if file is None:
        raise InputError("Choose a file.")
    intake = AnnotationImport(access, run, make_storable(file.name or "")[-150:], model)
    with tempfile.NamedTemporaryFile() as copy:
        copy.writelines(file.chunks())
        copy.flush()
        intake.take(read(Table(Path(copy.name), intake.source)))
    return intake
