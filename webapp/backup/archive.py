"""The backup file: a zip of the tables, the store and the uploads that still wait."""

import io
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from django.apps import apps
from django.core.files.storage import default_storage
from django.db import DatabaseError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from pydantic import BaseModel, ValidationError

from environments.common.errors import InputError
from environments.common.files import clean_path
from webapp.backup import tables
from webapp.catalog.models import Upload
from webapp.database import batches
from webapp.work import garbage_collection, leases, storage

FORMAT = 1
MANIFEST = "rewardlab.json"

Tell = Callable[[str], None]


class BackupManifest(BaseModel):
    format: int
    migrations: list[tuple[str, str]]
    rows: dict[str, int]
    last_ids: dict[str, int]
    files: int = 0


def write(path: Path, tell: Tell = lambda _: None) -> BackupManifest:
    """The app may go on meanwhile. What the tables refer to is in the store before they do."""
    if path.exists():
        raise InputError(f"{path} exists already; name a new file, such as lab.zip")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if unavailable_reason := storage.unavailable_reason():
        raise InputError(f"the backup would lack the snapshots. {unavailable_reason}")
    draft = path.with_name(f"{path.name}.part")
    graph = MigrationExecutor(connection).loader.graph
    manifest = BackupManifest(format=FORMAT, migrations=graph.leaf_nodes(), rows={}, last_ids={})
    try:
        draft.touch(0o600)
        with _no_clearing(tell), draft.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                _write_tables(archive, manifest, tell)
                tell("the store")
                _write_store(archive, manifest)
                archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    except OSError as error:
        raise InputError(f"the backup was not written: {error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return manifest


@contextmanager
def _no_clearing(tell: Tell) -> Iterator[None]:
    while True:
        with leases.hold(garbage_collection.WORK) as held:
            if held:
                yield
                return
        tell("waiting for a worker that clears the store, or another backup")
        time.sleep(1)


def _write_tables(archive: zipfile.ZipFile, manifest: BackupManifest, tell: Tell) -> None:
    with tables.consistent_read():
        for name in Upload.objects.exclude(file="").values_list("file", flat=True):
            with (
                suppress(FileNotFoundError),
                default_storage.open(name) as source,
                archive.open(f"uploads/{name}", "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(source, member)
        for table, model in tables.backed_up_models(apps).items():
            tell(table)
            count = -1  # the first line names the columns
            with archive.open(f"tables/{table}.jsonl", "w", force_zip64=True) as member:
                for batch in batches(tables.dump_rows(model), 200):
                    member.write("".join(f"{line}\n" for line in batch).encode())
                    count += len(batch)
            manifest.rows[table], manifest.last_ids[table] = count, tables.last_id(model)


def _write_store(archive: zipfile.ZipFile, manifest: BackupManifest) -> None:
    with ThreadPoolExecutor(8) as pool:
        for kind in reversed(storage.KINDS):  # the notes first, since they refer to snapshots
            blobs = storage.open_blob_store(kind)
            for names in batches((each.name for each in blobs if "." not in each.name), 32):
                for name, content in zip(names, pool.map(blobs.read, names), strict=True):
                    if content is not None:
                        archive.writestr(f"{kind}/{name}", content, zipfile.ZIP_STORED)
                        manifest.files += 1


def read(path: Path, tell: Tell = lambda _: None) -> BackupManifest:
    """Into a database that holds nothing. It is left as the backup's release had it."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive)
            _make_empty()
            layout = MigrationExecutor(connection).migrate(manifest.migrations)
            tell("the store")
            _read_files(archive)
            _read_tables(archive, manifest, tables.backed_up_models(layout.apps), tell)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a whole backup of Rewardlab") from error
    except (OSError, DatabaseError) as error:
        raise InputError(f"the backup was not restored: {error}") from error
    return manifest


def _manifest(archive: zipfile.ZipFile) -> BackupManifest:
    with archive.open(MANIFEST) as member:
        text = member.read(1_000_000)
    with suppress(ValidationError):
        manifest = BackupManifest.model_validate_json(text)
        known = MigrationExecutor(connection).loader.graph.nodes
        if manifest.format == FORMAT and all(each in known for each in manifest.migrations):
            return manifest
    raise InputError("a later release of Rewardlab made this backup; upgrade, and try again")


def _make_empty() -> None:
    present = connection.introspection.table_names()
    with connection.cursor() as cursor:
        for table in {"accounts_user", "catalog_environment"}.intersection(present):
            cursor.execute(f"SELECT 1 FROM {table} LIMIT 1")
            if cursor.fetchone():
                raise InputError(
                    "the database holds users or environments; restore into a new one, "
                    "with another REWARDLAB_DATA or DATABASE_URL"
                )
    ours = {m._meta.db_table for m in apps.get_models(include_auto_created=True)}
    with connection.schema_editor() as editor:
        for table in {*ours, "runs_search", "django_migrations"}.intersection(present):
            editor.execute(editor.sql_delete_table % {"table": editor.quote_name(table)})


def _read_files(archive: zipfile.ZipFile) -> None:
    def put(member: str) -> None:
        kind, _, name = member.partition("/")
        if kind in storage.KINDS:
            storage.open_blob_store(kind).write(clean_path(name), archive.read(member))
        elif kind == "uploads" and not default_storage.exists(clean_path(name)):
            with archive.open(member) as source:
                default_storage.save(name, source)

    with ThreadPoolExecutor(8) as pool:
        for batch in batches(archive.namelist()):
            list(pool.map(put, batch))


def _read_tables(
    archive: zipfile.ZipFile, manifest: BackupManifest, models: dict[str, tables.Model], tell: Tell
) -> None:
    with transaction.atomic():
        if connection.vendor == "postgresql":  # the search index then grows in fewer, larger steps
            connection.cursor().execute("SET LOCAL gin_pending_list_limit = '256MB'")
            connection.cursor().execute("SET LOCAL work_mem = '512MB'")
        for table, count in manifest.rows.items():
            tell(table)
            with io.TextIOWrapper(archive.open(f"tables/{table}.jsonl"), "utf-8") as lines:
                tables.load_rows(models[table], lines)
            if models[table]._base_manager.count() != count:
                raise ValueError(table)
            tables.set_last_id(models[table], manifest.last_ids[table])
