"""What every deletion has: a plan that is shown first, and that counts what it then deletes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import BaseModel, Field

from environments.common.text import pluralize
from webapp.work.leases import HeldLease

MAX_NAMES = 10
BATCH_ROWS = 900


class DeletedItems(BaseModel):
    kind: str = Field(description="In the singular, such as “rollout”.")
    count: int
    names: list[str] = Field([], description=f"Of the first {MAX_NAMES}.")

    @classmethod
    def named(cls, kind: str, things: Iterable[Any]) -> "DeletedItems":
        names = [thing.name for thing in things]
        return cls(kind=kind, count=len(names), names=names[:MAX_NAMES])

    @property
    def text(self) -> str:
        return pluralize(self.count, self.kind)


class DeletionPlan(BaseModel):
    kind: str
    name: str
    deletes: list[DeletedItems] = Field(description="What goes with it.")
    notes: list[str] = Field(description="What stays, and what else happens.")


class Deletion(ABC):
    """It remembers what it has counted, so make one for each request."""

    kind: str
    name: str

    def check(self) -> None:  # noqa: B027 - most things can always be deleted
        """Raises `InputError` if it cannot be deleted."""

    @abstractmethod
    def losses(self) -> Iterable[DeletedItems]: ...

    @abstractmethod
    def notes(self) -> Iterable[str]: ...

    @abstractmethod
    def _delete(self) -> None: ...

    def plan(self) -> DeletionPlan:
        self.check()
        losses = [loss for loss in self.losses() if loss.count]
        return DeletionPlan(
            kind=self.kind, name=self.name, deletes=losses, notes=list(self.notes())
        )

    @transaction.atomic
    def carry_out(self) -> None:
        self.check()
        self._delete()


def delete_in_batches(rows: QuerySet[Any], held: HeldLease) -> None:
    """For a worker. Others get to write between its transactions."""
    while ids := list(rows.order_by().values_list("pk", flat=True)[:BATCH_ROWS]):
        held.check()
        with held.writing():
            rows.filter(pk__in=ids).delete()
