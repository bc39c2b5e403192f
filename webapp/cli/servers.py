"""A model server's address and key, from a flag and the environment. It does not load Django."""

import os

from environments.errors import InputError

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


def address_and_key(kind: str, url: str, flag: str) -> tuple[str, str]:
    key = os.environ.get(KEY_VARIABLES[kind], "")
    url = url or os.environ.get(f"{kind.upper()}_BASE_URL", "")
    if not key and not url:
        raise InputError(f"set {KEY_VARIABLES[kind]}, or give a server's address with {flag}")
    return url, key
