"""A model server's address, key and headers, from flags and the environment.

It does not load Django.
"""

import os
import sys
from argparse import Namespace
from typing import Literal

from environments.common.errors import InputError
from environments.policies import vendor_of
from environments.policies.addresses import checked_headers, is_loopback
from environments.policies.model import Endpoint

FlagPrefix = Literal["", "user-", "judge-"]
"""Whose flags: the policy's, the user simulator's or the judges'."""


def endpoint(arguments: Namespace, prefix: FlagPrefix, provider: str, model: str) -> Endpoint:
    url, variable, lines = (
        getattr(arguments, f"{prefix}{flag}".replace("-", "_"))
        for flag in ("base-url", "key-variable", "header")
    )
    vendor = vendor_of(provider)
    url = url or os.environ.get(vendor.url_variable, "")
    key = os.environ.get(variable or vendor.key_variable, "").strip()
    if variable and not key:
        raise InputError(f"--{prefix}key-variable names no environment variable that is set")
    if not key and not url:
        raise InputError(
            f"set {vendor.key_variable}, or give a server's address with --{prefix}base-url"
        )
    if key and url and not (variable or vendor.owns(url) or is_loopback(url)):
        key = ""
        print(
            f"{vendor.key_variable} is not sent to the server of --{prefix}base-url. If that needs "
            f"a key, name its variable with --{prefix}key-variable.",
            file=sys.stderr,
        )
    try:
        headers = checked_headers(dict(line.partition("=")[::2] for line in lines))
    except ValueError as error:
        raise InputError(f"--{prefix}header: {error}") from error
    return Endpoint(provider, model, url, key, headers=headers)


def has_judge_flags(arguments: Namespace) -> bool:
    """Whether the command says where its judges are."""
    return bool(arguments.judge or arguments.judge_base_url)
