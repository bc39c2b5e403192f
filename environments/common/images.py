"""Images in prompts. Each is kept as an address, which mostly holds the image itself."""

import base64
import binascii
import re

from environments.common.errors import InputError
from environments.common.text import quoted

_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF.{4}WEBP",
}


def data_url(content: bytes) -> str | None:
    """None unless it is an image of a kind that models take."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return None


def is_remote(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def checked_url(given: str) -> str:
    """From a web address, a data URL or bare base64. The content decides the type."""
    given = given.strip()
    if is_remote(given):
        return given
    encoded = given.partition(",")[2] if given.startswith("data:") else given
    try:
        url = data_url(base64.b64decode("".join(encoded.split()), validate=True))
    except (binascii.Error, ValueError):
        url = None
    if url is None:
        raise InputError(
            f"{quoted(given, 40)} is not a PNG, JPEG, GIF or WebP image. Give a data URL, a web "
            "address or, in an environment’s folder, the path of a file"
        )
    return url


def split_data_url(url: str) -> tuple[str, str]:
    """Its media type, and its content in base64."""
    media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
    return media_type, encoded
