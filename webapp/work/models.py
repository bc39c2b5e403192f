from django.db import models


class Lease(models.Model):
    """The right to work on one thing, and to write its results."""

    work = models.CharField(max_length=60, primary_key=True)  # such as "run:12"
    token = models.UUIDField()
    expires = models.DateTimeField()


class Worker(models.Model):
    name = models.CharField(max_length=300, primary_key=True)
    seen = models.DateTimeField()
