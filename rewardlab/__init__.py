"""Rewardlab in a trainer's process. It imports only the standard library.

    environment = rewardlab.load("environments/sums")  # a folder, with no server
    environment = rewardlab.connect(url, token).environment("Sums")

Both have `tasks`, `score(attempts)`, and `reward` for TRL. See docs/python.md.
"""

from rewardlab.client import Refused, RewardlabError
from rewardlab.local import LocalEnvironment, load
from rewardlab.remote import RemoteEnvironment, Server, connect

__all__ = [
    "LocalEnvironment",
    "Refused",
    "RemoteEnvironment",
    "RewardlabError",
    "Server",
    "connect",
    "load",
]
