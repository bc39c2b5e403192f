"""Bringing the data folder up to date, which every command that stores something does first."""

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from environments.errors import InputError
from webapp import datafolder
from webapp.accounts.models import Project
from webapp.accounts.projects import default_project
from webapp.work.lab import lab


def prepare() -> Project:
    """Migrate, and give the project that commands use."""
    lab()  # so that a wrong sandbox setting is named at once
    with datafolder.lock(settings.DATA):
        try:
            executor = MigrationExecutor(connection)
        except OperationalError as error:
            raise InputError(f"the database cannot be opened: {error}") from error
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, skip_checks=True)
        return default_project()
