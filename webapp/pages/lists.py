"""Filtering and paging by the query string, so that every view of a list has an address."""

from typing import Any, TypeVar
from urllib.parse import urlencode

from django.core.paginator import Page, Paginator
from django.http import HttpRequest, QueryDict
from pydantic import BaseModel

from environments.common.config import Config
from webapp.api.routing import query_values

Filter = TypeVar("Filter", bound=BaseModel)


def filter_from(request: HttpRequest, model: type[Filter]) -> Filter:
    return filter_in(request.GET, model)


def filter_in(query: QueryDict, model: type[Filter]) -> Filter:
    values = query_values(model, query)
    return model.model_validate({k: v for k, v in values.items() if k in model.model_fields})


def query_of(chosen: Config) -> str:
    return urlencode(chosen.plain(), doseq=True)


def page_of(request: HttpRequest, items: Any, size: int = 50, name: str = "page") -> Page[Any]:
    return Paginator(items, size).get_page(request.GET.get(name))
