"""Typed functions as API views. The annotations give both the validation and the OpenAPI schema.

An endpoint takes `call`, then the values in its path, and any of `query`, `body` and `file`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_origin, get_type_hints

from django.db.models import Model, QuerySet
from django.http import FileResponse, Http404, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.urls import URLPattern, path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel
from rest_framework import exceptions
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from webapp.accounts.access import Access
from webapp.api import components, errors  # noqa: F401 - importing components puts it to use
from webapp.review.blinding import Visibility

Stored = TypeVar("Stored", bound=Model)
Function = TypeVar("Function", bound=Callable[..., Any])

_OTHER_RESPONSES: dict[type, dict[Any, Any]] = {
    type(None): {204: None},
    FileResponse: {(200, "*/*"): OpenApiTypes.BINARY},
}
_FILE_FORM = {
    "multipart/form-data": {
        "type": "object",
        "properties": {"file": {"type": "string", "format": "binary"}},
        "required": ["file"],
    }
}


@dataclass(frozen=True)
class ApiRequest:
    request: Request
    access: Access

    @cached_property
    def visibility(self) -> Visibility:
        return Visibility(self.access)

    def load(
        self, candidates: QuerySet[Stored], *, while_blind: bool = False, **lookup: Any
    ) -> Stored:
        """What another project holds is not found, just like what does not exist.

        To someone who reviews a run blind to the reward, the run and its rollouts are refused,
        unless the endpoint shows no reward and says so with `while_blind`.
        """
        found = candidates.filter(**lookup).first()
        if found is None:
            kind = candidates.model._meta.verbose_name
            raise Http404(f"There is no such {kind} in this project.")
        if not while_blind:
            self.visibility.check_object(found)
        return found


def endpoint(rank: str, status: int = 200) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        vars(function).update(rank=rank, status=status)
        return function

    return mark


def route(pattern: str, tag: str, **methods: Callable[..., Any]) -> URLPattern:
    members: dict[str, Any] = {name: _method(function, tag) for name, function in methods.items()}
    if any("file" in get_type_hints(function) for function in methods.values()):
        members["parser_classes"] = [MultiPartParser]
    view: type[APIView] = type("Endpoint", (APIView,), {**members, "permission_classes": []})
    return path(pattern, view.as_view())


def _method(function: Callable[..., Any], tag: str) -> Callable[..., HttpResponseBase]:
    hints, rank, status = get_type_hints(function), *map(vars(function).get, ("rank", "status"))

    def method(view: APIView, request: Request, **arguments: Any) -> HttpResponseBase:
        if not isinstance(request.auth, Access):
            raise exceptions.NotAuthenticated("Send a token: Authorization: Bearer TOKEN.")
        request.auth.require(str(rank))
        try:
            result = function(
                ApiRequest(request, request.auth), **arguments, **_inputs(request, hints)
            )
        except errors.REFUSALS as error:
            code = errors.status_of(error)
            return Response(
                {"detail": errors.reason_of(error)}, code, headers=errors.headers_for(code)
            )
        if isinstance(result, HttpResponseBase):
            return result
        if result is None:
            return Response(status=204)
        return HttpResponse(result.model_dump_json(), "application/json", status)

    returned = hints["return"]
    return extend_schema(
        operation_id=function.__name__,
        tags=[tag],
        description=f"{inspect.getdoc(function) or ''}\n\nNeeds the {rank} role.".strip(),
        request=_FILE_FORM if "file" in hints else hints.get("body"),
        parameters=_parameters(hints["query"]) if "query" in hints else [],
        responses=_OTHER_RESPONSES.get(returned, {status: returned}),
    )(method)


def _inputs(request: Request, hints: dict[str, Any]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    if "query" in hints:
        inputs["query"] = hints["query"].model_validate(query_values(hints["query"], request.GET))
    if "body" in hints:
        request.parser_context = {**(request.parser_context or {}), "model": hints["body"]}
        body = request.data
        inputs["body"] = hints["body"].model_validate({} if isinstance(body, QueryDict) else body)
    if "file" in hints:
        inputs["file"] = request.FILES.get("file")
    return inputs


def query_values(model: type[BaseModel], query: QueryDict) -> dict[str, Any]:
    """A query string as input for `model`. An empty value is the same as none."""
    lists = {name for name, f in model.model_fields.items() if get_origin(f.annotation) is list}
    return {key: query.getlist(key) if key in lists else query[key] for key in query if query[key]}


def _parameters(model: type[BaseModel]) -> list[OpenApiParameter]:
    schema = model.model_json_schema()

    def plain(property_: dict[str, Any]) -> dict[str, Any]:
        first = property_.get("anyOf", [property_])[0]
        return dict(schema["$defs"][first["$ref"].rpartition("/")[2]] if "$ref" in first else first)

    return [
        OpenApiParameter(name, plain(property_), description=property_.get("description", ""))
        for name, property_ in schema["properties"].items()
    ]
