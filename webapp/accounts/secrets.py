"""Secrets are stored as digests where we only check them, and encrypted where we must send them."""

import base64
import hashlib
import secrets

from cryptography.fernet import Fernet
from django.utils.crypto import salted_hmac


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def cipher() -> Fernet:
    key = salted_hmac("model keys", "", algorithm="sha256").digest()
    return Fernet(base64.urlsafe_b64encode(key))
