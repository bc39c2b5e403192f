"""Model connections. A key goes in, and comes out only on its way to the model's server."""

import asyncio
import os
import re
import unicodedata
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self

from cryptography.fernet import InvalidToken
from django.conf import settings as site
from django.db import transaction
from django.db.models import QuerySet
from pydantic import (
    ConfigDict,
    Field,
    HttpUrl,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import field_error
from environments.common.text import quoted
from environments.policies import protocols, vendor_of
from environments.policies.addresses import (
    checked_headers,
    fits_header,
    is_same_server,
)
from environments.policies.base import (
    ContextFull,
    EpisodeSpec,
    PolicyError,
    PolicyUnusable,
    RequestFailed,
)
from environments.policies.classifier import find_route
from environments.policies.model import Endpoint, RetryConfig, Sampling, connect
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.folder import Name
from webapp.accounts.models import Connection, Project
from webapp.accounts.secrets import cipher
from webapp.database import lock
from webapp.work.shared_limits import SharedLimit

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
if TYPE_CHECKING:
    ProtocolName = str
else:
    ProtocolName = Literal[*protocols()]  # so that forms and the API's schema list them
_PRICED = "Of that model. With both prices, comparisons show what a rollout costs."


class ConnectionSettings(Config):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: Name
    provider: ProtocolName = Field(
        "openai",
        title="Protocol",
        description="“openai” is chat completions, which vLLM, Ollama, llama.cpp, OpenRouter and "
        "Azure speak too. “responses” is OpenAI's Responses API.",
    )
    base_url: str = Field(
        "",
        max_length=500,
        title="Address",
        description="Such as http://localhost:11434/v1. Empty: the provider's own.",
    )
    model: ModelName = Field(description="The default; a run can name another.")
    key: str | None = Field(
        None,
        max_length=4000,
        title="API key",
        description="Stored encrypted, and never shown again. Left out, the stored key stays.",
        json_schema_extra={"format": "password"},
    )
    key_variable: str = Field(
        "",
        max_length=120,
        title="Or the environment variable that holds it",
        description="Read by the web and worker processes.",
    )
    headers: dict[str, str] | None = Field(
        None,
        max_length=50,
        title="Extra headers",
        description="Such as X-Team=research. Stored encrypted, and never shown again. "
        "Left out, the stored ones stay.",
    )
    concurrency: int | None = Field(
        None,
        ge=1,
        le=100_000,
        title="Requests at once",
        description="Over all runs, judges and workers, shared evenly. Empty: no limit.",
    )
    input_price: float | None = Field(
        None, ge=0, le=1e6, title="Dollars for a million input tokens", description=_PRICED
    )
    output_price: float | None = Field(
        None, ge=0, le=1e6, title="Dollars for a million output tokens"
    )

    @field_validator("base_url")
    @classmethod
    def _is_address(cls, url: str) -> str:
        if not url:
            return url
        try:
            parts = HttpUrl(url if "://" in url else "")
        except ValidationError as error:
            raise ValueError("should be an address that starts with http:// or https://") from error
        has_other_query = parts.query and not re.fullmatch(r"api-version=[\w.-]+", parts.query)
        has_login = parts.username or parts.password
        if has_login or has_other_query or not url.isprintable() or " " in url:
            raise ValueError(
                "should be a plain address, with no key or password in it, and no query but "
                "Azure's api-version"
            )
        base, mark, query = url.partition("?")
        base = re.sub(r"/(chat/completions|responses|messages)$", "", base.rstrip("/"))
        return base + mark + query

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, str] | None) -> dict[str, str] | None:
        return headers and checked_headers(headers)

    @model_validator(mode="after")
    def _key_fits(self) -> Self:
        if self.key and not fits_header(self.key):
            raise field_error((("key",), "holds a character that no key has"))
        if self.key_variable and not self.key_variable.isidentifier():
            raise field_error((("key_variable",), "should be a name, such as OPENAI_API_KEY"))
        if self.key and self.key_variable:
            raise field_error((("key_variable",), "give a key or a variable, not both"))
        return self


@dataclass(frozen=True)
class ConnectionTestResult:
    works: bool
    message: str


def list_connections(project: Project) -> QuerySet[Connection]:
    return project.connections.filter(listed=True)


def get_connection(project: Project, number: int | None, field: str) -> Connection:
    """A listed one. The complaint is about `field`."""
    if found := list_connections(project).filter(pk=number or 0).first():
        return found
    raise field_error(((field,), "choose one of this project's model connections"))


@transaction.atomic
def save(connection: Connection, settings: ConnectionSettings) -> Connection:
    is_newly_named = not connection.pk or connection.name != settings.name
    if connection.listed and is_newly_named:
        _check_name(connection, settings.name)
    if connection.pk:
        _check_move(connection, settings)
        if connection.name != settings.name:
            connection.former_names = [*connection.former_names, connection.name]
    for name, value in settings.model_dump(exclude={"key", "headers"}).items():
        setattr(connection, name, value)
    if settings.key is not None or settings.key_variable:
        connection.encrypted_key = _encrypted(settings.key or "")
    if settings.headers is not None:
        connection.header_names = list(settings.headers)
        connection.encrypted_headers = _encrypted(
            jsondata.dump(settings.headers) if settings.headers else ""
        )
    connection.save()
    return connection


def _check_name(connection: Connection, name: str) -> None:
    """Rewards name their judges' connections, so a name must lead to only one."""
    lock(f"connection names:{connection.project_id}")
    wanted = _comparable(name)
    for other in list_connections(connection.project).exclude(pk=connection.pk):
        if _comparable(other.name) == wanted:
            raise field_error((("name",), f"another connection is called {quoted(other.name)}"))
        if wanted in map(_comparable, other.former_names):
            cause = f"{quoted(other.name)} had this name, and saved rewards may still call it so"
            raise field_error((("name",), cause))


def _comparable(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _check_move(connection: Connection, settings: ConnectionSettings) -> None:
    """What was meant for one address does not follow the connection to another."""
    vendor = vendor_of(connection.provider)
    old = connection.base_url or vendor.url
    new = settings.base_url or vendor_of(settings.provider).url
    if old == new:
        return
    if connection.encrypted_key and settings.key is None and not settings.key_variable:
        raise field_error((("key",), "enter the key again, since it would go to another address"))
    if connection.encrypted_headers and settings.headers is None:
        raise field_error(
            (("headers",), "enter them again, since they would go to another address")
        )
    keeps_variable = connection.key_variable and connection.key_variable == settings.key_variable
    is_vendors_own = settings.key_variable == vendor.key_variable and vendor.owns(new)
    if keeps_variable and not is_same_server(old, new) and not is_vendors_own:
        advice = "If that is meant, save the new address without it first"
        raise field_error((("key_variable",), f"its key would go to another server. {advice}"))


def make_endpoint(connection: Connection, model: str = "") -> Endpoint:
    stored = Connection.objects.filter(pk=connection.pk).values_list("concurrency", flat=True)
    gate = partial(SharedLimit, connection.limit_name, connection.concurrency, stored.first)
    model = model or connection.model
    return Endpoint(
        connection.provider,
        model,
        connection.base_url,
        _key(connection),
        gate,
        _headers(connection),
    )


def retry_config() -> RetryConfig:
    return RetryConfig(first_wait=site.RETRY_WAIT_SECONDS, timeout=site.REQUEST_SECONDS)


def check(connection: Connection) -> ConnectionTestResult:
    """Ask the model for a few words, in the way that a run would."""

    async def ask(target: Endpoint) -> Step:
        task = Task(id="check", prompt="Say OK.")
        policy = connect(target, Sampling(max_tokens=16), RetryConfig(tries=1, timeout=60))
        try:
            return await policy.act(EpisodeSpec(task), Trajectory("", task.prompt_text))
        finally:
            await policy.close()

    try:
        step = asyncio.run(ask(make_endpoint(connection)))
    except (ContextFull, PolicyError, PolicyUnusable) as error:
        cause = error.__context__
        has_no_chat = isinstance(cause, RequestFailed) and cause.status in (400, 404, 405, 501)
        if has_no_chat and (route := asyncio.run(find_route(make_endpoint(connection)))):
            said = f"It does not chat, but it serves a reward model on the route “{route}”."
            return ConnectionTestResult(True, said)
        return ConnectionTestResult(False, str(error))
    return ConnectionTestResult(
        True, f"It answered {quoted(step.content)} in {step.seconds or 0:.1f} s."
    )


def with_unreadable_keys(with_variables: bool = False) -> list[str]:
    """In this process."""
    names = []
    found = Connection.objects.filter(listed=True)
    for connection in (
        found if with_variables else found.exclude(encrypted_key="", encrypted_headers="")
    ):
        try:
            if with_variables or connection.encrypted_key:
                _key(connection)
            _headers(connection)
        except PolicyUnusable:
            names.append(connection.name)
    return names


def _key(connection: Connection) -> str:
    if name := connection.key_variable:
        key = os.environ.get(name, "").strip()
        if not key or not fits_header(key):
            raise PolicyUnusable(f"The environment variable {name} holds no key on this machine.")
        return key
    return _decrypted(connection.encrypted_key)


def _headers(connection: Connection) -> dict[str, str]:
    return dict(jsondata.parse(_decrypted(connection.encrypted_headers) or "{}"))


def _encrypted(text: str) -> str:
    return cipher().encrypt(text.encode()).decode() if text else ""


def _decrypted(stored: str) -> str:
    try:
        return cipher().decrypt(stored).decode() if stored else ""
    except InvalidToken as error:
        raise PolicyUnusable(
            "The API key was stored under another secret key. Give every process the same "
            "REWARDLAB_SECRET_KEY, or enter the API key and any headers again."
        ) from error
