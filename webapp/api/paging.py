"""Lists come a page at a time."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeVar

from django.core.paginator import Paginator
from pydantic import BaseModel, ConfigDict, Field
from rest_framework.utils.urls import replace_query_param

from environments.common.config import Config
from webapp.api.routing import ApiRequest

Item = TypeVar("Item")


class ApiOutput(BaseModel):
    """A response that is read from a stored object's attributes."""

    model_config = ConfigDict(from_attributes=True)


class Paging(Config):
    page: int = Field(1, ge=1, le=10**9)
    page_size: int = Field(100, ge=1, le=500)


class Page(BaseModel, Generic[Item]):
    count: int
    next: str | None
    results: list[Item]

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"

    @classmethod
    def of(
        cls,
        call: ApiRequest,
        paging: Paging,
        items: Any,
        show: Callable[[Any], Iterable[Any]] = list,
    ) -> Self:
        count = Paginator(items, paging.page_size).count
        end = paging.page * paging.page_size
        following = replace_query_param(call.request.build_absolute_uri(), "page", paging.page + 1)
        results = list(show(items[end - paging.page_size : end]))
        return cls(count=count, next=following if end < count else None, results=results)
