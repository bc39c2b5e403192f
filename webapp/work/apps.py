from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate, pre_migrate


class WorkConfig(AppConfig):
    """SQLite changes a column by copying its table, and then forgets the ids of deleted rows.

    A reused id could inherit a deleted rollout's annotations, so we restore the counters.
    """

    name = "webapp.work"
    _last_ids: dict[str, int]

    def ready(self) -> None:
        self._last_ids = {}
        pre_migrate.connect(self._note_last_ids, sender=self)
        post_migrate.connect(self._restore_last_ids, sender=self)

    def _note_last_ids(self, using: str, **_: Any) -> None:
        database = connections[using]
        if database.vendor == "sqlite" and database.introspection.table_names():
            with database.cursor() as cursor:
                cursor.execute("SELECT name, seq FROM sqlite_sequence")
                self._last_ids = dict(cursor.fetchall())

    def _restore_last_ids(self, using: str, **_: Any) -> None:
        with connections[using].cursor() as cursor:
            for table, last_id in self._last_ids.items():
                statement = "UPDATE sqlite_sequence SET seq = MAX(seq, %s) WHERE name = %s"
                cursor.execute(statement, [last_id, table])
        self._last_ids = {}
