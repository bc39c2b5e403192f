from django.db import models

from webapp.database import JsonText


class FormSubmission(models.Model):
    """A form that was sent lately, kept so that sending it again does nothing more."""

    digest = models.CharField(max_length=64, primary_key=True)
    created = models.DateTimeField(auto_now_add=True, db_index=True)
    outcome = JsonText(null=True)  # the answer's status, headers and cookies, once there is one
