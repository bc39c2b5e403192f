"""Where a model's server is, and which keys and headers may be sent there."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("connection", "content-length", "content-encoding", "transfer-encoding")


@dataclass(frozen=True)
class Vendor:
    """The company behind a protocol, and the environment variables that its own SDK reads."""

    url: str
    url_variable: str
    key_variable: str
    headers_variable: str = ""  # “Name: value”, one on each line
    variable_by_header: dict[str, str] = field(default_factory=dict)

    def owns(self, url: str) -> bool:
        """Whether those variables are meant for the server at `url`."""
        meant = filter(None, (self.url, os.environ.get(self.url_variable)))
        return any(is_same_server(url, each) for each in meant)

    def headers_for(self, url: str) -> dict[str, str]:
        if not self.owns(url):
            return {}
        headers = {
            header: os.environ[variable]
            for header, variable in self.variable_by_header.items()
            if variable in os.environ
        }
        for line in os.environ.get(self.headers_variable, "").splitlines():
            name, colon, value = line.partition(":")
            if colon:
                headers[name.strip()] = value.strip()
        return headers


OPENAI = Vendor(
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    "OPENAI_API_KEY",
    "OPENAI_CUSTOM_HEADERS",
    {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
)
ANTHROPIC = Vendor(
    "https://api.anthropic.com",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
)


def is_same_server(first: str, second: str) -> bool:
    """Whether two addresses have the same scheme, host and port."""
    try:
        return _origin(first) == _origin(second)
    except ValueError:
        return False


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def with_path(url: str, path: str, without: str = "") -> str:
    """`url` with `path` at the end of its own, in place of `without`. Its query stays."""
    base, mark, query = url.partition("?")
    return f"{base.rstrip('/').removesuffix(without)}{path}{mark}{query}"


def key_header(url: str, key: str) -> dict[str, str]:
    """Azure's versioned addresses take a key in a header of their own, but a token as others do."""
    is_token = key.startswith("eyJ")  # how every JSON Web Token starts
    if "api-version=" in urlsplit(url).query and not is_token:
        return {"Api-Key": key}
    return {"Authorization": f"Bearer {key}"}


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def checked_headers(headers: dict[str, str]) -> dict[str, str]:
    """Raises `ValueError`, which quotes no value, since one may be a key."""
    headers = {name.strip(): value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not value:
            raise ValueError("each needs a name and a value, as in X-Team=research")
        if not fits_header(value) or len(name) + len(value) > 8000:
            raise ValueError("one is too long, or holds a character that no header has")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"{name} is set for each request")
    return headers
