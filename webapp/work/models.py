import uuid

from django.db import models
from django.db.models.functions import Now

from webapp.database import JsonText


class Lease(models.Model):
    """The right to work on one thing, and to write its results."""

    work = models.CharField(max_length=60, primary_key=True)  # such as "run:12"
    token = models.UUIDField()
    taken = models.DateTimeField(db_default=Now())
    expires = models.DateTimeField()
    crashes = models.PositiveIntegerField(db_default=0)  # holders in a row who let it expire
    paused_until = models.DateTimeField(null=True)  # workers leave the work alone until then


class LimitShare(models.Model):
    """One holder's part of a limit that holds across workers."""

    name = models.CharField(max_length=60, db_index=True)  # such as "connection:3"
    holder = models.UUIDField(primary_key=True)
    wanted = models.PositiveIntegerField()
    held = models.PositiveIntegerField()  # it never has more than this in use
    expires = models.DateTimeField()


class Worker(models.Model):
    name = models.CharField(max_length=300, primary_key=True)
    seen = models.DateTimeField()
    sandbox_trouble = models.TextField(blank=True)
    facts = JsonText(default=dict)  # for the System page


class StoreStatus(models.Model):
    """The one row about the store: what this database is called there, and its last clearing."""

    name = models.UUIDField(default=uuid.uuid4)
    is_marked = models.BooleanField(default=False)  # the name has been written into a store
    token = models.CharField(max_length=32, db_default="")  # which it last left in the store
    last_token = models.CharField(max_length=32, db_default="")  # while that is being written
    secret_digest = models.CharField(max_length=64, db_default="")  # of its processes' secret key
    cleared = models.DateTimeField(null=True)
    erased = models.DateTimeField(null=True)  # workers drop what they cached before this
    files = models.PositiveBigIntegerField(default=0)
    size = models.PositiveBigIntegerField(default=0)
    freed = models.PositiveBigIntegerField(default=0)


class CleanupRequest(models.Model):
    """Says that the store may hold what nothing refers to, all of it written before `until`."""

    class Step(models.TextChoices):
        TRASH = "trash"  # move it there
        FORGET = "forget"  # drop the caches' claims on it, and then erase it
        ERASE = "erase"  # remove it at once, from the trash too

    until = models.DateTimeField()
    step = models.CharField(max_length=10, choices=Step, db_default=Step.TRASH.value)


class WorkerCall(models.Model):
    """Short work that needs a sandbox, and that a request is waiting for."""

    kind = models.CharField(max_length=20)
    is_share = models.BooleanField(db_default=False)  # of a batch that all workers work on
    order = JsonText()
    answer = JsonText(null=True)
    created = models.DateTimeField(auto_now_add=True)

    @property
    def work(self) -> str:
        return f"{'share' if self.is_share else 'errand'}:{self.pk}"
