"""The column mapper: choices in selects become the same mapping that a folder or the API gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.formats.attempts import at_path
from environments.formats.tables import TableRow
from webapp.catalog.models import Upload, Version
from webapp.imports.tables import uploads
from webapp.imports.tables.merging import TaskImport
from webapp.pages.forms.base import Form

MAX_PATHS = 300


class ColumnMapper(Form, ABC):
    def __init__(self, request: HttpRequest, upload: Upload, version: Version) -> None:
        super().__init__()
        self.upload = upload
        self.version = version
        self.rows = uploads.open_table(upload).head(uploads.SAMPLE_ROWS)
        self.paths = dict(list(_paths(self.rows).items())[:MAX_PATHS])
        self.memory = f"mapping:{upload.purpose}:{upload.environment_id}"
        if request.method == "POST":
            self.choices: dict[str, Any] = {
                **request.POST.dict(),
                **{name: request.POST.getlist(name) for name in ("replies", "fields", "options")},
            }
        else:
            self.choices = self._recalled(request.session.get(self.memory)) or self.suggest()

    def remember(self, request: HttpRequest) -> None:
        """For another try, or for the next file with the same columns."""
        request.session[self.memory] = [self.upload.pk, sorted(self.paths), self.choices]

    def _recalled(self, memory: Any) -> dict[str, Any] | None:
        if not memory:
            return None
        upload, paths, choices = memory
        if upload != self.upload.pk:
            afresh = {"mode": "add", "note": "", "name": self.upload.name}
            choices = {**choices, **afresh}
        return {**choices, "base": self.version.number} if paths == sorted(self.paths) else None

    @abstractmethod
    def suggest(self) -> dict[str, Any]:
        """The choices to start from."""

    @abstractmethod
    def options(self) -> TaskImport | uploads.AttemptImport: ...

    def _first(self, names: str) -> str:
        return next((name for name in names.split() if name in self.paths), "")

    def _sample(self, path: str, row: int = 0) -> str:
        try:
            return jsondata.as_text(at_path(self.rows[row].values, path))
        except InputError:
            return ""

    @property
    def samples(self) -> list[tuple[str, str]]:
        """Each column, with the start of its first value."""
        return [(path, excerpt(self._sample(path), 90)) for path in self.paths]


def _paths(rows: list[TableRow]) -> dict[str, tuple[str, ...]]:
    """Every column and nested key of the sample, by its dotted name."""

    def walk(values: dict[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for key, value in values.items():
            yield (*keys, key)
            if isinstance(value, dict) and len(keys) < 2:
                yield from walk(value, (*keys, key))

    return {".".join(keys): keys for row in rows for keys in walk(row.values, ())}
