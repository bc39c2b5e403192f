from django.db import models

from webapp.database import JsonText


class Lease(models.Model):
    """The right to work on one thing, and to write its results."""

    work = models.CharField(max_length=60, primary_key=True)  # such as "run:12"
    token = models.UUIDField()
    expires = models.DateTimeField()


class Worker(models.Model):
    name = models.CharField(max_length=300, primary_key=True)
    seen = models.DateTimeField()
    sandbox_trouble = models.TextField(blank=True)


class Errand(models.Model):
    """Short work that needs a sandbox, and that a request is waiting for."""

    kind = models.CharField(max_length=20)
    order = JsonText()
    answer = JsonText(null=True)
    created = models.DateTimeField(auto_now_add=True)

    @property
    def work(self) -> str:
        return f"errand:{self.pk}"
