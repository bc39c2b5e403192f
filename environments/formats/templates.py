"""Jinja templates over a row. They are users' code, so they render in the guarded pool."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, islice
from string import ascii_uppercase
from typing import Annotated, Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing
from pydantic import AfterValidator

from environments.common import limits, process_pool
from environments.common.columns import get_column, no_such_column, normalize_name, parse_list
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.formats.tables import TableRow

_Rendered = dict[str, str] | str | process_pool.PoolFailure  # text is the cause of a fault


class _RowContext(Context):
    """Names are the row's columns. `row["any name"]` reaches the ones that are no identifier.

    `_row` is the same, for a file with a column that is itself called "row".
    """

    def resolve_or_missing(self, key: str) -> Any:
        found = super().resolve_or_missing(key)
        if found is missing:
            values = self.parent[_VALUES]
            found = values.get(
                normalize_name(key), _Columns(values) if key in ("row", "_row") else missing
            )
        if found is missing:
            return _MissingValue(no_such_column(key, self.parent[_VALUES]))
        return found


class _MissingValue(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    """An error wherever it is used, except that `a.b | default(...)` may reach through it."""


class _Columns(dict[str, Any]):
    def __missing__(self, key: Any) -> Any:
        try:
            return get_column(self, str(key))
        except InputError as error:
            return _MissingValue(str(error))


class _TemplateEnvironment(ImmutableSandboxedEnvironment):
    context_class = _RowContext

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Data comes first: `order.items` is the key, not the dictionary's method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _finalize(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _to_json(value)


def _cut(value: Any, marker: str, *, after: bool) -> str:
    text = _finalize(value)
    if marker not in text:
        raise InputError(f"{quoted(text)} does not hold {quoted(marker)}")
    return (text.rpartition(marker)[2] if after else text.rpartition(marker)[0]).strip()


def _options(cells: Any) -> list[str]:
    """A question's options, from a cell for each or from one that lists them."""
    cells = list(cells) if isinstance(cells, list | tuple) else [cells]
    if len(cells) == 1:
        only = cells[0]
        if isinstance(only, dict):  # {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
            only = only.get("text", list(only.values()))
        cells = only if isinstance(only, list) else parse_list(_finalize(only)) or cells
    texts = [_finalize(cell).strip() for cell in cells]
    while texts and not texts[-1]:  # only at the end, or the letters would shift
        texts.pop()
    if len(texts) < 2:
        raise InputError("a question needs two options or more, each in a cell or all in a list")
    return texts


def _lettered(cells: Any) -> str:
    return "\n".join(map("{}) {}".format, ascii_uppercase, _options(cells)))


_VALUES = " values"  # no template can spell this name
_JINJA = _TemplateEnvironment(
    undefined=_MissingValue, keep_trailing_newline=True, finalize=_finalize
)
_JINJA.filters["after"] = lambda value, marker: _cut(value, marker, after=True)
_JINJA.filters["before"] = lambda value, marker: _cut(value, marker, after=False)
_JINJA.filters["trim"] = lambda value, chars=None: _finalize(value).strip(chars)


def _to_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own `tojson` escapes for HTML and sorts the keys, which would change a prompt."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=_not_data)


def _not_data(value: Any) -> Any:
    if isinstance(value, Iterable):
        return list(value)  # an undefined name raises here, and says what is missing
    raise InputError("gives a function or an object where text was expected")


_JINJA.filters |= {"tojson": _to_json, "options": _options, "lettered": _lettered}


def check_syntax(source: str) -> str:
    try:
        _JINJA.parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"the template is broken: {error.message}") from error
    except RecursionError as error:
        raise ValueError("the template is nested too deeply") from error
    return source


Template = Annotated[str, AfterValidator(check_syntax)]


def render_rows(
    templates: dict[str, str], rows: Iterable[TableRow]
) -> Iterator[tuple[TableRow, dict[str, str]]]:
    """Each row with its rendered templates. The first fault names its row and template."""
    for batch, results in _rendered_ahead(templates, iter(rows)):
        for row, result in zip(batch, results, strict=True):
            if isinstance(result, process_pool.PoolFailure):
                raise InputError(f"{row.place}: a template was stopped, as {result.value}")
            if isinstance(result, str):
                raise InputError(f"{row.place}: {result}")
            yield row, result


def _rendered_ahead(
    templates: dict[str, str], rows: Iterator[TableRow]
) -> Iterator[tuple[list[TableRow], Iterable[_Rendered]]]:
    """While the caller uses one batch, the pool starts on the next."""

    def start(batch: list[TableRow]) -> Iterable[_Rendered]:
        """Only its first slice is waited for, since each row may take the whole time limit."""
        jobs = [(templates, row.values) for row in batch]
        slices = process_pool.map_with_time_limit(_render, jobs, limits.TEMPLATE_SECONDS)
        return chain(next(slices, []), chain.from_iterable(slices))

    with ThreadPoolExecutor(1) as thread:
        batch = list(islice(rows, process_pool.BATCH))
        started = thread.submit(start, batch)
        while batch:
            following = list(islice(rows, process_pool.BATCH))
            results, started = started.result(), thread.submit(start, following)
            yield batch, results
            batch = following


def _render(job: tuple[dict[str, str], dict[str, Any]]) -> dict[str, str] | str:
    templates, values = job
    names = {**_JINJA.globals, **values, _VALUES: values}
    rendered = {}
    for name, source in templates.items():
        try:
            template = _compiled(source)
            text = "".join(template.root_render_func(template.new_context(names, shared=True)))
        except (MemoryError, RecursionError):
            raise
        except Exception as error:  # a template can raise anything that Python can
            return f"{name}: {make_storable(str(error))}"
        if len(text) > limits.ROW_BYTES:
            return f"{name}: longer than {limits.format_size(limits.ROW_BYTES)}, the limit"
        rendered[name] = make_storable(text)
    return rendered


@lru_cache(maxsize=256)
def _compiled(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)
