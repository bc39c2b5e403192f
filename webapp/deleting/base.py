"""What every deletion has: a plan that is shown first, and that counts what it then deletes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import BaseModel, Field

from environments.common.text import counted
from webapp.work.leases import Hold

MOST_NAMES = 10
BATCH_ROWS = 900


class Loss(BaseModel):
    kind: str = Field(description="In the singular, such as “rollout”.")
    count: int
    names: list[str] = Field([], description=f"Of the first {MOST_NAMES}.")

    @classmethod
    def named(cls, kind: str, things: Iterable[Any]) -> "Loss":
        names = [thing.name for thing in things]
        return cls(kind=kind, count=len(names), names=names[:MOST_NAMES])

    @property
    def text(self) -> str:
        return counted(self.count, self.kind)


class Plan(BaseModel):
    kind: str
    name: str
    deletes: list[Loss] = Field(description="What goes with it.")
    notes: list[str] = Field(description="What stays, and what else happens.")


class Deletion(ABC):
    """It remembers what it has counted, so make one for each request."""

    kind: str
    name: str

    def check(self) -> None:  # noqa: B027 - most things can always be deleted
        """Raises `InputError` if it cannot be deleted."""

    @abstractmethod
    def losses(self) -> Iterable[Loss]: ...

    @abstractmethod
    def notes(self) -> Iterable[str]: ...

    @abstractmethod
    def _delete(self) -> None: ...

    def plan(self) -> Plan:
        self.check()
        losses = [loss for loss in self.losses() if loss.count]
        return Plan(kind=self.kind, name=self.name, deletes=losses, notes=list(self.notes()))

    @transaction.atomic
    def carry_out(self) -> None:
        self.check()
        self._delete()


def delete_in_batches(rows: QuerySet[Any], held: Hold) -> None:
    """For a worker. Others get to write between its transactions."""
    while ids := list(rows.order_by().values_list("pk", flat=True)[:BATCH_ROWS]):
        held.check()
        with held.writing():
            rows.filter(pk__in=ids).delete()
