"""`rewardlab backup` and `rewardlab restore`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import connection
from rich.console import Console
from rich.text import Text

from environments.common.errors import InputError
from environments.common.text import join_names, pluralize
from webapp.accounts import connections
from webapp.backup import archive
from webapp.cli import install
from webapp.webhooks import webhooks


def backup(arguments: Namespace) -> None:
    with install.migration_lock():
        if not connection.introspection.table_names():
            raise InputError("the database is empty; check REWARDLAB_DATA and DATABASE_URL")
    install.prepare(needs_secret_key=False)
    with _status("Backing up") as tell:
        manifest = archive.write(arguments.file, tell)
    print(f"Backed up {_contents(manifest)} to {arguments.file}.")
    place = (
        "REWARDLAB_SECRET_KEY" if settings.HAS_GIVEN_SECRET_KEY else settings.DATA / "secret-key"
    )
    print("Its model keys and webhooks can be read only with the secret key, which it lacks.")
    print(f"Keep a copy of {place} apart from it.")


def restore(arguments: Namespace) -> None:
    with install.migration_lock(), _status("Restoring") as tell:
        manifest = archive.read(arguments.file, tell)
        install.migrate()
        if connection.vendor == "postgresql":  # or queries are slow until it gets round to that
            tell("statistics")
            connection.cursor().execute("VACUUM ANALYZE")
    install.prepare(needs_secret_key=False)
    print(f"Restored {_contents(manifest)}.")
    if names := connections.with_unreadable_keys():
        print(f"Set the earlier secret key, or enter the API keys again of: {join_names(names)}.")
    if names := webhooks.with_unreadable_addresses():
        print(f"Set the earlier secret key, or add these webhooks again: {join_names(names)}.")


@contextmanager
def _status(doing: str) -> Iterator[archive.Tell]:
    with Console(stderr=True).status(doing) as status:
        yield lambda what: status.update(Text(f"{doing}: {what}"))


def _contents(manifest: archive.BackupManifest) -> str:
    tables = {"catalog_environment": "environment", "runs_run": "run", "runs_rollout": "rollout"}
    counts = [pluralize(manifest.rows[table], noun) for table, noun in tables.items()]
    return f"{', '.join(counts)} and {pluralize(manifest.files, 'stored file')}"
