"""Bringing the database up to date, which every command that stores something does first."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from environments.common.errors import InputError
from webapp import datafolder
from webapp.accounts.models import Project
from webapp.accounts.projects import default_project
from webapp.work import secret_key, storage
from webapp.work.runtime import get_runtime


def prepare(*, needs_secret_key: bool = True) -> Project:
    """Migrate, and give the project that commands use."""
    get_runtime()  # so that a wrong sandbox setting is named at once
    with migration_lock():
        migrate()
        storage.mark()
        if needs_secret_key:
            secret_key.check()
        return default_project()


def migrate() -> None:
    executor = MigrationExecutor(connection)
    if connection.vendor == "sqlite" and not connection.introspection.table_names():
        _create_tables(executor)
    elif executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", verbosity=0, skip_checks=True)


def _create_tables(executor: MigrationExecutor) -> None:
    """Straight from the models, which takes a tenth of the time of running every migration."""
    with connection.schema_editor() as editor:
        editor.create_model(executor.recorder.Migration)
        for model in apps.get_models():
            editor.create_model(model)
        import_module("webapp.runs.migrations.0005_search").make(apps, editor)
        for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes()):
            executor.record_migration(migration)  # type: ignore[call-arg, arg-type]


@contextmanager
def migration_lock() -> Iterator[None]:
    """Several commands may start on a new database at once, and on several hosts."""
    with datafolder.lock(settings.DATA):
        try:
            connection.ensure_connection()
            _on_postgresql("SET idle_in_transaction_session_timeout = 0")
            _on_postgresql("SELECT pg_advisory_lock(hashtext('rewardlab set-up'))")
        except OperationalError as error:
            raise InputError(f"the database cannot be opened: {error}") from error
        try:
            yield
        finally:
            if connection.vendor == "postgresql":
                connection.close()  # which undoes both


def _on_postgresql(statement: str) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(statement)
